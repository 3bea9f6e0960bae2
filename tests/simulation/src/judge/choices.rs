//! What Muster may do by choice: give up an instance at risk, shield a rollout, pace drains, and stop traffic.

use jiff::Timestamp;
use muster_planner::{HookKind, LifecycleState, Service};

use super::{Excuse, STRAY, hooks::A_CHANCE};
use crate::{
    mins, secs,
    world::{HookRun, Node, World},
};

impl World {
    /// Promise 5: only an instance at risk is replaced. A server that was retained falls under promise 3.
    pub(crate) fn judge_replacement(&mut self, place: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let is_retained = instance.state.get() == Some(LifecycleState::Retained);
        let for_rebalance = instance.rebalanced.filter(|_| group.on_rebalance == "replace");
        let risks = || [instance.ordered, for_rebalance, instance.retirement.map(|retirement| retirement.announced)];
        let (announced, count) = (risks().into_iter().flatten().min(), risks().into_iter().flatten().count());
        let cancelled = instance.retirement.filter(|retirement| retirement.is_cancelled && count == 1);
        let told = cancelled
            .map(|retirement| self.judge.stored.get(&retirement.cancellation(&instance.id, sent).key()).copied());
        let is_imminent = instance.retirement.is_some_and(|retirement| retirement.due <= sent + mins(24 * 60));
        let is_staying = instance.is_staying();
        if !self.judge_touch(place, "was terminated") {
            return;
        }
        if is_retained {
            return self.judge_loss(place, sent);
        }
        if !is_staying {
            return;
        }
        self.check(5, place, announced.is_none().then_some("was terminated for no reason"), &[]);
        if let Some(told) = told {
            let is_recent = told.is_some_and(|at| at.max(self.calm_since(place)) + A_CHANCE > sent);
            let excuses = [(Excuse::EventAstray, told.is_none()), (Excuse::NoChance, is_recent)];
            self.check(5, place, Some("was terminated for maintenance that had been cancelled"), &excuses);
        }
        if !is_imminent {
            self.judge_strength(place, announced.unwrap_or(sent), sent);
        }
    }

    /// Promise 5: a healthy instance is given up only by a group that is whole, and a tenth at a time.
    fn judge_strength(&mut self, place: usize, announced: Timestamp, sent: Timestamp) {
        let group = self.instances[place].group;
        let whole = self.capacities[group].last_whole;
        let given_up =
            self.instances.iter().filter(|other| other.group == group && other.replaced >= Some(whole)).count();
        let broken = if whole + STRAY + self.disagreement() < announced {
            Some("was replaced while its group was short")
        } else {
            (given_up >= self.share_of(group, 10)).then_some("was replaced while its group lacked the last tenth")
        };
        let is_stale = self.last_trouble(&[Service::AutoScaling], sent) > whole;
        self.check(5, place, broken, &[(Excuse::StaleListing, is_stale), self.is_late(sent)]);
    }

    /// So many in a hundred of the largest size that the group has had, and at least one.
    fn share_of(&self, group: usize, percent: usize) -> usize {
        (self.capacities[group].largest * percent / 100).max(1)
    }

    pub(crate) fn judge_deregistration(&mut self, place: usize) {
        if self.judge_touch(place, "was deregistered") {
            let broken = self.instances[place].reclaim.is_none();
            self.check(5, place, broken.then_some("was taken out of its target group with no Spot warning"), &[]);
        }
    }

    pub(crate) fn judge_maintenance(&mut self, place: usize, enable: bool, sent: Timestamp) {
        if self.judge_touch(place, "had its maintenance changed") && enable {
            let broken = (!self.may_be_leaving(place)).then_some("is staying, but was put into maintenance");
            self.check(5, place, broken, &[self.has_just_returned(place, sent)]);
        }
    }

    /// Promise 1: traffic has stopped before the release.
    pub(super) fn judge_traffic(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let is_due = group.has_services && instance.is_heard(self.now) && !self.is_near_limit(hook, secs(0));
        let Some(agent) = self.agent_of(place).filter(|agent| is_due && agent.status.get() == Some(true)) else {
            return;
        };
        let since = instance.known_to_leave().unwrap_or(hook.began);
        let has_stopped = agent.maintenance.get() && agent.maintenance.since() + secs(15) <= sent + self.disagreement();
        let is_unreachable = self.last_failure(&[Service::Consul, Service::Ssm]) + STRAY > since
            || instance.was_cut_off(since)
            || !self.takes_commands(place, since);
        let launch = instance.hook(HookKind::Launch).filter(|launch| self.may_have_failed(place, launch));
        let excuses = [
            (Excuse::ConsulUnreachable, is_unreachable),
            (Excuse::NewNode, agent.status.since() + STRAY > launch.map_or(since, |launch| launch.began)),
            (Excuse::NameOnly, group.anonymous && !self.judge.long_served.contains_key(&place)),
        ];
        self.check(1, place, (!has_stopped).then_some("was released while Consul sent it traffic"), &excuses);
    }

