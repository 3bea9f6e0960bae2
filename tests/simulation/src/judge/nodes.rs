//! What may be done to an instance, its node and its agent.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Course, HookKind, MachineState, NodeId, Pool, Scope, Service};

use super::{STRAY, hooks::A_CHANCE};
use crate::{
    Trouble, secs,
    world::{Allocation, Node, Owner, World},
};

/// A node that has been there, or been leaving, for this long cannot have been missed by a holder that can read.
const NOTICED: SignedDuration = secs(45);
/// The longest that a change takes to come back in a watch.
const READ_BACK: SignedDuration = secs(3);

impl World {
    /// Gives the pool whose script the instance is sent.
    pub(crate) fn judge_bootstrap(&mut self, place: usize, prepares: bool) -> Option<Pool> {
        let pool = self.group_of(place).pool.clone();
        let launch = self.instances[place].hook(HookKind::Launch);
        let was_launched = launch.is_some_and(|hook| prepares || hook.course != Course::WarmPool);
        if self.judge_touch(place, "was sent a script") && !(pool.is_some() && was_launched) {
            self.convict(5, place, "was sent a script, but is no launch of a pool");
        }
        pool
    }

    /// Promise 4: CloudFormation is told only what is so.
    pub(crate) fn judge_signal(&mut self, place: usize, success: bool) {
        let (instance, has_node) =
            (&self.instances[place], self.node_of(place).is_some() || !self.group_of(place).takes_work);
        let is_near_limit =
            instance.hook(HookKind::Launch).is_some_and(|hook| self.is_near_limit(hook, SignedDuration::ZERO));
        let is_blameless = instance.is_sound() && instance.is_staying() && !is_near_limit;
        let has_node = has_node || instance.disk > 0;
        if self.judge_touch(place, "was signalled") && if success { !has_node } else { is_blameless } {
            self.convict(4, place, "was signalled wrongly");
        }
    }

    /// Promise 4: only an instance that is gone is forgotten.
    pub(crate) fn judge_removal(&mut self, place: usize) {
        if self.judge_touch(place, "was removed from the cluster") && self.instances[place].is_alive() {
            self.convict(4, place, "was removed from the cluster while it lived");
        }
    }

    /// Whether the instance leaves, or its launch may have failed, or it has come back too lately for that to be known.
    pub(super) fn may_seem_to_leave(&self, place: usize) -> bool {
        let instance = &self.instances[place];
        let may_have_failed = |hook| !instance.is_sound() || self.is_near_limit(hook, SignedDuration::ZERO);
        !instance.is_staying()
            || instance.hook(HookKind::Launch).is_some_and(may_have_failed)
            || instance.returned.is_some_and(|at| self.now < at.max(self.calm_since()) + A_CHANCE * 2)
    }

    /// Promise 5: only such an instance's node is closed, unless its group has chosen otherwise.
    pub(crate) fn judge_cordon(&mut self, id: &NodeId, sent: Timestamp) {
        if let Some(place) = self.note_closing(id, sent)
            && !self.may_seem_to_leave(place)
            && !self.may_close_by_choice(place, sent)
        {
            self.convict(5, place, "is staying, but its node was cordoned");
        }
    }

    fn note_closing(&mut self, id: &NodeId, sent: Timestamp) -> Option<usize> {
        let (place, disk) = self.known_node(id).map(|node| (node.instance, node.disk))?;
        self.judge_touch(place, "its node was cordoned or drained").then_some(())?;
        self.judge.knowable.extend((disk == self.instances[place].disk).then_some(place));
        if self.now > sent + STRAY && self.instances[place].is_staying() {
            self.instances[place].meddled = true;
        }
        Some(place)
    }

    /// Promise 1: work is told to stop well before a reclaim, if the warning could arrive and be acted on.
    pub(crate) fn judge_reclaim(&mut self, place: usize) {
        let (instance, group, warned) = (&self.instances[place], self.group_of(place), self.now - secs(120));
        let was_known = !group.anonymous
            && self.node_of(place).is_some_and(|node| node.registered.max(self.calm_since()) + A_CHANCE < warned);
        let could_act = group.owner == Owner::Muster
            && was_known
            && instance.cut_off.is_none()
            && instance.returned.is_none_or(|at| at + A_CHANCE < warned)
            && !self.judge.warnings_astray.contains(&instance.id);
        if could_act && !instance.deregistered && instance.state.get().is_some() {
            return self.convict(1, place, "was reclaimed while its load balancer sent it traffic");
        }
        let was_told_in_time = |task: &&Allocation| task.ordered.is_some_and(|ordered| ordered + secs(30) <= self.now);
        let untold = self.running_on(place).find(|task| !self.is_system(task) && !was_told_in_time(task));
        if let Some(task) = untold.filter(|_| could_act).map(|task| task.name.clone()) {
            self.convict(1, place, format_args!("was reclaimed before {task} had had time to stop"));
        }
    }

