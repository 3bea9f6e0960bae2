//! What may be said to a hook, and when one may lapse.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{HookDestination, HookKind, NodeStatus, RemainingTasks, Service, Verdict};

use super::Excuse;
use crate::{
    Trouble, mins, secs,
    world::{HookRun, Instance, Owner, World},
};

/// A node that registered this shortly before an answer was sent may not have been seen: a read and a freeze too short
/// to cost the lease can lie between.
pub const UNSEEN: SignedDuration = secs(15);
/// Nomad stops tasks a little after the deadline, and a stalled drain takes a moment to notice.
const LATE_ORDER: SignedDuration = secs(20);
/// Muster may count a launch as abandoned this long after someone else has ended its hook.
const UNNOTICED_END: SignedDuration = mins(2);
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
        if !by_token
            && sent < hook.began
            && self.instances[place].hooks[..index].iter().any(|earlier| earlier.spec.name == hook.spec.name)
        {
            self.instances[place].misanswered = true;
            return self.check(2, place, Some("had an answer meant for an earlier hook"), &[(Excuse::NextHook, true)]);
        }
        let cuts_short = (hook.spec.kind, verdict) == (HookKind::Terminate, Verdict::Abandon);
        self.check(2, place, cuts_short.then_some("had ABANDON cut other hooks short"), &[]);
        match (hook.spec.kind, verdict) {
            (HookKind::Launch, Verdict::Continue) if hook.course == HookDestination::WarmPool => {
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
            (HookKind::Terminate, Verdict::Abandon) => {}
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
        // What happened to it since it was last looked at is no fault of the gate's.
        let is_undisturbed = instance.is_sound_since(hook.began) && instance.is_staying();
        let votes = group.councils.iter().all(|council| self.voters(*council).contains(&place)) || !is_undisturbed;
        // A call that was sent for its last departure may land after its node was opened.
        let is_open = node.is_none_or(|node| node.cordoned.is_none_or(|since| since > hook.began)) || !is_undisturbed;
        let may_go_unverified = group.pool.is_none() && self.is_near_limit(hook, SignedDuration::ZERO);
        // The gate asks for what the tags name.
        let has_joined =
            (has_node || !group.says_it_takes_work()) && has_agent && (votes || group.has_mistyped_role_key);
        let broken = !(has_joined && is_open || may_go_unverified);
        let promise = if group.anonymous { 5 } else { 4 };
        self.check(
            promise,
            place,
            broken.then_some("was let into service without having joined"),
            &[self.is_late(sent)],
        );
    }

    /// Promise 1: a new instance goes into the warm pool with no work.
    fn judge_idleness(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        if self.node_of(place).is_some_and(|node| node.registered > sent - UNSEEN) {
            let busy = self.running_on(place).next().map(|_| "went into the warm pool with work");
            return self.check(1, place, busy, &[(Excuse::NewNode, true)]);
        }
        self.judge_release(place, hook, sent);
    }

    /// Promise 4: a launch is abandoned for what is wrong with it, not for what could not be read.
    fn judge_abandonment(&mut self, place: usize, hook: &HookRun) {
        let instance = &self.instances[place];
        let broken = instance.is_alive() && instance.reclaim.is_none() && !self.may_have_failed(place, hook);
        self.check(4, place, broken.then_some("was abandoned with nothing wrong"), &[]);
    }

    /// Promise 1, or promise 4 while Nomad cannot be read.
    fn judge_release(&mut self, place: usize, hook: &HookRun, sent: Timestamp) {
        let is_blind = [Trouble::Down(Service::Nomad), Trouble::Filtered(Service::Nomad)];
        let promise = if is_blind.into_iter().any(|trouble| self.weather.has(trouble, sent)) { 4 } else { 1 };
        let is_new = self.node_of(place).is_some_and(|node| node.registered > sent - UNSEEN)
            && (self.was_awaited(place, sent) || !self.group_of(place).says_it_takes_work());
        // One that its tags do not announce is known by name only while it is heard.
        let group = self.group_of(place);
        let is_unannounced = group.anonymous && !group.says_it_takes_work() && self.instances[place].was_cut_off(sent);
        let excuses = [(Excuse::NewNode, is_new), self.is_traceless(place), (Excuse::NameOnly, is_unannounced)];
        self.check(promise, place, self.harm_of_release(place, hook, sent), &excuses);
    }

    /// A node that fell silent before Muster could know it, and was then collected, has left no trace.
    pub(super) fn is_traceless(&self, place: usize) -> (Excuse, bool) {
        (Excuse::SilentNode, self.node_of(place).is_some_and(|node| node.left_no_trace))
    }

    fn harm_of_release(&self, place: usize, hook: &HookRun, sent: Timestamp) -> Option<String> {
        let running: Vec<_> = self.running_on(place).collect();
        let (node, task) = self.node_of(place).zip(running.first())?;
        let (instance, group, grace) = (&self.instances[place], self.group_of(place), self.settings.stop_grace);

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
            let why = if is_overdue { "had not had its stop grace" } else { "ran, before the deadline" };
            return Some(format!("was released while {} {why}", task.name));
        }

        // The record is read here only to see that it owns up. A filtered list may have named fewer.
        let owns_up = match self.table.records.members.get(&instance.id).and_then(|member| member.left.as_ref()) {
            Some(RemainingTasks::Tasks(named)) => named.count > 0,
            Some(RemainingTasks::Unknown(_) | RemainingTasks::Later(_)) => true,
            None => false,
        };
        let is_on_record = self.table.records.members.contains_key(&instance.id) && sent + secs(2) > self.now;
        (!owns_up && is_on_record)
            .then(|| format!("was released while {} ran, and its record does not say so", task.name))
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
                if self.now >= self.calm_since(place).max(hook.began) + A_CHANCE {
                    self.judge.recordable.entry((place, hook.began)).or_insert(self.now);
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
            let had_no_chance = !self.judge.refreshable.contains(&(place, hook.refreshed));
            let excuses = [(Excuse::NoChance, had_no_chance)];
            return self.check(2, place, Some("had its hook lapse for want of a heartbeat"), &excuses);
        }
        // Only its event says when a wait began. Without that, the margin has to cover the time until the hook is found.
        let key = format!("{}#{}#{}", self.instances[place].id, hook.spec.name, hook.token);
        let found = self.judge.recordable.get(&(place, hook.began));
        let is_undated =
            !self.judge.stored.contains_key(&key) && found.is_none_or(|at| *at > hook.began + margin(hook));
        let excuses =
            [(Excuse::EventAstray, is_undated), (Excuse::NoChance, self.calm_since(place) + A_CHANCE > self.now)];
        let broken = (!self.may_be_held(place)).then_some("had its hook reach the global timeout");
        self.check(2, place, broken, &excuses);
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
        let is_launch = |hook: &&HookRun| hook.spec.kind == HookKind::Launch && hook.spec.name.is_ours();
        // A launch that joins closes the breaker, at some time after its hook began.
        let fellows = self.instances.iter().filter(|other| other.group == own.group && !other.misanswered);
        let joined = fellows.flat_map(|other| &other.hooks).filter(is_launch).filter(|hook| {
            let was_verified = hook.end.is_some_and(|(at, _)| at < hook.began + hook.spec.global_timeout / 2);
            hook.was_continued() && hook.course != HookDestination::WarmPool && was_verified
        });
        let last_closed = joined.map(|hook| hook.began).max();
        let may_have_failed = |instance: &&Instance| {
            let mut unadmitted = instance.hooks.iter().filter(is_launch).filter(|hook| {
                !hook.was_continued() && hook.end.is_none_or(|(at, _)| Some(at + UNNOTICED_END) > last_closed)
            });
            let is_faulty = |hook: &HookRun| !instance.is_sound_since(hook.began) || !instance.is_alive();
            instance.group == own.group && (unadmitted.any(is_faulty) || self.group_of(place).has_mistyped_role_key)
        };
        let is_launching = own.hook(HookKind::Launch).is_some_and(HookRun::is_pending);
        is_launching && may_have_failed(&own) && self.instances.iter().filter(may_have_failed).count() > 3
    }

    /// Whether the instance is being replaced, and serves on because the breaker may be holding its replacement.
    pub(super) fn awaits_held_replacement(&self, place: usize) -> bool {
        let is_held =
            |other: usize| self.instances[other].group == self.instances[place].group && self.may_be_held(other);
        self.instances[place].replaced.is_some() && (0..self.instances.len()).any(is_held)
    }
}
