//! Checks the answers to hooks, and the hooks that time out.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    DisruptionReason, HookDestination, HookKind, NodeStatus, RemainingTasks, RemovalReason, Service, Verdict,
};

use super::Excuse;
use crate::{
    Outage, mins, secs,
    world::{HookRun, Instance, Owner, World},
};

/// Muster may not have seen a node that registered this shortly before an answer was sent. Between its read and its
/// answer there can be a freeze that is too short to cost it the lease.
pub const NEW_NODE_WINDOW: SignedDuration = secs(15);
/// Nomad stops tasks a little after the deadline, and a stalled drain takes a moment to notice.
const STOP_ORDER_DELAY: SignedDuration = secs(20);
/// Muster may count a launch as abandoned this long after someone else has ended its hook.
const HOOK_END_DETECTION: SignedDuration = mins(2);
/// Enough for the schedule to fire, and its invocation to act.
pub const TIME_TO_ACT: SignedDuration = secs(90);

/// How long before its global timeout a hook is answered.
fn margin(hook: &HookRun) -> SignedDuration {
    (hook.spec.global_timeout / 10).min(mins(10))
}

impl World {
    /// Promise 2: no other hook is answered or kept alive.
    pub(crate) fn check_hook_ownership(&mut self, index: usize, hook_index: usize) -> bool {
        let name = self.instances[index].hooks[hook_index].spec.name.clone();
        if self.checker.is_watching && !name.is_ours() {
            self.report_violation(2, index, format_args!("had someone else's hook {name} touched"));
        }
        self.check_ownership(index, "its hook was answered or kept alive")
    }

    pub(crate) fn check_answer(
        &mut self,
        index: usize,
        hook_index: usize,
        verdict: Verdict,
        sent: Timestamp,
        by_token: bool,
    ) {
        if !self.check_hook_ownership(index, hook_index) {
            return;
        }
        let hook = self.instances[index].hooks[hook_index].clone();
        // An instance id names whichever action is pending when the call lands.
        if !by_token
            && sent < hook.began
            && self.instances[index].hooks[..hook_index].iter().any(|earlier| earlier.spec.name == hook.spec.name)
        {
            self.instances[index].got_stale_answer = true;
            return self.check(2, index, Some("had an answer meant for an earlier hook"), &[(Excuse::NextHook, true)]);
        }
        let cuts_short = (hook.spec.kind, verdict) == (HookKind::Terminate, Verdict::Abandon);
        self.check(2, index, cuts_short.then_some("had ABANDON cut other hooks short"), &[]);
        match (hook.spec.kind, verdict) {
            (HookKind::Launch, Verdict::Continue) if hook.course == HookDestination::WarmPool => {
                self.check_warm_pool_entry(index, &hook, sent)
            }
            (HookKind::Launch, Verdict::Continue) => self.check_admission(index, &hook, sent),
            (HookKind::Launch, Verdict::Abandon) => {
                self.check_abandonment(index, &hook);
                self.check_server_release(index, sent);
                self.check_release(index, &hook, sent);
            }
            (HookKind::Terminate, Verdict::Continue) => {
                self.check_release(index, &hook, sent);
                self.check_traffic(index, &hook, sent);
                self.check_server_release(index, sent);
            }
            (HookKind::Terminate, Verdict::Abandon) => {}
        }
        if !self.group_of(index).anonymous {
            self.checker.bindable.insert(index);
        }
    }

    /// Whether the hook will have to be answered within `ahead`, because of its global timeout.
    pub(super) fn is_near_global_timeout(&self, hook: &HookRun, ahead: SignedDuration) -> bool {
        self.now >= hook.global_end() - margin(hook) - ahead - self.clock_margin()
    }

