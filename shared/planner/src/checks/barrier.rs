//! What the cordon and disruption stages hand to the drains.

use std::collections::BTreeSet;

use super::deadlines;
use crate::{
    GroupName, InstanceId, Member, Wait,
    pass::{Blocked, Pass, Step},
    timing::LISTING_TIMEOUT,
};

/// What must be settled before work moves, so that it moves only once.
pub struct Barrier {
    /// The instances that leave, now or soon, and could still be given work.
    pub uncordoned: Vec<InstanceId>,
    /// The groups of which it is not known yet whether a rollout is about to replace more instances.
    pub undecided: BTreeSet<GroupName>,
}

impl Barrier {
    /// Blocks until no leaving node can be given the member's work, or until the member is short of time.
    pub fn await_cordons(&self, pass: &Pass<'_>, member: &Member) -> Step {
        if self.uncordoned.is_empty() || deadlines::is_short_of_time(pass, member) {
            return Ok(());
        }
        Err(Wait::NotCordoned(self.uncordoned.iter().collect()).into())
    }

    /// Blocks until it is known who leaves with the member. Events come one by one, but a listing made since the
    /// member's event shows every instance that was chosen with it.
    pub fn await_listing(&self, pass: &Pass<'_>, member: &Member) -> Step {
        if member.reclaim.is_some() || pass.has_reached(member.since + LISTING_TIMEOUT) {
            return Ok(());
        }
        if pass.listed_at() < member.since {
            pass.groups(member.since)?;
        }
        if self.undecided.contains(&member.group) { Err(Blocked::Briefly) } else { Ok(()) }
    }
}
