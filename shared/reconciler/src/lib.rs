//! The loop that observes, plans, commits and acts, and the ports it works through.
//!
//! It decides nothing, and needs no runtime: all its concurrency lies inside the future that [`run`] returns, so
//! nothing outlives an invocation, and a simulation can freeze or drop it at any await.

mod actor;
mod context;
mod deprecated;
mod errand;
mod event;
mod heart;
mod holder;
mod intake;
mod invocation;
mod lease;
mod log;
mod observer;
pub mod ports;
mod reads;

#[allow(deprecated)]
pub use deprecated::handle;
pub use event::Event;
pub use invocation::{Invocation, run};
