//! What may be done to an instance, its node and its agent.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{HookKind, MachineState, NodeId, Pool, Scope, Service};

use super::hooks::A_CHANCE;
use crate::{
    Trouble, secs,
    world::{Allocation, Node, Owner, World},
};

/// A node that has been there, or been leaving, for this long cannot have been missed by a holder that can read.
const NOTICED: SignedDuration = secs(45);

impl World {
    /// Gives the pool whose script the instance is sent.
    pub(crate) fn judge_bootstrap(&mut self, place: usize) -> Option<Pool> {
        let pool = self.group_of(place).pool.clone();
        let was_launched = self.instances[place].hook(HookKind::Launch).is_some();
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
        let is_blameless =
            instance.nature.is_sound() && instance.cut_off.is_none() && instance.is_staying() && !is_near_limit;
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

    /// Promise 5: only the node of a leaving instance, or of a failed launch, is closed.
    pub(crate) fn judge_cordon(&mut self, id: &NodeId) -> Option<usize> {
        let place = self.known_node(id)?.instance;
        self.judge_touch(place, "its node was cordoned or drained").then_some(())?;
        let instance = &self.instances[place];
        let launch = instance.hook(HookKind::Launch);
        let may_have_failed = launch.is_some_and(|hook| {
            !instance.nature.is_sound() || instance.cut_off.is_some() || self.is_near_limit(hook, SignedDuration::ZERO)
        });
        if instance.is_staying() && !may_have_failed {
            self.convict(5, place, "is staying, but its node was cordoned or drained");
        }
        self.judge.knowable.insert(place);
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
            && !self.judge.warnings_astray.contains(&instance.id);
        let was_told_in_time = |task: &&Allocation| task.ordered.is_some_and(|ordered| ordered + secs(30) <= self.now);
        let untold = self.running_on(place).find(|task| !self.is_system(task) && !was_told_in_time(task));
        if let Some(task) = untold.filter(|_| could_act).map(|task| task.name.clone()) {
            self.convict(1, place, format_args!("was reclaimed before {task} had had time to stop"));
        }
    }

    /// Promise 7: a node that is known to be leaving is not opened again.
    pub(crate) fn judge_restore(&mut self, id: &NodeId) {
        let Some(place) = self.known_node(id).map(|node| node.instance) else { return };
        let is_known =
            self.instances[place].chosen.is_some_and(|chosen| chosen.max(self.calm_since()) + NOTICED < self.now);
        if self.judge_touch(place, "its node was opened") && is_known {
            self.convict(7, place, "is leaving, but its node was opened to work");
        }
    }

    pub(crate) fn judge_drain(&mut self, id: &NodeId, scope: Scope, remaining: SignedDuration, sent: Timestamp) {
        let Some(place) = self.judge_cordon(id) else { return };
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
            (Scope::Work, _) => self.judge_order(place, sent),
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
                && peer.chosen.is_some_and(|chosen| chosen <= known_by)
                && node.registered < sent - NOTICED
                && node.cordoned.is_none_or(|cordoned| cordoned > sent)
                && can_be_tied
        };
        if let Some(peer) = self.nomad.nodes.iter().find(is_open_and_leaving).map(|node| node.listed.id.clone()) {
            self.convict(7, place, format_args!("was drained while {peer}, which leaves too, was open to work"));
        }
    }
}
