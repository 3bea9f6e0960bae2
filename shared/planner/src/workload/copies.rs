//! A task group with its allocations, and what can be said of them together.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    allocation::{Allocation, Desired, Health},
    job::{Deployment, Job, JobKind, TaskGroup},
};
use crate::{NoRerun, NoSurge, NodeId, shortened};

/// A task group and its allocations.
#[derive(Debug, Clone, Copy)]
pub struct Copies<'a> {
    /// Its job.
    pub job: &'a Job,
    /// Its name.
    pub name: &'a str,
    /// Its settings.
    pub spec: &'a TaskGroup,
    /// Its allocations, on every node. Of those that have ended, the ones that simply finished are left out.
    pub all: &'a [Allocation],
}

impl<'a> Copies<'a> {
    /// What records and messages call it: `namespace/job.group`.
    pub fn label(&self) -> String {
        shortened(&format!("{}.{}", self.job.id, self.name))
    }

    /// The copies that count towards the group's count, with their health. Canaries are extra.
    pub fn counted(&self) -> impl Iterator<Item = (&'a Allocation, Health)> + use<'a> {
        self.all.iter().filter(|one| !one.is_canary).filter_map(|one| Some((one, one.health()?)))
    }

    /// Whether the group can spare a copy of this health: it has its full count of healthy copies.
    ///
    /// Copies on leaving nodes count too if they are no worse than the one to spare. Otherwise a copy that is not
    /// healthy could never move, while this way the worst moves first, and its replacement is awaited.
    pub fn can_spare(&self, health: Health, is_leaving: impl Fn(&NodeId) -> bool) -> bool {
        let counts = |(one, own): &(&Allocation, Health)| {
            *own == Health::Healthy || (*own >= health && one.holds_room() && is_leaving(&one.node))
        };
        self.counted().filter(counts).count() >= self.spec.count
    }

    /// Whether a copy has failed, is a further try after one that failed, or has not been placed.
    pub fn is_failing(&self) -> bool {
        let placed = self.counted().count() + self.all.iter().filter(|one| one.desired == Desired::Move).count();
        placed < self.spec.count
            || self
                .counted()
                .any(|(one, health)| health == Health::Failing || (one.is_retry && health < Health::Healthy))
    }

    /// Whether a batch copy that is stopped early can be run again.
    pub fn may_rerun(&self) -> Result<(), NoRerun> {
        match self.job.kind {
            JobKind::SystemBatch => Err(NoRerun::SystemBatch),
            _ if !self.spec.may_rerun => Err(NoRerun::Forbidden),
            _ if !self.job.may_stop => Err(NoRerun::NoRight),
            _ => Ok(()),
        }
    }

    /// Whether the group can be given an extra copy, room aside. `None` if it does not ask for one.
    pub fn may_surge(&self) -> Option<Result<(), NoSurge>> {
        Some(self.spec.surge.clone()?.and(match self.job.deployment {
            _ if !self.job.may_scale || !self.job.may_stop => Err(NoSurge::NoRight),
            // Scaling would start the failed version again, and replace the good copies with it.
            Deployment::Failed => Err(NoSurge::FailedDeployment),
            Deployment::Settled | Deployment::Active => Ok(()),
        }))
    }

    /// Whether a deployment is under way, or the scheduler has yet to bring the copies up to the job's version.
    pub fn is_deploying(&self) -> bool {
        match self.job.deployment {
            Deployment::Active => true,
            Deployment::Failed => false,
            Deployment::Settled => self.all.iter().any(|one| one.is_unmoved() && one.version != self.job.version),
        }
    }

    /// Whether the job's owner wants any copy of the group.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.job.is_stopped && self.spec.count > 0
    }

    /// Whether `muster_do_not_disrupt` keeps Muster from removing the copy's node by choice.
    pub fn protects(&self, one: &Allocation, now: Timestamp) -> bool {
        one.is_unmoved() && self.spec.do_not_disrupt.is_some_and(|lasts| now.duration_since(one.created) < lasts)
    }

    /// The lowest index that no copy has, which an extra copy gets.
    pub fn next_index(&self) -> u32 {
        self.free_indexes().next().unwrap_or_default()
    }

    /// The indexes that no copy has, from the lowest.
    pub(crate) fn free_indexes(&self) -> impl Iterator<Item = u32> + use<> {
        let taken = BTreeSet::from_iter(self.counted().map(|(one, _)| one.index));
        (0..u32::MAX).filter(move |index| !taken.contains(index))
    }
}