    fn check_admission(&mut self, index: usize, hook: &HookRun, sent: Timestamp) {
        let (instance, group, node) = (&self.instances[index], self.group_of(index), self.node_of(index));
        let has_node = node.is_some_and(|node| node.ready <= self.now) || !group.takes_work;
        let has_agent = self.agent_of(index).is_some() || !self.has_consul || group.role() == "nomad-server";
        // The join gate cannot be blamed for what happened to the instance after Muster's last read.
        let is_undisturbed = instance.is_healthy_since(hook.began) && instance.is_staying();
        let votes =
            group.councils.iter().all(|raft_group| self.voters(*raft_group).contains(&index)) || !is_undisturbed;
        // A cordon that was sent for the instance's last departure may arrive after its node was uncordoned.
        let is_eligible =
            node.is_none_or(|node| node.cordoned.is_none_or(|since| since > hook.began)) || !is_undisturbed;
        let may_go_unverified = group.pool.is_none() && self.is_near_global_timeout(hook, SignedDuration::ZERO);
        // The join gate requires only the roles that the group's tags name.
        let has_joined =
            (has_node || !group.says_it_takes_work()) && has_agent && (votes || group.has_mistyped_role_key);
        let broken = !(has_joined && is_eligible || may_go_unverified);
        let promise = if group.anonymous { 5 } else { 4 };
        self.check(
            promise,
            index,
            broken.then_some("was let into service without having joined"),
            &[self.is_late(sent)],
        );
    }

    /// Promise 1: a new instance goes into the warm pool with no work.
    fn check_warm_pool_entry(&mut self, index: usize, hook: &HookRun, sent: Timestamp) {
        if self.node_of(index).is_some_and(|node| node.registered > sent - NEW_NODE_WINDOW) {
            let busy = self.running_on(index).next().map(|_| "went into the warm pool with work");
            return self.check(1, index, busy, &[(Excuse::NewNode, true)]);
        }
        self.check_release(index, hook, sent);
    }

    /// Promise 4: a launch is abandoned for what is wrong with it, not for what could not be read.
    fn check_abandonment(&mut self, index: usize, hook: &HookRun) {
        let instance = &self.instances[index];
        let broken = instance.is_alive() && instance.reclaim.is_none() && !self.may_have_failed(index, hook);
        self.check(4, index, broken.then_some("was abandoned with nothing wrong"), &[]);
    }

    /// Promise 1, or promise 4 while Nomad cannot be read.
    fn check_release(&mut self, index: usize, hook: &HookRun, sent: Timestamp) {
        let blocks_reads = [Outage::Down(Service::Nomad), Outage::Filtered(Service::Nomad)];
        let promise = if blocks_reads.into_iter().any(|outage| self.weather.has(outage, sent)) { 4 } else { 1 };
        let is_new = self.node_of(index).is_some_and(|node| node.registered > sent - NEW_NODE_WINDOW)
            && (self.had_registration_grace(index, sent) || !self.group_of(index).says_it_takes_work());
        // If the tags do not say that the instance has a node, Muster can find an anonymous one by name only while it
        // is connected.
        let group = self.group_of(index);
        let is_unannounced = group.anonymous && !group.says_it_takes_work() && self.instances[index].was_cut_off(sent);
        let excuses = [(Excuse::NewNode, is_new), self.was_collected_unseen(index), (Excuse::NameOnly, is_unannounced)];
        self.check(promise, index, self.release_violation(index, hook, sent), &excuses);
    }

    /// Whether the node went down and was garbage-collected before Muster could see it.
    pub(super) fn was_collected_unseen(&self, index: usize) -> (Excuse, bool) {
        (Excuse::SilentNode, self.node_of(index).is_some_and(|node| node.collected_unseen))
    }

