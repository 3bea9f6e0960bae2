//! Requests to replace or cordon a healthy instance before someone else takes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{RemovalReason, stable_hash};

/// A reason to replace or cordon a healthy instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "risk", rename_all = "snake_case")]
pub enum DisruptionReason {
    /// EC2 has recommended a rebalance, since it may soon take the Spot instance back.
    Rebalance,
    /// AWS has scheduled maintenance that will stop or reboot the instance.
    Scheduled {
        /// When the maintenance begins, at the earliest.
        due: Timestamp,
        /// Which maintenance this is, if the event said.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        event: Option<HealthEvent>,
    },
    /// An operator has run `muster replace`.
    Operator,
    /// A reason that a later release has stored. This release does nothing about it.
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

/// A request to disrupt a member, and what has been done about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisruptionRequest {
    /// Why it is requested.
    #[serde(flatten)]
    pub risk: DisruptionReason,
    /// When it was announced.
    pub since: Timestamp,
    /// When the budget granted it.
    pub begun: Option<Timestamp>,
    /// Whether the grant was only for a cordon, on a less urgent request. The replacement has yet to be granted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordon_only: bool,
    /// Whether Auto Scaling is known to have accepted Muster's call to terminate the instance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

impl DisruptionRequest {
    /// When AWS will act. A date that had already passed when it was announced is ignored.
    pub fn due(self) -> Option<Timestamp> {
        match self.risk {
            DisruptionReason::Scheduled { due, .. } if due > self.since => Some(due),
            _ => None,
        }
    }

    /// A request that has not been acted on.
    pub fn new(risk: DisruptionReason, since: Timestamp) -> Self {
        Self { risk, since, begun: None, cordon_only: false, accepted: false }
    }

    /// Whether the budget has granted what this request calls for.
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
    Removal(RemovalReason),
    LiveUpdate,
    RolloutCordon,
}

/// AWS's announcement that scheduled maintenance is cancelled, or is over.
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
    /// Whether it cancels this request. Without event ids that goes by date, since an instance may have several events,
    /// and one may be announced anew.
    pub fn cancels(self, request: DisruptionRequest) -> bool {
        let is_same_date = self.due.zip(request.due()).is_none_or(|(cancelled, due)| cancelled == due);
        match self.event.zip(request.event()) {
            Some((cancelled, event)) => cancelled == event,
            None => {
                matches!(request.risk, DisruptionReason::Scheduled { .. }) && request.since <= self.at && is_same_date
            }
        }
    }
}

/// What a group does about a [`DisruptionReason`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisruptionPolicy {
    /// Nothing.
    Ignore,
    /// Cordon the node for a while.
    Cordon,
    /// Have a new instance take its place.
    Replace,
}
