//! Reasons to give an instance up before anyone takes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::stable_hash;

/// A reason to give an instance up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "risk", rename_all = "snake_case")]
pub enum DisruptionReason {
    /// EC2 may soon take the Spot instance back.
    Rebalance,
    /// AWS will stop or reboot it.
    Scheduled {
        /// When, at the earliest.
        due: Timestamp,
        /// Which maintenance this is, if the event said.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        event: Option<HealthEvent>,
    },
    /// An operator wants it replaced.
    Operator,
    /// One that a later release has stored. This release does nothing about it.
    #[serde(other)]
    Unknown,
}

/// Identifies one scheduled maintenance, whose date may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HealthEvent(u32);

impl HealthEvent {
    /// From the event's ARN. A short hash will do, since it only tells one instance's events apart.
    pub fn new(arn: &str) -> Self {
        Self(stable_hash(arn) as u32)
    }
}

/// A [`DisruptionReason`] that a member runs, and what has been done about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisruptionRequest {
    /// The risk.
    #[serde(flatten)]
    pub risk: DisruptionReason,
    /// When it was announced.
    pub since: Timestamp,
    /// When the member's turn came.
    pub begun: Option<Timestamp>,
    /// Whether that was only a turn to be cordoned, for a lesser risk. Its replacement then has yet to be allowed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordon_only: bool,
    /// Whether Auto Scaling is known to have accepted Muster's call to terminate the instance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

impl DisruptionRequest {
    /// When AWS acts. A date that had passed when it was announced says nothing of that.
    pub fn due(self) -> Option<Timestamp> {
        match self.risk {
            DisruptionReason::Scheduled { due, .. } if due > self.since => Some(due),
            _ => None,
        }
    }

    /// DisruptionRequest that has not been acted on.
    pub fn new(risk: DisruptionReason, since: Timestamp) -> Self {
        Self { risk, since, begun: None, cordon_only: false, accepted: false }
    }

    /// Whether the member has had its turn to be replaced, if that is what the risk calls for.
    pub fn has_begun(self) -> bool {
        self.begun.is_some() && !self.cordon_only
    }

    /// Sorts the most urgent request first.
    pub(crate) fn urgency(self) -> Urgency {
        match self.risk {
            DisruptionReason::Scheduled { due, .. } => Urgency::Maintenance { due },
            DisruptionReason::Operator => Urgency::Operator,
            DisruptionReason::Rebalance | DisruptionReason::Unknown => Urgency::Rebalance,
        }
    }

    /// The maintenance that it is about, if that is known.
    pub fn event(self) -> Option<HealthEvent> {
        if let DisruptionReason::Scheduled { event, .. } = self.risk { event } else { None }
    }
}

/// The order in which disruptions get their turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Maintenance { due: Timestamp },
    Operator,
    Rebalance,
    LiveUpdate,
    RolloutCordon,
}

/// AWS's word that scheduled maintenance is off, or is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    /// When the maintenance was to begin, if the event said.
    pub due: Option<Timestamp>,
    /// When it was called off.
    pub at: Timestamp,
    /// Which maintenance it was, if the event said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<HealthEvent>,
}

impl Cancellation {
    /// Whether it calls this advice off. Without ids that goes by date: an instance may have several, and one may be
    /// announced anew.
    pub fn cancels(self, advice: DisruptionRequest) -> bool {
        let is_same_date = self.due.zip(advice.due()).is_none_or(|(cancelled, due)| cancelled == due);
        match self.event.zip(advice.event()) {
            Some((cancelled, event)) => cancelled == event,
            None => {
                matches!(advice.risk, DisruptionReason::Scheduled { .. }) && advice.since <= self.at && is_same_date
            }
        }
    }
}

/// What a group does about a [`DisruptionReason`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisruptionPolicy {
    /// Nothing.
    Ignore,
    /// Give the node no new work for a while.
    Cordon,
    /// Have a new instance take its place.
    Replace,
}
