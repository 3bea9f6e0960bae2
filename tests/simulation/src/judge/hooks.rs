//! What may be said to a hook, and when one may lapse.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Course, HookKind, Left, NodeStatus, Service, Verdict};

use super::STRAY;
use crate::{
    Trouble, mins, secs,
    world::{EndedBy, HookRun, Instance, Owner, World},
};

/// A node that registered this shortly before an answer was sent may not have been seen.
const UNSEEN: SignedDuration = secs(30);
/// Nomad stops tasks a little after the deadline, and a stalled drain takes a moment to notice.
const LATE_ORDER: SignedDuration = secs(20);
/// Enough for the schedule to fire, and its invocation to act.
pub const A_CHANCE: SignedDuration = secs(90);

/// How long before its global timeout a hook is answered.
fn margin(hook: &HookRun) -> SignedDuration {
    (hook.spec.global_timeout / 10).min(mins(10))
}

impl World {
    /// Promise 2: no other hook is answered or kept alive.
    pub(crate) fn judge_touch_of_hook(&mut self, place: usize, index: usize) -> bool {
        let name = self.instances[place].hooks[index].spec.name.clone();
        if self.judge.is_watching && !name.is_ours() {
            self.convict(2, place, format_args!("had someone else's hook {name} touched"));
        }
        self.judge_touch(place, "its hook was answered or kept alive")
    }

    pub(crate) fn judge_answer(
        &mut self,
        place: usize,
        index: usize,
        verdict: Verdict,
        sent: Timestamp,
        by_token: bool,
    ) {
        if !self.judge_touch_of_hook(place, index) {
            return;
        }
        let hook = self.instances[place].hooks[index].clone();
        // An instance id names whichever action is pending when the call lands.
        let is_repeat = self.instances[place].hooks[..index].iter().any(|earlier| earlier.spec.name == hook.spec.name);
        if !by_token && is_repeat && sent < hook.began + UNSEEN {
            self.instances[place].meddled = true;
            return;
        }
        match (hook.spec.kind, verdict) {
            (HookKind::Launch, Verdict::Continue) if hook.course == Course::WarmPool => {
                self.judge_idleness(place, &hook, sent)
            }
            (HookKind::Launch, Verdict::Continue) => self.judge_admission(place, &hook, sent),
            (HookKind::Launch, Verdict::Abandon) => {
                self.judge_abandonment(place, &hook);
                self.judge_loss(place, sent);
                self.judge_release(place, &hook, sent);
            }
            (HookKind::Terminate, Verdict::Continue) => {
                self.judge_release(place, &hook, sent);
                self.judge_traffic(place, &hook, sent);
                self.judge_loss(place, sent);
            }
            (HookKind::Terminate, Verdict::Abandon) => self.convict(2, place, "had ABANDON cut other hooks short"),
        }
        if !self.group_of(place).anonymous {
            self.judge.knowable.insert(place);
        }
    }

    /// Whether the hook is so near its global timeout, less `ahead`, that it has to be answered.
    pub(super) fn is_near_limit(&self, hook: &HookRun, ahead: SignedDuration) -> bool {
        self.now >= hook.global_end() - margin(hook) - ahead - self.disagreement()
    }

    fn judge_admission(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        let (instance, group, node) = (&self.instances[place], self.group_of(place), self.node_of(place));
        let has_node = node.is_some_and(|node| node.ready <= self.now) || !group.takes_work;
        let has_agent = self.agent_of(place).is_some() || !self.has_consul || group.role() == "nomad-server";
        let is_undisturbed = instance.is_sound() && instance.is_staying() && self.now < sent + STRAY;
        let votes = group.councils.iter().all(|council| self.voters(*council).contains(&place)) || !is_undisturbed;
        // A call that was sent for its last departure may land after its node was opened.
        let is_open = node.is_none_or(|node| node.cordoned.is_none_or(|since| since > hook.began)) || !is_undisturbed;
        let may_go_unverified = group.pool.is_none() && self.is_near_limit(hook, SignedDuration::ZERO);
        if !(has_node && has_agent && votes && is_open || may_go_unverified) {
            let promise = if group.anonymous { 5 } else { 4 };
            self.convict(promise, place, "was let into service without having joined");
        }
    }

    /// Promise 1: a new instance goes into the warm pool with no work, unless its node has only just registered.
    fn judge_idleness(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        if self.node_of(place).is_some_and(|node| node.registered < sent - UNSEEN) {
            self.judge_release(place, hook, sent);
        }
    }

    /// Promise 4: a launch is abandoned for what is wrong with it, not for what could not be read.
    fn judge_abandonment(&mut self, place: usize, hook: &HookRun) {
        let instance = &self.instances[place];
        let is_blameless = instance.is_sound() && instance.is_alive() && instance.reclaim.is_none();
        if is_blameless && !self.is_near_limit(hook, SignedDuration::ZERO) {
            self.convict(4, place, "was abandoned with nothing wrong");
        }
    }

