//! What Muster may do to a member by choice.

use jiff::Timestamp;

use crate::{DisruptionRequest, InstanceId, Pool, RemovalReason, Urgency};

/// A member in service, and what Muster would like to do to it.
pub struct Candidate<'a> {
    pub instance: InstanceId,
    pub disruption: Disruption<'a>,
}

#[derive(Clone, Copy)]
pub enum Disruption<'a> {
    /// Have its group terminate it and launch another.
    Replace(DisruptionRequest),
    /// Give its node no new work for a while.
    Cordon(DisruptionRequest),
    /// Remove it for a reason of Muster's own.
    Remove(RemovalReason),
    /// Run its pool's changed script on it.
    LiveUpdate(&'a Pool),
    /// Keep moving work off its node, since a rollout will replace it soon.
    RolloutCordon(RolloutRoom),
}

/// Where the work can go that a rollout is moving.
#[derive(Clone, Copy)]
pub struct RolloutRoom {
    /// The members whose work is moving.
    pub leaving: usize,
    /// The members that the rollout has already replaced, and whose nodes take work.
    pub new: usize,
    /// When the first of the rollout's current cordons began.
    pub cordoned_since: Option<Timestamp>,
}

impl Disruption<'_> {
    pub fn urgency(self) -> Urgency {
        match self {
            Self::Replace(request) | Self::Cordon(request) => request.urgency(),
            Self::Remove(reason) => Urgency::Removal(reason),
            Self::LiveUpdate(_) => Urgency::LiveUpdate,
            Self::RolloutCordon(_) => Urgency::RolloutCordon,
        }
    }
}
