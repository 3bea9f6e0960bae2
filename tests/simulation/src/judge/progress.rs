//! Promise 6: once the faults stop, everything finishes.

use jiff::SignedDuration;
use muster_planner::{HookKind, LifecycleState, RaftGroup};

use super::{Excuse, hooks::A_CHANCE};
use crate::{
    Violation, mins,
    world::{HookRun, Nature, Owner, World},
};

/// In calm weather, no hook holds an empty instance for longer than the schedule and the registration grace need.
const DAWDLING: SignedDuration = mins(4);
/// Drains wait this long for an uncordon of a leaving node, since its sender may have lost the lease.
const UNCORDON_AWAITED: SignedDuration = mins(6);

impl World {
    /// Judges what only the passing of time can show.
    pub(crate) fn judge_time(&mut self) {
        self.note_suspensions();
        self.note_chances();
        for place in 0..self.instances.len() {
            self.note_return(place);
            let instance = &self.instances[place];
            if self.group_of(place).owner != Owner::Muster || instance.state.get().is_none() {
                continue;
            }
            let calm_since = self.calm_since(place);
            let heard = instance.cut_off.map_or(calm_since, |(_, until)| until.max(calm_since));
            let settled = |joins| heard.max(joins).max(instance.host.launched + mins(2)) + A_CHANCE * 3;
            if instance.is_staying()
                && self.group_of(place).says_it_takes_work() == self.group_of(place).takes_work
                && instance.returned.is_none()
                && instance.joins.is_some_and(|at| self.now >= settled(at))
            {
                self.judge.knowable.insert(place);
                self.judge.long_served.entry(place).or_insert(self.now);
            }
            if let Some(what) = self.overstay(place) {
                self.convict(6, place, what);
            }
        }
    }

