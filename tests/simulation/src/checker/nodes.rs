//! Checks the calls that change an instance, its node or its agent.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    HookDestination, HookKind, LifecycleState, MachineState, NodeId, Pool, RaftGroup, Scope, Service,
};

use super::{
    Excuse, Reading,
    hooks::{NEW_NODE_WINDOW, TIME_TO_ACT},
};
use crate::{
    Outage, secs,
    world::{EndedBy, HookRun, Instance, Node, Owner, World},
};

/// A holder whose reads work cannot have missed a node that has existed, or been leaving, for this long.
const DETECTION_TIME: SignedDuration = secs(45);
/// Muster stops waiting for a node whose cordon has failed this often.
const MAX_CORDON_FAILURES: u32 = 6;

impl World {
    /// Promise 5: only a pool's launch is sent a script. Returns that pool.
    pub(crate) fn check_bootstrap(&mut self, index: usize, prepares: bool) -> Option<Pool> {
        let pool = self.group_of(index).pool.clone();
        let launch = self.instances[index].hook(HookKind::Launch);
        let was_launched = launch.is_some_and(|hook| prepares || hook.course != HookDestination::WarmPool);
        if self.check_ownership(index, "was sent a script") {
            let broken = !(pool.is_some() && was_launched);
            self.check(5, index, broken.then_some("was sent a script, but is no launch of a pool"), &[]);
        }
        pool
    }