    /// Promise 7: a node that is known to be leaving is not opened again. Promise 5: nor is one that an operator closed.
    pub(crate) fn judge_restore(&mut self, id: &NodeId, sent: Timestamp) {
        let Some((place, taken_over)) = self.known_node(id).map(|node| (node.instance, node.taken_over)) else {
            return;
        };
        self.judge.reopened.insert(place, self.now);
        if self.judge.is_watching && taken_over.is_some_and(|at| at < sent) {
            self.convict(5, place, "had an operator's cordon lifted");
        }
        let is_known =
            self.instances[place].chosen.is_some_and(|chosen| chosen.max(self.calm_since()) + NOTICED < self.now);
        if self.judge_touch(place, "its node was opened") && is_known {
            self.convict(7, place, "is leaving, but its node was opened to work");
        }
    }

    pub(crate) fn judge_drain(&mut self, id: &NodeId, scope: Scope, remaining: SignedDuration, sent: Timestamp) {
        let Some(place) = self.note_closing(id, sent) else { return };
        if !self.may_seem_to_leave(place) {
            return self.convict(5, place, "is staying, but its node was drained");
        }
        // It was sent for a departure that is over.
        if self.instances[place]
            .returned
            .is_some_and(|at| self.instances[place].chosen.is_none_or(|chosen| sent < chosen.max(at)))
        {
            return;
        }
        let (instance, grace) = (&self.instances[place], self.settings.stop_grace);
        let ahead = grace * 2 + remaining.clamp(SignedDuration::ZERO, self.group_of(place).drain_deadline) + secs(5);
        let is_pressed =
            instance.reclaim.is_some() || instance.hooks.iter().any(|hook| self.is_near_limit(hook, ahead));
        let began = self.node_of(place).and_then(|node| node.cordoned).into_iter().chain(instance.chosen).min();
        let deadline = began.unwrap_or(sent) + self.group_of(place).drain_deadline - self.disagreement() - secs(5);
        let work = self.running_on(place).find(|task| !self.is_system(task)).map(|task| task.name.clone());

        match (scope, work) {
            _ if is_pressed => {}
            (Scope::Work, _) if sent + remaining < deadline => self.convict(1, place, "was drained too hastily"),
            (Scope::Work, _) => {
                self.judge_order(place, sent);
                self.judge_turn(place, sent);
            }
            (Scope::Everything, Some(work)) if sent < deadline + grace => {
                self.convict(1, place, format_args!("had its system tasks stopped while {work} still had time"));
            }
            (Scope::Everything, _) => {}
        }
    }

    /// Promise 7. A peer is known to be leaving if it was chosen no later than this one, or a while ago, and Auto
    /// Scaling has told the truth since.
    fn judge_order(&mut self, place: usize, sent: Timestamp) {
        let misleads = |trouble| {
            use Trouble::*;
            matches!(
                trouble,
                Down(Service::AutoScaling) | Throttled(Service::AutoScaling) | Stale(Service::AutoScaling)
            )
        };
        let truthful_since = self.weather.last(sent, misleads);
        let moments = [self.instances[place].chosen, Some(sent - NOTICED)];
        let Some(known_by) = moments.into_iter().flatten().filter(|moment| *moment > truthful_since).max() else {
            return;
        };

        let is_open_and_leaving = |node: &&Node| {
            let (peer, group) = (&self.instances[node.instance], self.group_of(node.instance));
            // One known by name alone can be tied only while it is heard, and EC2 shows its instance running.
            let can_be_tied = !group.anonymous
                || peer.host.launched + peer.nature.shown_after + NOTICED < sent
                    && self.weather.last(sent, |trouble| trouble == Trouble::Stale(Service::Ec2)) + NOTICED < sent
                    && peer.power.get() == Some(MachineState::Running)
                    && peer.cut_off.is_none();
            group.owner == Owner::Muster
                && peer.is_alive()
                && node.disk == peer.disk
                // For a minute after Muster has seen it return, a listing may be of its last absence.
                && peer.returned.is_none_or(|at| at.max(self.calm_since()) + A_CHANCE * 2 < sent)
                && peer.asleep.is_none_or(|(_, until)| until < sent - NOTICED)
                && peer.chosen.is_some_and(|chosen| chosen <= known_by)
                && node.registered < sent - NOTICED
                && node.cordoned.is_none_or(|cordoned| cordoned > sent)
                // An opening that was on its way before the instance was chosen may land behind the last look.
                && self.judge.reopened.get(&node.instance).is_none_or(|at| *at + READ_BACK < sent)
                && can_be_tied
        };
        if let Some(peer) = self.nomad.nodes.iter().find(is_open_and_leaving).map(|node| node.listed.id.clone()) {
            self.convict(7, place, format_args!("was drained while {peer}, which leaves too, was open to work"));
        }
    }
}
