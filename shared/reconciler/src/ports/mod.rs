//! The traits through which the reconciler reaches the outside world, cut to what it needs.
//!
//! Every method ends in bounded time, and may be dropped at any await. A list is either complete or a
//! [`Fault`](muster_planner::Fault): an adapter reads every page, and never returns a partial or filtered answer.

pub(crate) mod aws;
pub(crate) mod call;
pub mod orchestrator;
pub(crate) mod quorum;
pub(crate) mod registry;
pub(crate) mod runtime;
pub(crate) mod set;
pub(crate) mod store;

pub use muster_planner::timing::WATCH_WAIT;

pub use self::{
    aws::{
        Announcer, Balancers, Commands, Compute, Deliveries, Delivery, Pending, Resizing, Scaling, Stacks,
        refused_instances,
    },
    call::{Cursor, Result},
    quorum::Quorum,
    registry::Registry,
    runtime::{Clock, Metrics},
    set::PortSet,
    store::{HeartbeatLog, Lease, Store, Written},
};
#[allow(deprecated)]
pub use crate::deprecated::{Orchestrator, Ports};