    /// Promise 1.
    fn judge_release(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        let running: Vec<_> = self.running_on(place).cloned().collect();
        let (Some(node), Some(task)) = (self.node_of(place), running.first()) else { return };
        let (instance, group, grace) = (&self.instances[place], self.group_of(place), self.settings.stop_grace);

        if node.registered > sent - UNSEEN && self.was_awaited(place, sent) {
            return;
        }
        // When a launch was given up shows only in its cordon. Without one, it may have been at any time.
        let launch = instance.hook(HookKind::Launch).filter(|launch| launch.is_pending() || launch.was_abandoned());
        let given_up = node.cordoned.or(launch.map(|launch| launch.began));
        let began = given_up.into_iter().chain(instance.chosen).min().unwrap_or(hook.began);
        let is_overdue = self.now >= began + group.drain_deadline + grace - self.disagreement()
            || self.is_near_limit(hook, grace * 2)
            || instance.reclaim.is_some();
        let had_grace = |ordered| self.now >= ordered + grace - LATE_ORDER - self.disagreement();
        // Nothing can be asked of a silent node, and one known by name alone may never have been tied.
        let all_had_grace = running.iter().all(|task| task.ordered.is_some_and(had_grace))
            || node.listed.status == NodeStatus::Silent
            || instance.was_cut_off(began);
        if !(is_overdue && all_had_grace || self.is_near_limit(hook, SignedDuration::ZERO)) {
            let is_blind = [Trouble::Down(Service::Nomad), Trouble::Filtered(Service::Nomad)];
            let promise = if is_blind.into_iter().any(|trouble| self.weather.has(trouble, sent)) { 4 } else { 1 };
            let why = if is_overdue { "had not had its stop grace" } else { "ran, before the deadline" };
            return self.convict(promise, place, format_args!("was released while {} {why}", task.name));
        }

        // The record is read here only to see that it owns up. A filtered list may have named fewer.
        let owns_up = match self.table.records.members.get(&instance.id).and_then(|member| member.left.as_ref()) {
            Some(Left::Tasks(named)) => named.count > 0,
            Some(Left::Unknown(_) | Left::Later(_)) => true,
            None => false,
        };
        if !owns_up && sent + secs(2) > self.now {
            self.convict(
                1,
                place,
                format_args!("was released while {} ran, and its record does not say so", task.name),
            );
        }
    }

    /// Whether an instance had been given its time to register when its release was sent.
    fn was_awaited(&self, place: usize, sent: Timestamp) -> bool {
        let (instance, sent) = (&self.instances[place], sent + self.disagreement());
        let is_young = sent < instance.host.launched + mins(10);
        !is_young || instance.known_to_leave().is_none_or(|since| sent >= since + self.settings.registration_grace)
    }

    /// Notes the hooks that Muster has had a fair chance to keep alive: the table and Nomad do not come into it.
    pub(super) fn note_chances(&mut self) {
        let keeps_it_out = |trouble| {
            use Trouble::*;
            matches!(trouble, Down(Service::AutoScaling) | Throttled(Service::AutoScaling) | NoSchedule)
        };
        let calm_since = self.weather.last(self.now, keeps_it_out).max(self.judge.last_halt());
        for (place, instance) in self.instances.iter().enumerate() {
            for hook in instance.hooks.iter().filter(|hook| hook.is_pending() && hook.spec.name.is_ours()) {
                let due = hook.refreshed + hook.spec.heartbeat_timeout / 3 + self.weather.skew;
                if self.now >= calm_since.max(due) + A_CHANCE {
                    self.judge.refreshable.insert((place, hook.refreshed));
                }
            }
        }
    }

    /// Promise 2.
    pub(crate) fn judge_lapse(&mut self, place: usize, index: usize) {
        let hook = &self.instances[place].hooks[index];
        if self.group_of(place).owner != Owner::Muster || !hook.spec.name.is_ours() {
            return;
        }
        if self.now < hook.global_end() {
            if self.judge.refreshable.contains(&(place, hook.refreshed)) {
                self.convict(2, place, "had its hook lapse for want of a heartbeat");
            }
            return;
        }
        // No call says when a wait began, so the margin also has to cover the time until a hook is on record.
        if !self.may_be_held(place)
            && self.group_of(place).councils.is_empty()
            && self.calm_since() + A_CHANCE < hook.began + margin(hook)
        {
            self.convict(2, place, "had its hook reach the global timeout");
        }
    }

    /// Whether an open breaker may be holding the instance's launch, or the quorum its release.
    pub(super) fn may_be_held(&self, place: usize) -> bool {
        let own = &self.instances[place];
        if own.is_alive()
            && (own.chosen.is_some() || own.hooks.iter().any(HookRun::is_pending))
            && self.is_needed(place)
        {
            return true;
        }
        let may_have_failed = |instance: &&Instance| {
            let is_faulty = !instance.is_sound() || !instance.is_alive();
            let was_admitted = |hook: &HookRun| matches!(hook.end, Some((_, EndedBy::Muster(Verdict::Continue))));
            instance.group == own.group
                && is_faulty
                && instance.hook(HookKind::Launch).is_some_and(|hook| !was_admitted(hook))
        };
        let is_launching = own.hook(HookKind::Launch).is_some_and(HookRun::is_pending);
        is_launching
            && may_have_failed(&own)
            && (self.judge.saw_torn_commit || self.instances.iter().filter(may_have_failed).count() > 3)
    }
}
