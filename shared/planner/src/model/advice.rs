//! Reasons to give an instance up before anyone takes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A reason to give an instance up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "risk", rename_all = "snake_case")]
pub enum Risk {
    /// EC2 may soon take the Spot instance back.
    Rebalance,
    /// AWS will stop or reboot it.
    Scheduled {
        /// When, at the earliest.
        due: Timestamp,
    },
    /// An operator wants it replaced.
    Operator,
    /// One that a later release has stored. This release does nothing about it.
    #[serde(other)]
    Unknown,
}

/// A [`Risk`] that a member runs, and what has been done about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    /// The risk.
    #[serde(flatten)]
    pub risk: Risk,
    /// When it was announced.
    pub since: Timestamp,
    /// When the member's turn came.
    pub begun: Option<Timestamp>,
}

impl Advice {
    /// When AWS acts. A date that had passed when it was announced says nothing of that.
    pub fn due(self) -> Option<Timestamp> {
        match self.risk {
            Risk::Scheduled { due } if due > self.since => Some(due),
            _ => None,
        }
    }
}

/// AWS's word that scheduled maintenance is off, or is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    /// When the maintenance was to begin, if the event said.
    pub due: Option<Timestamp>,
    /// When it was called off.
    pub at: Timestamp,
}

impl Cancellation {
    /// Whether it calls this advice off. An instance may have several dates, and one may be announced anew.
    pub fn cancels(self, advice: Advice) -> bool {
        let is_same_date = self.due.zip(advice.due()).is_none_or(|(cancelled, due)| cancelled == due);
        matches!(advice.risk, Risk::Scheduled { .. }) && advice.since <= self.at && is_same_date
    }
}

/// What a group does about a [`Risk`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Nothing.
    Ignore,
    /// Give the node no new work for a while.
    Cordon,
    /// Have a new instance take its place.
    Replace,
}
