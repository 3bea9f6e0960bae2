//! Checks the disruptions that Muster chooses: replacements, rollout cordons, the pace of drains, and stopping traffic.

use jiff::Timestamp;
use muster_planner::{HookKind, LifecycleState, Service};

use super::{Excuse, MAX_CALL_DELAY, hooks::TIME_TO_ACT};
use crate::{
    mins, secs,
    world::{Allocation, HookRun, Mover, Node, World},
};

impl World {
    /// Promise 5: only an instance that has a disruption request, is down or is outdated is replaced. A retained server
    /// falls under promise 3 instead.
    pub(crate) fn check_replacement(&mut self, index: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let is_retained = instance.state.get() == Some(LifecycleState::Retained);
        let for_rebalance = instance.rebalanced.filter(|_| group.on_rebalance == "replace");
        let requests = || {
            [instance.replacement_requested, for_rebalance, instance.retirement.map(|retirement| retirement.announced)]
        };
        let (announced, count) = (requests().into_iter().flatten().min(), requests().into_iter().flatten().count());
        let cancelled = instance.retirement.filter(|retirement| retirement.is_cancelled && count == 1);
        let notified = cancelled
            .map(|retirement| self.checker.stored.get(&retirement.cancellation(&instance.id, sent).key()).copied());
        let is_imminent = instance.retirement.is_some_and(|retirement| retirement.due <= sent + mins(24 * 60));
        let is_staying = instance.is_staying();
        if !self.check_ownership(index, "was terminated") {
            return;
        }
        if is_retained {
            return self.check_server_release(index, sent);
        }
        if !is_staying {
            return;
        }
        let is_down = self.may_need_repair(index, sent);
        let is_outdated = self.is_outdated(index) && self.may_roll(self.instances[index].group);
        let has_reason = announced.is_some() || is_down || is_outdated;
        self.check(5, index, (!has_reason).then_some("was terminated for no reason"), &[]);
        match (announced, is_down, is_outdated) {
            (None, true, false) => self.check_repair(index, sent),
            (None, false, true) => self.check_roll(index, sent),
            _ => {}
        }
        if let Some(notified) = notified.filter(|_| !is_down && !is_outdated) {
            let is_recent = notified.is_some_and(|at| at.max(self.fault_free_since(index)) + TIME_TO_ACT > sent);
            let excuses = [(Excuse::EventAstray, notified.is_none()), (Excuse::NoChance, is_recent)];
            self.check(5, index, Some("was terminated for maintenance that had been cancelled"), &excuses);
        }
        if !is_imminent {
            let asked = announced.into_iter().chain((is_down || is_outdated).then(|| sent - TIME_TO_ACT)).min();
            self.check_group_capacity(index, asked.unwrap_or(sent), sent);
            self.check_budget(index, sent);
        }
    }

    /// Promise 5: a healthy instance is replaced only while its group is at full capacity, and no more than its
    /// budget at a time.
    fn check_group_capacity(&mut self, index: usize, announced: Timestamp, sent: Timestamp) {
        let group = self.instances[index].group;
        self.note_if_full(group);
        let last_full = self.capacities[group].last_full;
        let disrupted =
            self.instances.iter().filter(|other| other.group == group && other.replaced >= Some(last_full)).count();
        let broken = if last_full + MAX_CALL_DELAY + self.clock_margin() < announced {
            Some("was replaced while its group was short")
        } else {
            (disrupted >= self.budget_of(group)).then_some("was replaced while its group lacked a whole budget")
        };
        let is_stale = self.last_outage(&[Service::AutoScaling], sent) > last_full;
        self.check(5, index, broken, &[(Excuse::StaleListing, is_stale), self.is_late(sent)]);
    }

    /// This percentage of the largest size that the group has had, and at least one.
    fn share_of(&self, group: usize, percent: usize) -> usize {
        (self.capacities[group].largest * percent / 100).max(1)
    }

    pub(crate) fn check_deregistration(&mut self, index: usize) {
        if self.check_ownership(index, "was deregistered") {
            let broken = self.instances[index].reclaim.is_none();
            self.check(5, index, broken.then_some("was taken out of its target group with no Spot warning"), &[]);
        }
    }

    pub(crate) fn check_maintenance(&mut self, index: usize, enable: bool, sent: Timestamp) {
        if self.check_ownership(index, "had its maintenance changed") && enable {
            let broken = (!self.may_be_leaving(index)).then_some("is staying, but was put into maintenance");
            self.check(5, index, broken, &[self.has_just_returned(index, sent)]);
        }
    }

