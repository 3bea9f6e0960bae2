//! The changes that several stages make. Each is asked for in every plan, until a read shows that it has been made.

pub mod answer;
pub mod balancers;
pub mod cordon;
pub mod late_calls;
pub mod leftover_drain;
pub mod maintenance;
pub mod removal;
pub mod script;
pub mod single_call;
