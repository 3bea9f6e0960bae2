//! Reading the cluster's work and room. It is the costliest read, so all steps share one, and only a step that has
//! something to decide asks for it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    blocked::{Blocked, Step},
    context::Pass,
};
use crate::{
    Member, NodeId, Read, Wait,
    timing::{ANY_AGE, WORKLOAD_MAX_AGE, WORKLOAD_MAX_POLL, WORKLOAD_MIN_POLL, WORKLOAD_POLL_PER_ALLOCATION},
    workload::{Workload, WorkloadScope},
};

impl<'a> Pass<'a> {
    /// A recent workload that was read at `as_of` or later, and `covers` what the step needs. `None` if the orchestrator
    /// provides none.
    pub fn workload(&self, as_of: Timestamp, covers: impl Fn(&WorkloadScope) -> bool) -> Step<Option<&'a Workload>> {
        let seen = &self.observed.workload;
        // One slow read is repeated. If that is slow too, no fresher one is to be had.
        let [earlier, latest] = self.observed.workload_took;
        let as_of = as_of.max(self.now - WORKLOAD_MAX_AGE - self.workload_pace() * 2 - earlier.min(latest));
        match (&seen.fault, &seen.last) {
            (None, Some((None, _))) => Ok(None),
            (None, Some((Some(workload), asked))) if *asked >= as_of && covers(workload.scope()) => Ok(Some(workload)),
            (Some(fault), _) if self.observed.workload_failed >= Some(as_of) => {
                self.want_workload(ANY_AGE);
                Err(Wait::Unreadable(fault.clone()).into())
            }
            _ => {
                self.want_workload(as_of);
                Err(Blocked::Briefly)
            }
        }
    }

    /// Like [`Self::workload`], for the jobs on a member's nodes.
    pub fn workload_of(&self, member: &Member, as_of: Timestamp) -> Step<Option<&'a Workload>> {
        self.workload(as_of, |scope| member.nodes.is_subset(&scope.nodes))
    }

    /// Like [`Self::workload_of`], for nodes that are not leaving, and so are not in scope already.
    pub fn workload_with(&self, nodes: BTreeSet<NodeId>) -> Step<Option<&'a Workload>> {
        self.requests.borrow_mut().scope.nodes.extend(nodes.iter().cloned());
        self.workload(ANY_AGE, |scope| nodes.is_subset(&scope.nodes))
    }

    /// Like [`Self::workload`], with everything in scope.
    pub fn whole_workload(&self) -> Step<Option<&'a Workload>> {
        self.requests.borrow_mut().scope.everything = true;
        match self.workload(ANY_AGE, |scope| scope.everything)? {
            Some(Workload { omission: Some(fault), .. }) => Err(Wait::Unreadable(fault.clone()).into()),
            workload => Ok(workload),
        }
    }

    /// Asks for such a workload, to be read at `due`.
    pub fn want_whole_workload(&self, due: Timestamp) {
        self.requests.borrow_mut().scope.everything = true;
        self.want_workload(due);
    }

    /// Reads the workload again: soon while the jobs in scope are changing, and less often the longer they have not.
    pub fn poll_workload(&self) {
        if let Some((Some(workload), asked)) = &self.observed.workload.last {
            let quiet = asked.duration_since(workload.last_change().unwrap_or(*asked));
            let interval = (quiet / 10).clamp(WORKLOAD_MIN_POLL, WORKLOAD_MAX_POLL).max(self.workload_pace());
            self.want_workload(*asked + interval);
        }
    }

    /// The least time between two polls of a cluster of this size.
    pub fn workload_pace(&self) -> SignedDuration {
        let size = self.observed.workload.value().and_then(Option::as_ref).map_or(0, Workload::size);
        WORKLOAD_POLL_PER_ALLOCATION * i32::try_from(size).unwrap_or(i32::MAX)
    }

    fn want_workload(&self, due: Timestamp) {
        let wanted = &mut self.requests.borrow_mut().workload;
        *wanted = Some(wanted.map_or(due, |earliest| earliest.min(due)));
    }

    /// Asks for the one read that serves all the steps that want it. This comes last, when it is known who leaves.
    pub fn request_workload(&self) {
        let Some(due) = self.requests.borrow().workload else { return };
        let mut scope = self.requests.borrow().scope.clone();
        let is_moving = |member: &&Member| {
            member.has_open_outcome()
                || self.cluster.groups.removal_of(member).is_some_and(|removal| !removal.is_sent())
        };
        scope.nodes.extend(self.cluster.members().filter(is_moving).flat_map(|member| member.nodes.iter().cloned()));
        scope.jobs.extend(self.cluster.surges().map(|surge| surge.job.clone()));
        self.request(Read::Workload(scope), due);
    }
}
