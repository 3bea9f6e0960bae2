//! What a member's record holds about its departure and its return.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Scope;

/// Why a member leaves, and since when. It lasts through all the phases of the departure, also if the drain starts
/// over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    /// Why the member leaves.
    pub motive: DepartureReason,
    /// When Muster learnt that it leaves.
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
    /// It is going into the warm pool.
    Warmed,
    /// It is going into standby.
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

/// Muster's latest cordon of a member's nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    /// About when it was last sent.
    pub at: Timestamp,
    /// When [someone else last drained the node](crate::Node::foreign_drain), as of this cordon. If they drain it
    /// later, the cordon becomes theirs.
    pub foreign_drain: Option<Timestamp>,
}

/// Calls to cordon a member's node that have failed in a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedCordons {
    /// How many have failed.
    pub count: u32,
    /// When the last one ended.
    pub last: Timestamp,
}

/// How far a member's drain has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainProgress {
    /// Which tasks are being stopped.
    pub scope: Scope,
    /// Since when the deadline's clock has been stopped, because no read shows the drain to be in force.
    pub paused: Option<Timestamp>,
}

/// Consul's maintenance mode, as Muster has asked for it on a member's agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    /// When the call was first sent.
    pub sent: Option<Timestamp>,
    /// When the maintenance was first seen to be in force.
    pub seen: Option<Timestamp>,
}

/// A member's return from the warm pool, from standby or from a new root volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    /// Why it had left.
    pub from: DepartureReason,
    /// When Muster learnt that it is back.
    pub at: Timestamp,
    /// Whether its node has yet to be checked for a cordon or a load balancer exclusion that is not on record.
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

/// A call that has been sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// The epoch of the sender's lease.
    pub epoch: u64,
    /// When it was sent.
    pub at: Timestamp,
}
