//! The answer to a drain that still has work to move.

use crate::pass::Blocked;

/// What is to become of a member's drain in this plan.
#[derive(Debug, Clone)]
pub enum Clearance {
    /// The orchestrator's drain takes over.
    Drain,
    /// The same, with no time to move, since no node will remain.
    StopAtOnce,
    /// Muster is moving the work, or waiting until it can. That uses up the drain's time.
    Moving(Blocked),
    /// Muster cannot move the work just now, for a reason that is not the work's. The drain's clock stands.
    Stalled(Blocked),
}
