//! What may be done to an instance, its node and its agent.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    HookDestination, HookKind, LifecycleState, MachineState, NodeId, Pool, RaftGroup, Scope, Service,
};

use super::{
    Excuse,
    hooks::{A_CHANCE, UNSEEN},
};
use crate::{
    Trouble, secs,
    world::{EndedBy, HookRun, Node, Owner, World},
};

/// A node that has been there, or been leaving, for this long cannot have been missed by a holder that can read.
const NOTICED: SignedDuration = secs(45);
/// Muster stops waiting for a node whose cordon has failed this often.
const REFUSALS: u32 = 6;

impl World {
    /// Gives the pool whose script the instance is sent.
    pub(crate) fn judge_bootstrap(&mut self, place: usize, prepares: bool) -> Option<Pool> {
        let pool = self.group_of(place).pool.clone();
        let launch = self.instances[place].hook(HookKind::Launch);
        let was_launched = launch.is_some_and(|hook| prepares || hook.course != HookDestination::WarmPool);
        if self.judge_touch(place, "was sent a script") {
            let broken = !(pool.is_some() && was_launched);
            self.check(5, place, broken.then_some("was sent a script, but is no launch of a pool"), &[]);
        }
        pool
    }

    /// Promise 4: CloudFormation is told only what is so.
    pub(crate) fn judge_signal(&mut self, place: usize, success: bool) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let has_node =
            self.node_of(place).is_some() || !group.says_it_takes_work() || !group.takes_work || instance.disk > 0;
        let may_have_failed = instance.hooks.iter().any(|hook| self.may_have_failed(place, hook));
        let broken = if success { !has_node } else { instance.is_staying() && !may_have_failed };
        if self.judge_touch(place, "was signalled") {
            self.check(4, place, broken.then_some("was signalled wrongly"), &[]);
        }
    }

    /// Promise 4: only an instance that is gone is forgotten.
    pub(crate) fn judge_removal(&mut self, place: usize) {
        if self.judge_touch(place, "was removed from the cluster") {
            let is_alive = self.instances[place].is_alive();
            self.check(4, place, is_alive.then_some("was removed from the cluster while it lived"), &[]);
        }
    }

    /// Whether the hook is of a launch that had reason to fail.
    pub(super) fn may_have_failed(&self, place: usize, hook: &HookRun) -> bool {
        let group = self.group_of(place);
        let had_no_leader = |council: &RaftGroup| self.rafts[*council as usize].lacked_leader_since(hook.began);
        hook.spec.kind == HookKind::Launch
            && (!self.instances[place].is_sound_since(hook.began)
                || self.is_near_limit(hook, SignedDuration::ZERO)
                || (group.has_mistyped_role_key && group.councils.iter().any(had_no_leader)))
    }

    /// Whether the instance leaves, or its launch may have failed.
    pub(super) fn may_be_leaving(&self, place: usize) -> bool {
        let instance = &self.instances[place];
        let launch = instance.hook(HookKind::Launch).filter(|hook| !hook.was_continued() || instance.misanswered);
        !instance.is_staying() || launch.is_some_and(|hook| self.may_have_failed(place, hook))
    }

    /// Whether the instance came back so lately that a listing may still show its last absence.
    pub(super) fn has_just_returned(&self, place: usize, sent: Timestamp) -> (Excuse, bool) {
        let is_known = |at| self.judge.known_returns.get(&(place, at)).is_some_and(|since| *since <= sent);
        (Excuse::RecentReturn, self.instances[place].returned.is_some_and(|at| !is_known(at)))
    }

    /// Notes when Muster must know of a return. It takes a pass to see one, and a listing may be a minute old.
    pub(super) fn note_return(&mut self, place: usize) {
        let Some(at) = self.instances[place].returned else { return };
        let blind = self.last_trouble(&[Service::AutoScaling, Service::Table], self.now).max(self.judge.last_halt());
        let no_schedule = self.weather.last(self.now, |trouble| trouble == Trouble::NoSchedule);
        if self.now >= at.max(blind).max(no_schedule).max(self.last_suspension(place)) + A_CHANCE * 2 {
            self.judge.known_returns.entry((place, at)).or_insert(self.now);
        }
    }

    /// Promise 5: only such an instance's node is closed, unless its group has chosen otherwise.
    pub(crate) fn judge_cordon(&mut self, id: &NodeId, sent: Timestamp) {
        let Some(place) = self.note_closing(id) else { return };
        let broken = !self.may_be_leaving(place) && !self.may_close_by_choice(place, sent);
        let excuses = [self.has_just_returned(place, sent)];
        self.check(5, place, broken.then_some("is staying, but its node was cordoned"), &excuses);
    }

    fn note_closing(&mut self, id: &NodeId) -> Option<usize> {
        let (place, disk) = self.known_node(id).map(|node| (node.instance, node.disk))?;
        self.judge_touch(place, "its node was cordoned or drained").then_some(())?;
        // A Spot warning's own drain is sent with no record, so it does not show that Muster knows the node.
        let instance = &self.instances[place];
        self.judge.knowable.extend((disk == instance.disk && instance.reclaim.is_none()).then_some(place));
        Some(place)
    }

    /// Promise 7: a node that is known to be leaving is not opened again. Promise 5: nor is one that an operator closed.
    pub(crate) fn judge_restore(&mut self, id: &NodeId, sent: Timestamp) {
        let Some((place, taken_over)) = self.known_node(id).map(|node| (node.instance, node.taken_over)) else {
            return;
        };
        self.judge.reopened.insert(place, self.now);
        if !self.judge_touch(place, "its node was opened") {
            return;
        }
        self.check(5, place, taken_over.filter(|at| *at < sent).map(|_| "had an operator's cordon lifted"), &[]);
        let broken = self.instances[place].chosen.filter(|chosen| *chosen + NOTICED < sent);
        let is_stale = self.last_trouble(&[Service::AutoScaling], sent) + NOTICED > sent;
        let excuses = [(Excuse::StaleListing, is_stale), self.leaves_again_for_a_while(place, sent)];
        self.check(7, place, broken.map(|_| "is leaving, but its node was opened to work"), &excuses);
    }

    /// Just after a return, a listing that shows standby or the warm pool may be an old one. A termination cannot be.
    fn leaves_again_for_a_while(&self, place: usize, sent: Timestamp) -> (Excuse, bool) {
        let (excuse, has_returned) = self.has_just_returned(place, sent);
        let state = self.instances[place].state.at(sent - NOTICED);
        (excuse, has_returned && !state.is_some_and(LifecycleState::is_leaving))
    }

    pub(crate) fn judge_drain(&mut self, id: &NodeId, scope: Scope, remaining: SignedDuration, sent: Timestamp) {
        let Some(place) = self.note_closing(id) else { return };
        let is_staying = !self.may_be_leaving(place);
        let excuses = [self.has_just_returned(place, sent)];
        self.check(5, place, is_staying.then_some("is staying, but its node was drained"), &excuses);
        // It was sent for a departure that is over.
        if self.instances[place]
            .returned
            .is_some_and(|at| self.instances[place].chosen.is_none_or(|chosen| sent < chosen.max(at)))
        {
            return self.judge.coverage.count(7, Some(Excuse::RecentReturn), false);
        }
        let (instance, grace) = (&self.instances[place], self.settings.stop_grace);
        let ahead = grace * 2 + remaining.clamp(SignedDuration::ZERO, self.group_of(place).drain_deadline) + secs(5);
        let mut unanswered =
            instance.hooks.iter().filter(|hook| !matches!(hook.end, Some((at, EndedBy::Muster(_))) if at < sent));
        let is_pressed = instance.reclaim.is_some() || unanswered.any(|hook| self.is_near_limit(hook, ahead));
        let began = self.node_of(place).and_then(|node| node.cordoned).into_iter().chain(instance.chosen).min();
        let deadline = began.unwrap_or(sent) + self.group_of(place).drain_deadline - self.disagreement() - secs(5);
        let work = self.running_on(place).find(|task| !self.is_system(task)).map(|task| task.name.clone());

        match (scope, work) {
            _ if is_pressed => self.judge.coverage.count(7, Some(Excuse::OutOfTime), false),
            (Scope::Work, _) => {
                self.check(1, place, (sent + remaining < deadline).then_some("was drained too hastily"), &[]);
                self.judge_order(place, sent);
                self.judge_turn(place, sent);
            }
            (Scope::Everything, work) => {
                let early = work.filter(|_| sent < deadline + grace);
                let early = early.map(|work| format!("had its system tasks stopped while {work} still had time"));
                self.check(1, place, early, &[self.is_traceless(place)]);
            }
        }
    }

    /// Promise 7, for each other node that leaves. That is known if it was chosen no later than this one, or a while ago.
    fn judge_order(&mut self, place: usize, sent: Timestamp) {
        let truthful_since = self.last_trouble(&[Service::AutoScaling], sent);
        let moments = || [self.instances[place].chosen, Some(sent - NOTICED)].into_iter().flatten();
        let (known_by, truly_known_by) = (moments().max(), moments().filter(|moment| *moment > truthful_since).max());

        let leaves_too = |node: &&Node| {
            let peer = &self.instances[node.instance];
            node.instance != place
                && self.group_of(node.instance).owner == Owner::Muster
                && peer.is_alive()
                && !node.purged
                && node.disk == peer.disk
                && peer.asleep.is_none_or(|(_, until)| until < sent - NOTICED)
                && peer.chosen.is_some_and(|chosen| Some(chosen) <= known_by)
        };
        let verdict = |node: &Node| {
            let (other, peer, group) = (node.instance, &self.instances[node.instance], self.group_of(node.instance));
            // One known by name alone can be tied only while it is heard, and EC2 shows its instance running.
            let can_be_tied = peer.host.launched + peer.nature.shown_after + NOTICED < sent
                && self.last_trouble(&[Service::Ec2], sent) + NOTICED < sent
                && peer.power.get() == Some(MachineState::Running)
                && !peer.was_cut_off(sent - NOTICED);
            let is_unknown = group.anonymous && !self.judge.knowable.contains(&other) && !can_be_tied;
            let excuses = [
                (Excuse::StaleListing, peer.chosen > truly_known_by),
                (Excuse::NewNode, node.appeared >= sent - UNSEEN),
                (Excuse::NameOnly, is_unknown),
                (Excuse::CordonRefused, self.judge.failed_cordons.get(&other).is_some_and(|count| *count >= REFUSALS)),
                (Excuse::Suspended, self.last_suspension(other) + A_CHANCE > sent),
                self.leaves_again_for_a_while(other, sent),
            ];
            let is_open = node.cordoned.is_none_or(|cordoned| cordoned > sent);
            (
                is_open.then(|| format!("was drained while {}, which leaves too, was open to work", node.listed.id)),
                excuses,
            )
        };
        let verdicts: Vec<_> = self.nomad.nodes.iter().filter(leaves_too).map(verdict).collect();
        for (broken, excuses) in verdicts {
            self.check(7, place, broken, &excuses);
        }
    }
}
