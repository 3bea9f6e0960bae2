//! The real planner and reconciler, several invocations at once, in a faulty world on virtual time.
//!
//! A seed fixes everything: the cluster, the events that hit it, and every fault. The checker compares Muster's calls
//! with the true state of the world, and does not trust Muster's records.

mod capacity_scenario;
mod checker;
mod deprecated;
mod faults;
mod lambda;
mod ports;
mod random_events;
mod rng;
mod scenario;
mod simulation;
mod time;
pub mod world;

pub use checker::{Coverage, Excuse, Violation};
#[allow(deprecated)]
pub use deprecated::{Trouble, Weather};
pub use faults::{FaultPlan, Odds, Outage};
pub use ports::Link;
pub use scenario::{Outcome, play};
pub use simulation::Simulation;
pub use time::{mins, secs};
