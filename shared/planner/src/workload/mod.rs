//! The cluster's work and its room, as one read shows them. Only Nomad provides this.
//!
//! Decisions about room and health are made from one [`Workload`], so that they never mix two moments.

mod allocation;
mod copies;
mod job;
mod node;
mod requirements;
mod shape;
mod snapshot;

pub use allocation::*;
pub use copies::*;
pub use job::*;
pub use node::*;
pub use requirements::*;
pub use shape::*;
pub use snapshot::*;
