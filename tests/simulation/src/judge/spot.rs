//! Promise 1 on a Spot instance.

use jiff::SignedDuration;
use muster_planner::Service;

use super::Excuse;
use crate::{
    Trouble, secs,
    world::{Allocation, Owner, World},
};

/// A holder that died this long before a warning no longer has the lease.
const LEASE: SignedDuration = secs(10);

impl World {
    /// Work is told to stop well before a reclaim, and the instance is out of its target group.
    pub(crate) fn judge_reclaim(&mut self, place: usize) {
        let (instance, group, warned) = (&self.instances[place], self.group_of(place), self.now - secs(120));
        if group.owner != Owner::Muster || instance.state.get().is_none() {
            return;
        }
        // The warning's own invocation drains the node. If that fails, the holder does it.
        let needs = [Service::Nomad, Service::Table, Service::AutoScaling];
        let no_schedule = self.weather.last(self.now, |trouble| trouble == Trouble::NoSchedule);
        let holder_was_hindered = self.last_trouble(&needs, self.now).max(no_schedule) > warned - LEASE
            || self.judge.last_halt() > warned - LEASE - self.disagreement();
        let node = self.node_of(place);
        let drain_was_hindered = self.judge.warnings_hindered.contains(&instance.id)
            || node.is_none_or(|node| node.registered >= warned || node.was_collected)
            || self.judge.reopened.get(&place).is_some_and(|at| *at >= warned)
            || self.last_trouble(&[Service::AutoScaling], warned + LEASE) >= warned
                && !self.judge.knowable.contains(&place)
            || !group.says_it_takes_work();

        let astray = (Excuse::EventAstray, self.judge.warnings_astray.contains(&instance.id));
        let suspended = (Excuse::Suspended, self.last_suspension(place) >= warned);
        let unlisted = self.last_trouble(&[Service::AutoScaling], warned + LEASE) >= warned
            && instance.host.launched + secs(20) >= warned;
        let unlisted = (Excuse::StaleListing, unlisted);
        let sends_traffic = (!instance.deregistered).then_some("was reclaimed while its load balancer sent it traffic");

        let was_told_in_time = |task: &&Allocation| task.ordered.is_some_and(|ordered| ordered + secs(30) <= self.now);
        let untold = self.running_on(place).find(|task| !self.is_system(task) && !was_told_in_time(task));
        let untold = untold.map(|task| format!("was reclaimed before {} had had time to stop", task.name));
        let excuses = [
            astray,
            suspended,
            unlisted,
            (Excuse::WarningHindered, drain_was_hindered && holder_was_hindered),
            (
                Excuse::NameOnly,
                group.anonymous && self.judge.long_served.get(&place).is_none_or(|since| *since > warned),
            ),
            (Excuse::NewNode, node.is_some_and(|node| node.registered > warned + secs(60))),
        ];
        self.check(1, place, untold, &excuses);
        self.check(
            1,
            place,
            sends_traffic,
            &[astray, suspended, unlisted, (Excuse::WarningHindered, holder_was_hindered)],
        );
    }
}
