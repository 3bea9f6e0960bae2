//! What the calls of all ports have in common.

use muster_planner::Fault;

/// The result of a call to an outside system.
pub type Result<T> = std::result::Result<T, Fault>;

/// Marks how recent an answer is, so that the next read can block until there is a newer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor(pub u64);