    /// Promise 4: a signal to CloudFormation matches how the launch really went.
    pub(crate) fn check_signal(&mut self, index: usize, success: bool) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let has_node =
            self.node_of(index).is_some() || !group.says_it_takes_work() || !group.takes_work || instance.disk > 0;
        let may_have_failed = instance.hooks.iter().any(|hook| self.may_have_failed(index, hook));
        let broken = if success { !has_node } else { instance.is_staying() && !may_have_failed };
        if self.check_ownership(index, "was signalled") {
            self.check(4, index, broken.then_some("was signalled wrongly"), &[]);
        }
    }

    /// Promise 4: only an instance that is gone is removed from the cluster.
    pub(crate) fn check_removal(&mut self, index: usize) {
        if self.check_ownership(index, "was removed from the cluster") {
            let is_alive = self.instances[index].is_alive();
            self.check(4, index, is_alive.then_some("was removed from the cluster while it lived"), &[]);
        }
    }

    /// Whether the hook is of a launch that had reason to fail.
    pub(super) fn may_have_failed(&self, index: usize, hook: &HookRun) -> bool {
        let group = self.group_of(index);
        let had_no_leader = |raft_group: &RaftGroup| self.rafts[*raft_group as usize].lacked_leader_since(hook.began);
        hook.spec.kind == HookKind::Launch
            && (!self.instances[index].is_healthy_since(hook.began)
                || self.is_near_global_timeout(hook, SignedDuration::ZERO)
                || (group.has_mistyped_role_key && group.councils.iter().any(had_no_leader)))
    }

    /// Whether the instance leaves, or its launch may have failed.
    pub(super) fn may_be_leaving(&self, index: usize) -> bool {
        let instance = &self.instances[index];
        let launch = instance.hook(HookKind::Launch).filter(|hook| !hook.was_continued() || instance.got_stale_answer);
        !instance.is_staying() || launch.is_some_and(|hook| self.may_have_failed(index, hook))
    }

    /// Whether the instance came back so recently that a listing may still show it in standby or the warm pool.
    pub(super) fn has_just_returned(&self, index: usize, sent: Timestamp) -> (Excuse, bool) {
        let is_known = |at| self.checker.known_returns.get(&(index, at)).is_some_and(|since| *since <= sent);
        (Excuse::RecentReturn, self.instances[index].returned.is_some_and(|at| !is_known(at)))
    }

    /// Notes when Muster must know of a return. It takes a pass to see one, and a listing may be a minute old.
    pub(super) fn note_return(&mut self, index: usize) {
        let Some(at) = self.instances[index].returned else { return };
        let last_unreadable =
            self.last_outage(&[Service::AutoScaling, Service::Table], self.now).max(self.checker.last_halt());
        let no_schedule = self.weather.last(self.now, |outage| outage == Outage::NoSchedule);
        if self.now >= at.max(last_unreadable).max(no_schedule).max(self.last_suspension(index)) + TIME_TO_ACT * 2 {
            self.checker.known_returns.entry((index, at)).or_insert(self.now);
        }
    }

    /// Promise 5: only a node that may be leaving is cordoned, apart from those that Muster may choose.
    pub(crate) fn check_cordon(&mut self, id: &NodeId, sent: Timestamp) {
        let Some(index) = self.note_cordon(id) else { return };
        let broken = !self.may_be_leaving(index) && !self.may_cordon_by_choice(index, sent);
        let excuses = [self.has_just_returned(index, sent)];
        self.check(5, index, broken.then_some("is staying, but its node was cordoned"), &excuses);
    }

    fn note_cordon(&mut self, id: &NodeId) -> Option<usize> {
        let (index, disk) = self.known_node(id).map(|node| (node.instance, node.disk))?;
        self.check_ownership(index, "its node was cordoned or drained").then_some(())?;
        // A Spot warning's first drain is sent without a record, so it does not show that Muster has bound the node.
        let instance = &self.instances[index];
        self.checker.bindable.extend((disk == instance.disk && instance.reclaim.is_none()).then_some(index));
        Some(index)
    }

    /// Promise 7: a node that is known to be leaving is not uncordoned. Promise 5: nor is one that an operator
    /// cordoned.
    pub(crate) fn check_uncordon(&mut self, id: &NodeId, sent: Timestamp) {
        let Some((index, operator_cordon_at)) =
            self.known_node(id).map(|node| (node.instance, node.operator_cordon_at))
        else {
            return;
        };
        self.checker.last_uncordon_applied.insert(index, self.now);
        if !self.check_ownership(index, "its node was opened") {
            return;
        }
        self.check(
            5,
            index,
            operator_cordon_at.filter(|at| *at < sent).map(|_| "had an operator's cordon lifted"),
            &[],
        );
        let broken = self.instances[index].chosen.filter(|chosen| *chosen + DETECTION_TIME < sent);
        let is_stale = self.last_outage(&[Service::AutoScaling], sent) + DETECTION_TIME > sent;
        let excuses = [(Excuse::StaleListing, is_stale), self.may_be_stale_absence(index, sent)];
        self.check(7, index, broken.map(|_| "is leaving, but its node was opened to work"), &excuses);
    }

    /// Promise 5: an operator's drain is not cancelled.
    pub(crate) fn check_cancelled_drain(&mut self, id: &NodeId, sent: Timestamp) {
        let Some(node) = self.known_node(id) else { return };
        let (index, began) = (node.instance, node.listed.drain.and(node.listed.foreign_drain));
        if self.check_ownership(index, "its drain was cancelled") {
            self.check(5, index, began.filter(|at| *at < sent).map(|_| "had an operator's drain cancelled"), &[]);
        }
    }

    /// Just after a return, Muster has to distrust a listing that shows standby or the warm pool, since it may be from
    /// before the return. A listing that shows a termination cannot be that old.
    fn may_be_stale_absence(&self, index: usize, sent: Timestamp) -> (Excuse, bool) {
        let (excuse, has_returned) = self.has_just_returned(index, sent);
        let state = self.instances[index].state.at(sent - DETECTION_TIME);
        (excuse, has_returned && !state.is_some_and(LifecycleState::is_leaving))
    }

    /// Promise 5: work is taken off a node only if it may be leaving. Returns whether that is for its present departure.
    fn check_departure(&mut self, index: usize, sent: Timestamp) -> bool {
        let is_staying = !self.may_be_leaving(index);
        let excuses = [self.has_just_returned(index, sent)];
        self.check(5, index, is_staying.then_some("is staying, but its node was drained"), &excuses);
        let Instance { returned, chosen, .. } = self.instances[index];
        let has_returned = returned.is_some_and(|at| chosen.is_none_or(|chosen| sent < chosen.max(at)));
        if has_returned {
            self.checker.coverage.count(7, Some(Excuse::RecentReturn), false);
        }
        !has_returned
    }

    /// Whether a scale-in is the only reason that there can be to take work off the instance.
    pub(super) fn is_scaled_in(&self, index: usize, sent: Timestamp) -> bool {
        self.may_be_sized(self.instances[index].group, sent)
            && !self.may_be_leaving(index)
            && !self.has_just_returned(index, sent).1
    }

    /// Whether a Spot warning, or a hook's global timeout, leaves no more than `remaining` for the work.
    pub(super) fn is_out_of_time(&self, index: usize, remaining: SignedDuration, sent: Timestamp) -> bool {
        let (instance, grace) = (&self.instances[index], self.settings.stop_grace);
        let ahead = grace * 2 + remaining.clamp(SignedDuration::ZERO, self.group_of(index).drain_deadline) + secs(5);
        let mut unanswered =
            instance.hooks.iter().filter(|hook| !matches!(hook.end, Some((at, EndedBy::Muster(_))) if at < sent));
        instance.reclaim.is_some() || unanswered.any(|hook| self.is_near_global_timeout(hook, ahead))
    }

    /// No drain of the instance may have an earlier deadline.
    pub(super) fn earliest_deadline(&self, index: usize, sent: Timestamp) -> Timestamp {
        let cordoned = self.node_of(index).and_then(|node| node.cordoned);
        let began = cordoned.into_iter().chain(self.instances[index].chosen).min();
        began.unwrap_or(sent) + self.group_of(index).drain_deadline - self.clock_margin() - secs(5)
    }

    /// Stopping a single copy is held to the same order as a drain. Returns whether the call needs further checks.
    pub(super) fn check_move(&mut self, index: usize, is_service: bool, sent: Timestamp) -> bool {
        let is_current = self.check_ownership(index, "had a copy stopped")
            && (self.is_scaled_in(index, sent) || self.check_departure(index, sent));
        if is_current && !self.is_out_of_time(index, self.group_of(index).drain_deadline, sent) {
            self.check_cordon_order(index, sent);
            if is_service {
                self.check_drain_gates(index, sent);
            }
        }
        is_current
    }

    pub(crate) fn check_drain(
        &mut self,
        id: &NodeId,
        scope: Scope,
        remaining: SignedDuration,
        reading: Option<&Reading>,
        sent: Timestamp,
    ) {
        let Some(index) = self.note_cordon(id).filter(|index| self.check_departure(*index, sent)) else { return };
        self.checker.last_drain.insert(index, self.now);
        self.check_handover(index, scope, remaining, reading, sent);
        let (deadline, grace) = (self.earliest_deadline(index, sent), self.settings.stop_grace);
        let is_out_of_time = self.is_out_of_time(index, remaining, sent);
        let work = self.running_on(index).find(|task| !self.is_system(task)).map(|task| task.name.clone());

        match (scope, work) {
            _ if is_out_of_time => self.checker.coverage.count(7, Some(Excuse::OutOfTime), false),
            (Scope::Work, _) => {
                let is_hasty = sent + remaining < deadline && !self.may_be_ending(sent);
                self.check(1, index, is_hasty.then_some("was drained too hastily"), &[]);
                self.check_cordon_order(index, sent);
                self.check_drain_gates(index, sent);
            }
            (Scope::Everything, work) => {
                let early = work.filter(|_| sent < deadline + grace);
                let early = early.map(|work| format!("had its system tasks stopped while {work} still had time"));
                self.check(1, index, early, &[self.was_collected_unseen(index)]);
            }
        }
    }

    /// Promise 7: every other node that is known to be leaving is cordoned before this one is drained. Muster must know
    /// of those that were chosen no later than this one, or at least [`DETECTION_TIME`] ago.
    fn check_cordon_order(&mut self, index: usize, sent: Timestamp) {
        let fresh_since = self.last_outage(&[Service::AutoScaling], sent);
        // If Muster was emptying the node for a scale-in, it need not know that the instance has been chosen since.
        let is_emptied = self.may_be_sized(self.instances[index].group, sent);
        let cordoned = self.node_of(index).and_then(|node| node.cordoned).filter(|_| is_emptied);
        let chosen = self.instances[index].chosen.filter(|chosen| cordoned.is_none_or(|cordoned| cordoned >= *chosen));
        let moments = || [chosen, Some(sent - DETECTION_TIME)].into_iter().flatten();
        let (known_by, truly_known_by) = (moments().max(), moments().filter(|moment| *moment > fresh_since).max());

        let leaves_too = |node: &&Node| {
            let leaver = &self.instances[node.instance];
            node.instance != index
                && self.group_of(node.instance).owner == Owner::Muster
                && leaver.is_alive()
                && !node.purged
                && node.disk == leaver.disk
                && leaver.downtime.is_none_or(|(_, until)| until < sent - DETECTION_TIME)
                && leaver.chosen.is_some_and(|chosen| Some(chosen) <= known_by)
        };
        let verdict = |node: &Node| {
            let (other, leaver, group) = (node.instance, &self.instances[node.instance], self.group_of(node.instance));
            // A node known only by name can be bound only while it is connected, and EC2 shows its instance as running.
            let can_be_bound = leaver.host.launched + leaver.profile.shown_after + DETECTION_TIME < sent
                && self.last_outage(&[Service::Ec2], sent) + DETECTION_TIME < sent
                && leaver.power.get() == Some(MachineState::Running)
                && !leaver.was_cut_off(sent - DETECTION_TIME);
            let is_unknown = group.anonymous && !self.checker.bindable.contains(&other) && !can_be_bound;
            let excuses = [
                (Excuse::StaleListing, leaver.chosen > truly_known_by),
                (Excuse::NewNode, node.appeared >= sent - NEW_NODE_WINDOW),
                (Excuse::NameOnly, is_unknown),
                (
                    Excuse::CordonRefused,
                    self.checker.failed_cordons.get(&other).is_some_and(|count| *count >= MAX_CORDON_FAILURES),
                ),
                (Excuse::Suspended, self.last_suspension(other) + TIME_TO_ACT > sent),
                self.may_be_stale_absence(other, sent),
            ];
            let is_eligible = node.cordoned.is_none_or(|cordoned| cordoned > sent);
            (
                is_eligible
                    .then(|| format!("was drained while {}, which leaves too, was open to work", node.listed.id)),
                excuses,
            )
        };
        let verdicts: Vec<_> = self.nomad.nodes.iter().filter(leaves_too).map(verdict).collect();
        for (broken, excuses) in verdicts {
            self.check(7, index, broken, &excuses);
        }
    }
}
