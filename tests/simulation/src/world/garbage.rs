//! Forgetting what has ended, so that a long simulation does not slow down.

use jiff::SignedDuration;
use muster_planner::workload::Desired;

use super::{Allocation, Instance, World};

impl World {
    /// Has the server forget the copies that have ended and were told to stop at least so long ago, and returns them.
    pub fn forget_ended_work(&mut self, age: SignedDuration) -> Vec<Allocation> {
        let is_old = |one: &mut Allocation| !one.holds_room() && one.ordered.is_some_and(|at| at + age <= self.now);
        let (jobs, mut forgotten) = (&mut self.nomad.jobs, Vec::new());
        jobs.iter_mut().for_each(|job| job.places.clear());
        for (at, node) in self.nomad.nodes.iter_mut().enumerate() {
            forgotten.extend(node.allocations.extract_if(.., is_old));
            node.allocations.iter().enumerate().for_each(|(own, one)| jobs[one.job].places.push((at, own)));
        }
        // Batch work that a drain has dropped is not run again.
        for one in forgotten.iter().filter(|one| one.desired == Desired::Dropped) {
            let job = &mut jobs[one.job];
            (job.count, job.own_count) = (job.count - 1, job.own_count - 1);
        }
        forgotten
    }

    /// Expires the records that were finished at least so long ago, and stops advancing the instances that have been
    /// gone for as long. The logs of calls and metrics are emptied too.
    pub fn forget_gone_instances(&mut self, age: SignedDuration) {
        let is_gone =
            |one: &Instance| !one.is_alive() && one.state.get().is_none() && one.state.since() + age <= self.now;
        self.forgotten = self.instances.iter().map(is_gone).collect();
        self.table.records.members.retain(|_, member| member.expires_at.is_none() || self.now < member.since + age);
        self.calls.clear();
        self.figures.clear();
    }

    pub(super) fn is_forgotten(&self, index: usize) -> bool {
        self.forgotten.get(index) == Some(&true)
    }

    /// The instances that have not been forgotten.
    pub(crate) fn remembered(&self) -> Vec<usize> {
        (0..self.instances.len()).filter(|index| !self.is_forgotten(*index)).collect()
    }
}