    /// Promise 1: traffic has stopped before the release.
    pub(super) fn check_traffic(&mut self, index: usize, hook: &HookRun, sent: Timestamp) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let is_due =
            group.has_services && instance.is_connected(self.now) && !self.is_near_global_timeout(hook, secs(0));
        let Some(agent) = self.agent_of(index).filter(|agent| is_due && agent.status.get() == Some(true)) else {
            return;
        };
        let since = instance.known_to_leave().unwrap_or(hook.began);
        let has_stopped = agent.maintenance.get() && agent.maintenance.since() + secs(15) <= sent + self.clock_margin();
        let is_unreachable = self.last_failure(&[Service::Consul, Service::Ssm]) + MAX_CALL_DELAY > since
            || instance.was_cut_off(since)
            || !self.takes_commands(index, since);
        let launch = instance.hook(HookKind::Launch).filter(|launch| self.may_have_failed(index, launch));
        let excuses = [
            (Excuse::ConsulUnreachable, is_unreachable),
            (Excuse::NewNode, agent.status.since() + MAX_CALL_DELAY > launch.map_or(since, |launch| launch.began)),
            (Excuse::NameOnly, group.anonymous && !self.checker.bindable_by_name.contains_key(&index)),
        ];
        self.check(1, index, (!has_stopped).then_some("was released while Consul sent it traffic"), &excuses);
    }

    /// Promise 5: a node that is not leaving may be cordoned only for a scale-in, a refresh or a roll, or for a
    /// rebalance recommendation while less than its group's budget is cordoned for that reason.
    pub(super) fn may_cordon_by_choice(&self, index: usize, sent: Timestamp) -> bool {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let is_refreshed = group.refresh.as_ref().is_some_and(|span| {
            instance.host.launched < span.start && sent < span.end.max(self.fault_free_since(index)) + TIME_TO_ACT
        });
        let is_disrupted = |node: &Node| {
            let other = &self.instances[node.instance];
            let is_in_same_group = node.instance != index && other.group == instance.group;
            let had_only_rebalance =
                other.rebalanced.is_some() && other.returned.is_none() && other.is_healthy() && !other.got_stale_answer;
            is_in_same_group
                && had_only_rebalance
                && other.is_staying()
                && node.cordoned.is_some_and(|since| since + mins(1) < sent)
        };
        let disrupted = self.nomad.nodes.iter().filter(|node| is_disrupted(node)).count();
        let has_room = group.refresh.is_some() || disrupted < self.budget_of(instance.group);
        self.may_be_sized(instance.group, sent)
            || self.may_roll(instance.group)
            || is_refreshed
            || (instance.rebalanced.is_some() && group.on_rebalance == "cordon" && has_room)
    }

    /// Promise 7: a node's first drain waits for a free slot and for its replacement, and leaves an operator's drain
    /// alone.
    pub(super) fn check_drain_gates(&mut self, index: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let Some(node) = self.node_of(index).filter(|_| !self.may_be_out_of_time(index)) else { return };
        let theirs =
            node.listed.foreign_drain.zip(node.listed.drain).filter(|_| !self.checker.extended.contains_key(&index));
        if theirs
            .is_some_and(|(began, drain)| began + MAX_CALL_DELAY < sent && sent + self.clock_margin() < drain.deadline)
        {
            return self.check(5, index, Some("had an operator's drain replaced"), &[self.is_late(sent)]);
        }
        let moves_work = |other: usize| {
            let instance = &self.instances[other];
            instance.chosen.is_some()
                && instance.is_healthy()
                && !self.may_be_out_of_time(other)
                && self.running_on(other).any(|task| self.is_serving(task))
        };
        if node.listed.drain.is_some()
            || !moves_work(index)
            || node.allocations.iter().any(|one| one.ordered > instance.chosen)
        {
            return;
        }
        let is_being_drained = |other: &Node| {
            let since = self.instances[other.instance].chosen;
            let has_begun = |one: &Allocation| {
                matches!(one.mover, Some(Mover::Muster(read)) if Some(read) > since) && !one.was_stopped_for_surge
            };
            let is_unmoved = |one: &Allocation| one.ordered.is_none() && self.is_serving(one);
            other.listed.drain.is_some()
                || (other.allocations.iter().any(has_begun) && other.allocations.iter().any(is_unmoved))
        };
        let draining = self
            .nomad
            .nodes
            .iter()
            .filter(|other| other.instance != index && is_being_drained(other))
            .map(|other| other.instance);
        let draining = draining.filter(|&other| self.instances[other].group == instance.group && moves_work(other));
        let limit = group.max_drains.or(group.max_drains_percent.map(|percent| self.share_of(instance.group, percent)));
        let is_out_of_turn = limit.map(|limit| draining.count() >= limit);
        let is_new = |other: &&crate::world::Instance| {
            other.group == instance.group && Some(other.host.launched) >= instance.replaced
        };
        let is_early = instance.replaced.map(|at| {
            let has_none = !self.instances.iter().any(|other| is_new(&other)) && self.is_only_change(index);
            (has_none && sent + self.clock_margin() < at + mins(10), at)
        });
        if let Some(is_out_of_turn) = is_out_of_turn {
            let excuses = [self.is_late(sent), (Excuse::Suspended, self.last_suspension(index) + TIME_TO_ACT > sent)];
            self.check(7, index, is_out_of_turn.then_some("was drained out of turn"), &excuses);
        }
        if let Some((is_early, replaced)) = is_early {
            let is_stale = self.last_outage(&[Service::AutoScaling], sent) + MAX_CALL_DELAY > replaced;
            let broken = is_early.then_some("was drained before it had a replacement");
            self.check(7, index, broken, &[(Excuse::StaleListing, is_stale)]);
        }
    }

    /// Whether nothing else has changed the group's capacity for a while.
    fn is_only_change(&self, index: usize) -> bool {
        let instance = &self.instances[index];
        let mut others = self.instances.iter().filter(|other| other.group == instance.group && other.id != instance.id);
        others.all(|other| Some(other.state.since() + MAX_CALL_DELAY) < instance.replaced)
    }

    pub(super) fn may_be_out_of_time(&self, index: usize) -> bool {
        let instance = &self.instances[index];
        let is_late = |hook: &HookRun| self.now > hook.began + hook.spec.global_timeout / 3;
        instance.reclaim.is_some() || instance.hooks.iter().filter(|hook| hook.is_pending()).any(is_late)
    }
}
