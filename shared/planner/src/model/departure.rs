//! What a member's record holds of its way out, and of its way back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Scope;

/// Why a member leaves, and since when. Unlike a phase, it does not start over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    /// Why.
    pub motive: DepartureReason,
    /// Since when.
    pub since: Timestamp,
}

/// Why a member leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DepartureReason {
    /// Its launch failed. Someone else may yet let it into service.
    Abandoned,
    /// It is being terminated, or is dead.
    Terminated,
    /// It goes into the warm pool.
    Warmed,
    /// It goes into standby.
    Standby,
    /// Its root volume is being replaced.
    Wiped,
    /// A reason that a later release has stored. The instance's hooks and its group's listing decide what happens.
    #[serde(other)]
    Unknown,
}

impl DepartureReason {
    /// Whether the instance is expected back.
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Warmed | Self::Standby | Self::Wiped)
    }
}

/// Muster's closing a member's nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    /// About when it was last sent.
    pub at: Timestamp,
    /// The node's [latest foreign drain](crate::Node::foreign_drain) then. A later one makes the cordon its author's.
    pub foreign_drain: Option<Timestamp>,
}

/// Calls to cordon a member's node that have failed in a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedCordons {
    /// How many.
    pub count: u32,
    /// When the last one ended.
    pub last: Timestamp,
}

/// How far a member's drain has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainProgress {
    /// Which tasks are being stopped.
    pub scope: Scope,
    /// Since when the deadline has stood still, because the drain cannot be seen to be in force.
    pub paused: Option<Timestamp>,
}

/// Muster's putting a member's agent into maintenance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    /// When it was first sent.
    pub sent: Option<Timestamp>,
    /// When it was first seen to be in force.
    pub seen: Option<Timestamp>,
}

/// A member's coming back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    /// Why it had left.
    pub from: DepartureReason,
    /// When Muster learnt that it is back.
    pub at: Timestamp,
    /// Whether its node has yet to be looked at, for a cordon or a label that is not on record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
}

/// Calls to a member's nodes or agent that may still arrive. Nomad takes no condition with a change, so a call cannot
/// be taken back: it can only be waited for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InFlight {
    /// The latest call, until its answer has come.
    pub sent: Option<Sent>,
    /// By when all earlier calls have arrived, if they ever do.
    pub until: Option<Timestamp>,
}

impl InFlight {
    /// Whether no call was ever on record.
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a read that began at `asked` shows the effect of every call.
    pub fn has_landed_by(self, asked: Option<Timestamp>) -> bool {
        self.sent.is_none() && asked >= self.until
    }
}

/// Who sent a call, and when.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// The epoch of the sender's lease.
    pub epoch: u64,
    /// When.
    pub at: Timestamp,
}
