//! What Muster may do by choice: give up an instance at risk, shield a rollout, pace drains, and stop traffic.

use jiff::Timestamp;
use muster_planner::{LifecycleState, Service};

use super::{STRAY, hooks::A_CHANCE};
use crate::{
    Trouble, mins, secs,
    world::{HookRun, Node, World},
};

impl World {
    /// Promise 5: only an instance at risk is replaced. A server that was retained falls under promise 3.
    pub(crate) fn judge_replacement(&mut self, place: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let is_retained = instance.state.get() == Some(LifecycleState::Retained);
        let is_at_risk = instance.scheduled || (instance.rebalanced.is_some() && group.on_rebalance == "replace");
        let is_staying = instance.is_staying();
        match self.judge_touch(place, "was terminated") {
            true if is_retained => self.judge_loss(place, sent),
            true if is_staying && !is_at_risk => self.convict(5, place, "was terminated for no reason"),
            _ => {}
        }
    }

    pub(crate) fn judge_deregistration(&mut self, place: usize) {
        if self.judge_touch(place, "was deregistered") && self.instances[place].reclaim.is_none() {
            self.convict(5, place, "was taken out of its target group with no Spot warning");
        }
    }

    pub(crate) fn judge_maintenance(&mut self, place: usize, enable: bool) {
        if self.judge_touch(place, "had its maintenance changed") && enable && !self.may_seem_to_leave(place) {
            self.convict(5, place, "is staying, but was put into maintenance");
        }
    }

    /// Promise 1: traffic has stopped before the release, unless Consul or the agent could not be reached.
    pub(super) fn judge_traffic(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let Some(agent) = self.agent_of(place).filter(|_| group.has_services && !group.anonymous) else { return };
        let since = instance.chosen.unwrap_or(hook.began);
        let could_act = instance.is_heard(self.now)
            && instance.is_sound()
            && agent.status.get() == Some(true)
            && agent.status.since().max(self.calm_since()) + A_CHANCE < since
            && self.weather.odds.call_fails < 0.05
            && !self.is_near_limit(hook, secs(0));
        let has_stopped = agent.maintenance.get() && agent.maintenance.since() + secs(15) <= sent + self.disagreement();
        if could_act && !has_stopped {
            self.convict(1, place, "was released while Consul sent it traffic");
        }
    }

    /// Promise 5: a staying node is closed only for a refresh, or as one of the tenth of its group that is at risk.
    pub(super) fn may_close_by_choice(&self, place: usize, sent: Timestamp) -> bool {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let is_refreshed = group.refresh.as_ref().is_some_and(|span| {
            instance.host.launched < span.start && sent < span.end.max(self.calm_since()) + A_CHANCE
        });
        let is_given_up = |node: &Node| {
            let other = &self.instances[node.instance];
            let is_fellow = node.instance != place && other.group == instance.group;
            let was_only_at_risk = other.rebalanced.is_some() && other.returned.is_none() && other.is_sound();
            is_fellow
                && was_only_at_risk
                && other.is_staying()
                && node.cordoned.is_some_and(|since| since + mins(1) < sent)
        };
        let given_up = self.nomad.nodes.iter().filter(|node| is_given_up(node)).count();
        let has_room =
            group.refresh.is_some() || given_up < (self.capacities[instance.group].desired.get() / 10).max(1);
        is_refreshed || (instance.rebalanced.is_some() && group.on_rebalance == "cordon" && has_room)
    }

    /// Promise 7: a first drain waits for its slot and its replacement, and leaves someone else's alone.
    pub(super) fn judge_turn(&mut self, place: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let Some(node) = self.node_of(place).filter(|_| self.now < sent + STRAY && !self.may_be_pressed(place)) else {
            return;
        };
        let theirs = node.listed.foreign_drain.zip(node.listed.drain).filter(|_| !self.judge.extended.contains(&place));
        if theirs.is_some_and(|(began, drain)| began + STRAY < sent && sent + self.disagreement() < drain.deadline) {
            return self.convict(5, place, "had an operator's drain replaced");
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
        // A narrow token may show a node's batch work, and hide its services.
        let was_blind =
            self.weather.last(sent, |trouble| trouble == Trouble::Filtered(Service::Nomad)) + A_CHANCE > sent;
        if !was_blind && group.max_drains.is_some_and(|limit| draining.count() >= limit) {
            return self.convict(7, place, "was drained out of turn");
        }
        let is_early = instance.replaced.is_some_and(|at| sent + self.disagreement() < at + mins(10));
        let is_new = |other: &&crate::world::Instance| {
            other.group == instance.group && Some(other.host.launched) >= instance.replaced
        };
        let is_misread = self.calm_since() + STRAY > instance.replaced.unwrap_or(sent);
        if is_early && !is_misread && !self.instances.iter().any(|other| is_new(&other)) && self.is_only_change(place) {
            self.convict(7, place, "was drained before it had a replacement");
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
