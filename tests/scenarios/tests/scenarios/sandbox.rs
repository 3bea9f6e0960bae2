//! The sandbox itself: every other test is only as good as it is.

mod agents;
mod auto_scaling;
pub mod caller;
mod clean_up;
mod harshness;
mod lambda;
mod run_command;
mod sizes;
mod strictness;
mod table;
