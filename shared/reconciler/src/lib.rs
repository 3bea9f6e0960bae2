//! The loop that observes, plans, commits and acts, and the ports it works through.

mod event;
pub mod ports;

pub use event::Event;
