//! The loop that observes, plans, commits and acts, and the ports it works through.
//!
//! The planner makes every decision. This crate needs no async runtime: all its concurrency lies inside the future that
//! [`run`] returns, so nothing outlives an invocation, and a simulation can freeze or drop one at any await.

mod calls;
mod context;
mod deprecated;
mod ended;
mod event;
mod executor;
mod heartbeat_schedule;
mod heartbeater;
mod holder;
mod intake;
mod invocation;
mod lease;
mod log;
mod maintenance;
mod observer;
mod pacer;
pub mod ports;
mod reads;
mod script;
mod tracked_hooks;

#[allow(deprecated)]
pub use deprecated::handle;
pub use event::Event;
pub use invocation::{Invocation, run};
