//! Promise 6: once the faults stop, everything finishes.

use jiff::SignedDuration;
use muster_planner::HookKind;

use super::hooks::A_CHANCE;
use crate::{
    Violation, mins,
    time::START,
    world::{HookRun, Owner, World},
};

/// In calm weather, no hook holds an empty instance for longer than the schedule and the registration grace need.
const DAWDLING: SignedDuration = mins(4);

impl World {
    /// Judges what only the passing of time can show.
    pub(crate) fn judge_time(&mut self) {
        self.note_chances();
        let calm_since = self.weather.last(self.now, |_| true).max(self.judge.last_halt()).max(START);
        for place in 0..self.instances.len() {
            let (instance, group) = (&self.instances[place], self.group_of(place));
            if group.owner != Owner::Muster || instance.state.get().is_none() {
                continue;
            }
            let settled = |joins| calm_since.max(joins).max(instance.host.launched + mins(2)) + A_CHANCE * 2;
            let is_knowable = instance.is_staying() && instance.cut_off.is_none();
            let is_knowable = is_knowable && instance.joins.is_some_and(|joins| self.now >= settled(joins));

            let hook = instance.hook(HookKind::Terminate).filter(|hook| hook.is_pending());
            let dawdles = hook.is_some_and(|hook| {
                let tasks = self.node_of(place).into_iter().flat_map(|node| &node.allocations);
                let empty_since = tasks.map(|task| task.ends.unwrap_or(self.now)).fold(hook.began, Ord::max);
                // A silent node, or one that may be a namesake's, cannot be shown to be empty.
                let can_be_shown = instance.cut_off.is_none() && instance.is_alive() && !self.has_anonymous_nodes();
                can_be_shown && self.now >= empty_since.max(calm_since) + DAWDLING
            });
            if is_knowable {
                self.judge.knowable.insert(place);
            }
            if dawdles {
                self.convict(6, place, "is empty, but is still held");
            }
        }
    }

    fn has_anonymous_nodes(&self) -> bool {
        self.nomad.nodes.iter().any(|node| node.listed.instance.is_none())
    }

    /// The first thing that Muster has yet to finish.
    pub(crate) fn unfinished(&self) -> Option<Violation> {
        (0..self.instances.len()).filter(|&place| self.group_of(place).owner == Owner::Muster).find_map(|place| {
            let what = format!("{} {}", self.instances[place].id, self.unfinished_for(place)?);
            Some(Violation { promise: 6, what })
        })
    }

    fn unfinished_for(&self, place: usize) -> Option<&'static str> {
        let (instance, node) = (&self.instances[place], self.node_of(place).filter(|node| !node.purged));
        let is_listed = self.agent_of(place).is_some_and(|agent| agent.status.get().is_some());
        if instance.hooks.iter().any(HookRun::is_pending) {
            (!self.may_be_held(place)).then_some("is still held by a hook")
        } else if instance.is_alive() && !instance.is_in_service() {
            Some("is neither in service nor gone")
        } else if instance.is_alive() {
            node.is_some_and(|node| node.listed.cordoned).then_some("is in service, but cordoned")
        } else {
            let must_be_forgotten = self.judge.knowable.contains(&place);
            // Nothing is done to an agent before its removal, so nothing shows that an anonymous one was tied.
            let lingers = node.is_some() || is_listed && !self.group_of(place).anonymous;
            (must_be_forgotten && lingers).then_some("is gone, but the cluster still knows it")
        }
    }

    /// Whether a breaker may be keeping the function busy.
    pub(crate) fn any_held(&self) -> bool {
        (0..self.instances.len()).any(|place| self.may_be_held(place))
    }
}
