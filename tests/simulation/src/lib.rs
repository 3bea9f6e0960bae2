//! The real planner and reconciler, several invocations at once, in a faulty world on virtual time.
//!
//! A seed fixes everything: the cluster, what happens to it, and every fault. The judge sees the world's truth, and
//! takes nothing on the word of Muster's records.

mod deprecated;
mod dice;
mod happenings;
mod judge;
mod lambda;
mod ports;
mod simulation;
mod story;
mod time;
mod weather;
pub mod world;

pub use judge::{Coverage, Excuse, Violation};
pub use ports::Link;
pub use simulation::Simulation;
pub use story::{Outcome, play};
pub use time::{mins, secs};
pub use weather::{Odds, Trouble, Weather};