    /// Promise 5: a staying node is closed only for a refresh, or as one of the tenth of its group that is at risk.
    pub(super) fn may_close_by_choice(&self, place: usize, sent: Timestamp) -> bool {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let is_refreshed = group.refresh.as_ref().is_some_and(|span| {
            instance.host.launched < span.start && sent < span.end.max(self.calm_since(place)) + A_CHANCE
        });
        let is_given_up = |node: &Node| {
            let other = &self.instances[node.instance];
            let is_fellow = node.instance != place && other.group == instance.group;
            let was_only_at_risk =
                other.rebalanced.is_some() && other.returned.is_none() && other.is_sound() && !other.misanswered;
            is_fellow
                && was_only_at_risk
                && other.is_staying()
                && node.cordoned.is_some_and(|since| since + mins(1) < sent)
        };
        let given_up = self.nomad.nodes.iter().filter(|node| is_given_up(node)).count();
        let has_room = group.refresh.is_some() || given_up < self.share_of(instance.group, 10);
        is_refreshed || (instance.rebalanced.is_some() && group.on_rebalance == "cordon" && has_room)
    }

    /// Promise 7: a first drain waits for its slot and its replacement, and leaves someone else's alone.
    pub(super) fn judge_turn(&mut self, place: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let Some(node) = self.node_of(place).filter(|_| !self.may_be_pressed(place)) else { return };
        let theirs =
            node.listed.foreign_drain.zip(node.listed.drain).filter(|_| !self.judge.extended.contains_key(&place));
        if theirs.is_some_and(|(began, drain)| began + STRAY < sent && sent + self.disagreement() < drain.deadline) {
            return self.check(5, place, Some("had an operator's drain replaced"), &[self.is_late(sent)]);
        }
        let moves_work = |other: usize| {
            let instance = &self.instances[other];
            instance.chosen.is_some()
                && instance.is_sound()
                && !self.may_be_pressed(other)
                && self.running_on(other).any(|task| self.is_serving(task))
        };
        if node.listed.drain.is_some()
            || !moves_work(place)
            || node.allocations.iter().any(|one| one.ordered > instance.chosen)
        {
            return;
        }
        let draining = self.nomad.nodes.iter().filter(|other| other.listed.drain.is_some()).map(|other| other.instance);
        let draining = draining.filter(|&other| self.instances[other].group == instance.group && moves_work(other));
        let limit = group.max_drains.or(group.max_drains_percent.map(|percent| self.share_of(instance.group, percent)));
        let is_out_of_turn = limit.map(|limit| draining.count() >= limit);
        let is_new = |other: &&crate::world::Instance| {
            other.group == instance.group && Some(other.host.launched) >= instance.replaced
        };
        let is_early = instance.replaced.map(|at| {
            let has_none = !self.instances.iter().any(|other| is_new(&other)) && self.is_only_change(place);
            (has_none && sent + self.disagreement() < at + mins(10), at)
        });
        if let Some(is_out_of_turn) = is_out_of_turn {
            let excuses = [self.is_late(sent), (Excuse::Suspended, self.last_suspension(place) + A_CHANCE > sent)];
            self.check(7, place, is_out_of_turn.then_some("was drained out of turn"), &excuses);
        }
        if let Some((is_early, replaced)) = is_early {
            let is_stale = self.last_trouble(&[Service::AutoScaling], sent) + STRAY > replaced;
            let broken = is_early.then_some("was drained before it had a replacement");
            self.check(7, place, broken, &[(Excuse::StaleListing, is_stale)]);
        }
    }

    /// Whether nothing else has changed the group's capacity for a while.
    fn is_only_change(&self, place: usize) -> bool {
        let instance = &self.instances[place];
        let mut others = self.instances.iter().filter(|other| other.group == instance.group && other.id != instance.id);
        others.all(|other| Some(other.state.since() + STRAY) < instance.replaced)
    }

    fn may_be_pressed(&self, place: usize) -> bool {
        let instance = &self.instances[place];
        let is_late = |hook: &HookRun| self.now > hook.began + hook.spec.global_timeout / 3;
        instance.reclaim.is_some() || instance.hooks.iter().filter(|hook| hook.is_pending()).any(is_late)
    }
}