    /// How a terminate hook has held an instance for too long, if it has.
    fn overstay(&self, place: usize) -> Option<&'static str> {
        let instance = &self.instances[place];
        let since =
            instance.hook(HookKind::Terminate).filter(|hook| hook.is_pending())?.began.max(self.calm_since(place));
        let openings = self.judge.last_opening.iter().filter(|(other, _)| self.may_be_leaving(**other));
        let since = openings.map(|(_, sent)| *sent + UNCORDON_AWAITED).fold(since, Ord::max);
        let since = since.max(self.judge.extended.get(&place).copied().unwrap_or(since));
        // These wait for others. That they do finish is judged at the end.
        let group = self.group_of(place);
        let is_paced = group.max_drains.or(group.max_drains_percent).is_some();
        if !group.councils.is_empty() || is_paced || instance.replaced.is_some() || instance.meddled {
            return None;
        }
        let tasks = self.node_of(place).into_iter().flat_map(|node| &node.allocations);
        let empty_since = tasks.map(|task| task.ends.unwrap_or(self.now)).fold(since, Ord::max);
        let has_namesake = || {
            self.nomad.nodes.iter().any(|node| {
                node.listed.instance.is_none()
                    && node.listed.interface_address == instance.host.address
                    && node.instance != place
            })
        };
        // If both hooks of a new root volume lapsed unseen, its old node is one more that has fallen silent.
        let was_wiped_unseen = instance.disk > 0 && self.node_of(place).is_none();
        // A silent node cannot be shown to be empty, nor can an instance that may be a namesake's host.
        if self.now >= empty_since + DAWDLING
            && instance.is_alive()
            && !instance.was_cut_off(since)
            && !has_namesake()
            && !was_wiped_unseen
        {
            return Some("is empty, but is still held");
        }
        // An instance that EC2 has forgotten is first waited for, and so is a node that falls silent.
        let unknown_for = if instance.is_alive() && !instance.was_cut_off(since) { mins(0) } else { mins(10) };
        let longest = unknown_for + self.group_of(place).drain_deadline + self.settings.stop_grace * 2 + DAWDLING;
        (self.now >= since + longest).then_some("is held long past its deadline")
    }

    /// The first thing that Muster has yet to finish.
    pub(crate) fn unfinished(&self) -> Option<Violation> {
        (0..self.instances.len()).filter(|&place| self.group_of(place).owner == Owner::Muster).find_map(|place| {
            let what = format!("{} {}", self.instances[place].id, self.unfinished_for(place)?);
            Some(Violation { promise: 6, what })
        })
    }

    /// Counts the instances that [`Self::unfinished`] has found nothing wrong with, at the end of a story.
    pub(crate) fn count_finished(&mut self) {
        for place in 0..self.instances.len() {
            if self.group_of(place).owner == Owner::Muster {
                let is_gone = !self.instances[place].is_alive();
                let lingers = self.node_of(place).is_some_and(|node| !node.purged)
                    || self.agent_of(place).is_some_and(|agent| agent.status.get().is_some());
                let is_known = self.judge.long_served.contains_key(&place)
                    || (self.judge.knowable.contains(&place) && !self.group_of(place).anonymous);
                let excuse = if self.group_of(place).anonymous { Excuse::NameOnly } else { Excuse::NewNode };
                self.judge.coverage.count(6, (is_gone && !is_known).then_some(excuse), is_gone && lingers);
            }
        }
    }

    fn unfinished_for(&self, place: usize) -> Option<&'static str> {
        let (instance, node) = (&self.instances[place], self.node_of(place).filter(|node| !node.purged));
        let is_listed = self.agent_of(place).is_some_and(|agent| agent.status.get().is_some());
        if instance.hooks.iter().any(HookRun::is_pending) {
            (!self.may_be_held(place) && !self.awaits_held_replacement(place)).then_some("is still held by a hook")
        } else if instance.is_parked() && instance.rests_for == Nature::NEVER && instance.reclaim.is_none() {
            let is_open = node.is_some_and(|node| !node.listed.cordoned) && instance.is_heard(self.now);
            let has_work = self.running_on(place).any(|task| task.ordered.is_none());
            (is_open || has_work).then_some("is parked, but takes work")
        } else if self.may_be_held(place) || self.is_retained_client(place) {
            None
        } else if instance.is_alive()
            && (!instance.is_in_service() || instance.reclaim.is_some() || instance.doomed.is_some())
        {
            Some("is neither in service nor gone")
        } else if instance.is_alive() {
            let is_closed = node.is_some_and(|node| node.listed.cordoned) && !instance.meddled;
            (is_closed || self.is_in_maintenance(place)).then_some("is in service, but cordoned or in maintenance")
        } else if self.keeps_a_seat(place) {
            Some("is gone, but still in a peer set")
        } else {
            let (by_id, by_name) = (self.judge.knowable.contains(&place), self.judge.long_served.contains_key(&place));
            let agent_is_known = if self.group_of(place).anonymous { by_name } else { by_id };
            let lingers = node.is_some() && by_id || is_listed && agent_is_known;
            lingers.then_some("is gone, but the cluster still knows it")
        }
    }

    /// Muster leaves a retained instance to its operator, unless a tag or a seat shows that it is a server.
    fn is_retained_client(&self, place: usize) -> bool {
        self.instances[place].state.get() == Some(LifecycleState::Retained)
            && self.group_of(place).has_mistyped_role_key
            && self.rafts.iter().flat_map(|raft| &raft.seats).all(|seat| seat.instance != place)
    }

    /// A server that had served for long enough to be known is removed, as long as there is a leader to do it.
    fn keeps_a_seat(&self, place: usize) -> bool {
        let is_listed =
            |council: &RaftGroup| self.list_peers(*council).is_some() && self.voters(*council).contains(&place);
        let is_known = !self.group_of(place).anonymous && self.judge.knowable.contains(&place);
        (is_known || self.judge.long_served.contains_key(&place)) && self.group_of(place).councils.iter().any(is_listed)
    }

    /// Whether a breaker or the quorum may be keeping the function busy.
    pub(crate) fn any_held(&self) -> bool {
        (0..self.instances.len()).any(|place| self.may_be_held(place))
    }
}