    fn release_violation(&self, index: usize, hook: &HookRun, sent: Timestamp) -> Option<String> {
        let running: Vec<_> = self.running_on(index).collect();
        let (node, task) = self.node_of(index).zip(running.first())?;
        let (instance, group, grace) = (&self.instances[index], self.group_of(index), self.settings.stop_grace);

        // Only the cordon shows when Muster gave up on a launch. Without a cordon, that may have been at any time since
        // the hook began.
        let launch = instance.hook(HookKind::Launch).filter(|launch| launch.is_pending() || launch.was_abandoned());
        let given_up = node.cordoned.or(launch.map(|launch| launch.began));
        let began = given_up.into_iter().chain(instance.chosen).min().unwrap_or(hook.began);
        let is_overdue = self.now >= began + group.drain_deadline + grace - self.clock_margin()
            || self.is_near_global_timeout(hook, grace * 2)
            || instance.reclaim.is_some();
        let had_grace = |ordered| self.now >= ordered + grace - STOP_ORDER_DELAY - self.clock_margin();
        // A node that is down cannot be told to stop tasks, and one known only by name may never have been bound to its
        // instance.
        let all_had_grace = running.iter().all(|task| task.ordered.is_some_and(had_grace))
            || node.listed.status == NodeStatus::Silent
            || instance.was_cut_off(began);
        if !(is_overdue && all_had_grace || self.is_near_global_timeout(hook, SignedDuration::ZERO)) {
            let why = if is_overdue { "had not had its stop grace" } else { "ran, before the deadline" };
            return Some(format!("was released while {} {why}", task.name));
        }

        // The record is read only to check that it reports remaining tasks. A filtered list may have named fewer than
        // really ran.
        let reports_tasks = match self.table.records.members.get(&instance.id).and_then(|member| member.left.as_ref()) {
            Some(RemainingTasks::Tasks(named)) => named.count > 0,
            Some(RemainingTasks::Unknown(_) | RemainingTasks::Later(_)) => true,
            None => false,
        };
        let is_on_record = self.table.records.members.contains_key(&instance.id) && sent + secs(2) > self.now;
        (!reports_tasks && is_on_record)
            .then(|| format!("was released while {} ran, and its record does not say so", task.name))
    }

    /// Whether the instance had been given its registration grace when its release was sent.
    fn had_registration_grace(&self, index: usize, sent: Timestamp) -> bool {
        let (instance, sent) = (&self.instances[index], sent + self.clock_margin());
        let is_young = sent < instance.host.launched + mins(10);
        !is_young || instance.known_to_leave().is_none_or(|since| sent >= since + self.settings.registration_grace)
    }

    /// Notes the hooks that Muster has had time to keep alive or to record. Heartbeats need neither the table nor
    /// Nomad, so outages of those excuse no missed heartbeat. Nor does a rate limit.
    pub(super) fn note_time_to_act(&mut self) {
        let blocks_heartbeats = |outage| {
            use Outage::*;
            matches!(outage, Down(Service::AutoScaling) | NoSchedule)
        };
        let fault_free_since = self.weather.last(self.now, blocks_heartbeats).max(self.checker.last_halt());
        for (index, instance) in self.instances.iter().enumerate() {
            for hook in instance.hooks.iter().filter(|hook| hook.is_pending() && hook.spec.name.is_ours()) {
                let due = hook.refreshed + hook.spec.heartbeat_timeout / 3 + self.weather.skew;
                if self.now >= fault_free_since.max(due) + TIME_TO_ACT {
                    self.checker.refreshable.insert((index, hook.refreshed));
                }
                if self.now >= self.fault_free_since(index).max(hook.began) + TIME_TO_ACT {
                    self.checker.recordable.entry((index, hook.began)).or_insert(self.now);
                }
            }
        }
    }

    /// Promise 2: none of Muster's hooks times out.
    pub(crate) fn check_hook_timeout(&mut self, index: usize, hook_index: usize) {
        let hook = &self.instances[index].hooks[hook_index];
        if self.group_of(index).owner != Owner::Muster || !hook.spec.name.is_ours() {
            return;
        }
        if self.now < hook.global_end() {
            let had_no_chance = !self.checker.refreshable.contains(&(index, hook.refreshed));
            let excuses = [(Excuse::NoChance, had_no_chance)];
            return self.check(2, index, Some("had its hook lapse for want of a heartbeat"), &excuses);
        }
        // Only the event says when a hook began. If the event was lost, the margin has to cover the time until Muster
        // found the hook.
        let key = format!("{}#{}#{}", self.instances[index].id, hook.spec.name, hook.token);
        let found = self.checker.recordable.get(&(index, hook.began));
        let is_undated =
            !self.checker.stored.contains_key(&key) && found.is_none_or(|at| *at > hook.began + margin(hook));
        let excuses = [
            (Excuse::EventAstray, is_undated),
            (Excuse::NoChance, self.fault_free_since(index) + TIME_TO_ACT > self.now),
        ];
        let broken = (!self.may_be_held(index)).then_some("had its hook reach the global timeout");
        self.check(2, index, broken, &excuses);
    }

