//! Promise 12: work that Muster cuts short is named in the record and in an event, and batch work is run again.

use muster_planner::{Fate, Member, WorkCutShort, workload::Desired};

use super::Excuse;
use crate::world::{Allocation, Mover, Node, Owner, Place, World};

impl World {
    /// A later departure replaces an outcome, so the checker keeps what each has named.
    pub(crate) fn note_outcome(&mut self, member: &Member) {
        let resolved = member.outcome.iter().flat_map(|outcome| &outcome.work).filter(|one| one.fate != Fate::Stopping);
        self.checker.recorded_work.extend(resolved.map(|one| one.allocation.to_string()));
    }

    pub(crate) fn note_event(&mut self, event: &WorkCutShort) {
        let cut_short = event.outcome.work.iter().filter(|one| one.fate.is_cut_short());
        self.checker.announced_work.extend(cut_short.map(|one| one.allocation.to_string()));
    }

    pub(crate) fn check_rerun(&mut self, place: Place) {
        let is_forbidden = !self.nomad.jobs[self.allocation(place).job].options.may_rerun;
        self.check(
            12,
            self.nomad.nodes[place.0].instance,
            is_forbidden.then_some("had batch work rerun that forbids it"),
            &[],
        );
    }

    /// The work that Muster has stopped on a leaving node.
    fn stopped_work(&self) -> impl Iterator<Item = (&Node, &Allocation)> {
        let nodes = self.nomad.nodes.iter().filter(|node| self.group_of(node.instance).owner == Owner::Muster);
        nodes.flat_map(|node| node.allocations.iter().map(move |one| (node, one))).filter(|(_, one)| {
            let is_by_muster = matches!(one.mover, Some(Mover::Muster(_) | Mover::OwnDrain));
            is_by_muster
                && matches!(one.desired, Desired::Moved | Desired::Dropped)
                && one.flaw.is_none()
                && !self.is_system(one)
        })
    }

    fn silence(&self, one: &Allocation) -> Option<String> {
        let job = &self.nomad.jobs[one.job];
        let what = if !self.checker.recorded_work.contains(&one.name) {
            "no record names it"
        } else if job.is_service() {
            return None;
        } else if !self.checker.announced_work.contains(&one.name) {
            "no event names it"
        } else if one.desired == Desired::Dropped && job.options.may_rerun && self.may_stop_allocations {
            "it was not run again"
        } else {
            return None;
        };
        Some(format!("had {} stopped, and {what}", one.name))
    }

    /// The first stopped work that is still to be accounted for.
    pub(super) fn unaccounted_work(&self) -> Option<String> {
        let mut unexcused = self.stopped_work().filter(|(_, one)| !one.is_collected());
        unexcused.find_map(|(node, one)| Some(format!("{} {}", self.instances[node.instance].id, self.silence(one)?)))
    }

    /// Counts the checks of [`Self::unaccounted_work`], at the end of a scenario.
    pub(super) fn count_accounted_work(&mut self) {
        let verdicts = self.stopped_work().map(|(node, one)| (node.instance, self.silence(one), one.is_collected()));
        for (index, silence, is_collected) in Vec::from_iter(verdicts) {
            self.check(12, index, silence, &[(Excuse::SilentNode, is_collected)]);
        }
    }
}
