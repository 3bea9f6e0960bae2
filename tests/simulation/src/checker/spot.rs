//! Promise 1 on a Spot instance.

use jiff::SignedDuration;
use muster_planner::Service;

use super::Excuse;
use crate::{
    Outage, secs,
    world::{Allocation, Owner, World},
};

/// A holder that died this long before a warning no longer has the lease.
const LEASE: SignedDuration = secs(10);

impl World {
    /// Work is told to stop well before a reclaim, and the instance is out of its target group.
    pub(crate) fn check_reclaim(&mut self, index: usize) {
        let (instance, group, warned) = (&self.instances[index], self.group_of(index), self.now - secs(120));
        if group.owner != Owner::Muster || instance.state.get().is_none() {
            return;
        }
        // The invocation that gets the warning drains the node. If that fails, the holder does it.
        let needs = [Service::Nomad, Service::Table, Service::AutoScaling];
        let no_schedule = self.weather.last(self.now, |outage| outage == Outage::NoSchedule);
        let holder_was_hindered = self.last_outage(&needs, self.now).max(no_schedule) > warned - LEASE
            || self.checker.last_halt() > warned - LEASE - self.clock_margin();
        let node = self.node_of(index);
        let drain_was_hindered = self.checker.warnings_hindered.contains(&instance.id)
            || node.is_none_or(|node| node.registered >= warned || node.was_collected)
            || self.checker.last_uncordon_applied.get(&index).is_some_and(|at| *at >= warned)
            || self.last_outage(&[Service::AutoScaling], warned + LEASE) >= warned
                && !self.checker.bindable.contains(&index)
            || !group.says_it_takes_work();

        let lost_or_late = (Excuse::EventAstray, self.checker.warnings_lost_or_late.contains(&instance.id));
        let suspended = (Excuse::Suspended, self.last_suspension(index) >= warned);
        let unlisted = self.last_outage(&[Service::AutoScaling], warned + LEASE) >= warned
            && instance.host.launched + secs(20) >= warned;
        let unlisted = (Excuse::StaleListing, unlisted);
        let sends_traffic = (!instance.deregistered).then_some("was reclaimed while its load balancer sent it traffic");

        let was_told_in_time = |task: &&Allocation| task.ordered.is_some_and(|ordered| ordered + secs(30) <= self.now);
        let untold = self.running_on(index).find(|task| !self.is_system(task) && !was_told_in_time(task));
        let untold = untold.map(|task| format!("was reclaimed before {} had had time to stop", task.name));
        let excuses = [
            lost_or_late,
            suspended,
            unlisted,
            (Excuse::WarningHindered, drain_was_hindered && holder_was_hindered),
            (
                Excuse::NameOnly,
                group.anonymous && self.checker.bindable_by_name.get(&index).is_none_or(|since| *since > warned),
            ),
            (Excuse::NewNode, node.is_some_and(|node| node.registered > warned + secs(60))),
        ];
        self.check(1, index, untold, &excuses);
        self.check(
            1,
            index,
            sends_traffic,
            &[lost_or_late, suspended, unlisted, (Excuse::WarningHindered, holder_was_hindered)],
        );
    }
}