    /// Whether an open breaker may be holding the instance's launch, or the quorum its release.
    pub(super) fn may_be_held(&self, index: usize) -> bool {
        let own = &self.instances[index];
        if own.is_alive()
            && (own.chosen.is_some() || own.hooks.iter().any(HookRun::is_pending))
            && self.is_needed_for_quorum(index)
        {
            return true;
        }
        let is_launch = |hook: &&HookRun| hook.spec.kind == HookKind::Launch && hook.spec.name.is_ours();
        // A launch that joins closes the breaker, at some time after its hook began.
        let same_group = self.instances.iter().filter(|other| other.group == own.group && !other.got_stale_answer);
        let joined = same_group.flat_map(|other| &other.hooks).filter(is_launch).filter(|hook| {
            let was_verified = hook.end.is_some_and(|(at, _)| at < hook.began + hook.spec.global_timeout / 2);
            hook.was_continued() && hook.course != HookDestination::WarmPool && was_verified
        });
        let last_closed = joined.map(|hook| hook.began).max();
        let may_have_failed = |instance: &&Instance| {
            let mut unadmitted = instance.hooks.iter().filter(is_launch).filter(|hook| {
                !hook.was_continued() && hook.end.is_none_or(|(at, _)| Some(at + HOOK_END_DETECTION) > last_closed)
            });
            let is_faulty = |hook: &HookRun| !instance.is_healthy_since(hook.began) || !instance.is_alive();
            instance.group == own.group && (unadmitted.any(is_faulty) || self.group_of(index).has_mistyped_role_key)
        };
        let is_launching = own.hook(HookKind::Launch).is_some_and(HookRun::is_pending);
        is_launching && may_have_failed(&own) && self.instances.iter().filter(may_have_failed).count() > 3
    }

    /// Whether the instance is being replaced, and stays in service because the breaker may be holding its replacement.
    pub(super) fn awaits_held_replacement(&self, index: usize) -> bool {
        let group =
            || (0..self.instances.len()).filter(|&one| self.instances[one].group == self.instances[index].group);
        let granted = |one: usize| {
            let record = self.table.records.members.get(&self.instances[one].id);
            let replaces = |risk| risk != DisruptionReason::Rebalance || self.group_of(one).on_rebalance == "replace";
            record.and_then(|member| member.advice).filter(|request| request.has_begun() && replaces(request.risk))
        };
        let is_removed = |one: usize| {
            let record = self.table.records.groups.get(&self.group_of(one).name);
            let removal = record.and_then(|record| record.removals.get(&self.instances[one].id));
            removal.is_some_and(|removal| removal.is_sent() && removal.reason != RemovalReason::ScaleIn)
        };
        let is_confirmed = |&one: &usize| {
            let is_waiting = self.instances[one].hooks.iter().any(HookRun::is_pending) && !self.may_be_held(one);
            let was_removed = is_removed(one) && self.instances[one].replaced.is_some();
            is_waiting && (was_removed || granted(one).is_some_and(|request| request.accepted))
        };
        let held = group().filter(|&one| self.may_be_held(one)).count();
        // Auto Scaling does not say who terminated an instance. So one that Muster was about to replace counts as
        // replaced, if its group lacks more instances than the confirmed replacements account for.
        let looks_replaced =
            (granted(index).is_some() || is_removed(index)) && held > group().filter(is_confirmed).count();
        looks_replaced || (self.instances[index].replaced.is_some() && held > 0)
    }
}
