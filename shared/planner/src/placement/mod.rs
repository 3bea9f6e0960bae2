//! A model of Nomad's scheduler: does another copy of a task group fit, and if not, why?
//!
//! It covers what can rule a node out. It does not predict which node Nomad picks, and assumes no preemption.

mod constraint;
mod devices;
mod node;
mod packing;
mod ports;
mod room;
mod round;
mod rules;
mod version;
mod volumes;

pub use constraint::matches_glob;
pub use node::Demand;
pub(crate) use packing::{Bin, Packed, Packing, Totals};
pub use room::{Fit, Room};
pub(crate) use round::Round;
