//! One plan in the making.
//!
//! A function that takes `&Pass` can only look. If what it looks at is missing, too old or not yet due, the plan asks
//! the reconciler for that read or wake-up, and is made again when it has come. So the position of a `?` matters: what
//! lies behind it is not read until the step gets that far, and a watch that no step reaches is dropped. Only a
//! function that takes `&mut Pass` can ask for an effect or change the cluster's records.

mod blocked;
mod cluster;
mod context;
mod driver;
mod effects;
mod groups;
mod reads;
mod state;
mod workload;

pub use self::{
    blocked::{Blocked, Step},
    context::Pass,
    driver::Next,
    state::{DrainClock, DrainWait, Launch, Leave, ScriptTimer, State, Update, is_recheck_due},
};
