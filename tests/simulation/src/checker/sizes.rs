//! Promise 14: a group's size changes only if it asks for that, within its limits, and once for each decision.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Service, workload::Desired};

use super::{Excuse, MAX_CALL_DELAY, hooks::TIME_TO_ACT};
use crate::{
    mins,
    time::History,
    world::{Amount, Instance, World},
};

/// How old the demand behind a raise can be. A raise that may have arrived is repeated with the same value.
const MAX_DEMAND_AGE: SignedDuration = mins(7);

/// What the checker remembers of a group that has asked to be sized.
pub(super) struct Sizing {
    /// The last moment at which it did.
    asked: Timestamp,
    /// What its instances count for, other than those that are still on their way.
    arrived: History<usize>,
    /// How many copies in the cluster needed another node.
    demand: History<usize>,
}

impl World {
    /// Runs once a second, and whenever Muster reads the workload.
    pub(super) fn note_sizing(&mut self) {
        let mut demand = None;
        for group in (0..self.groups.len()).filter(|group| self.groups[*group].scales()) {
            let has_arrived = |one: &Instance| {
                one.is_in_service()
                    || one.returned.is_some()
                    || !one.is_healthy()
                    || one.joins.is_some_and(|at| at <= self.now)
            };
            let arrived = self.units(group, |one| one.counts() && (has_arrived(one) || !one.is_staying()));
            let demand = *demand.get_or_insert_with(|| self.demand());
            let new = || Sizing { asked: self.now, arrived: History::new(arrived), demand: History::new(demand) };
            let known = self.checker.sizings.entry(group).or_insert_with(new);
            known.asked = self.now;
            known.arrived.set(arrived, self.now);
            known.demand.set(demand, self.now);
        }
    }

    /// The copies that wait for room, and the services of the nodes that may be leaving.
    fn demand(&self) -> usize {
        let leaving = self.nomad.nodes.iter().filter(|node| node.listed.cordoned || self.may_be_leaving(node.instance));
        let unmoved = leaving
            .flat_map(|node| &node.allocations)
            .filter(|one| self.nomad.jobs[one.job].is_service() && matches!(one.desired, Desired::Run | Desired::Move));
        unmoved.count() + self.nomad.blocked.iter().map(|(job, _)| self.queued(*job)).sum::<usize>()
    }

    /// Whether the group asks to be sized, or did so recently that Muster may not know better.
    pub(super) fn may_be_sized(&self, group: usize, sent: Timestamp) -> bool {
        let hindered = self.last_outage(&[Service::AutoScaling], sent).max(self.checker.last_halt());
        self.checker.sizings.get(&group).is_some_and(|known| known.asked.max(hindered) + TIME_TO_ACT >= sent)
    }

    fn check_size(&mut self, group: usize, broken: Option<&str>, excuses: &[(Excuse, bool)]) {
        let name = self.groups[group].name.clone();
        self.judge(14, broken.map(|what| format!("{name} {what}")), excuses);
    }

    /// `read` is when the sender last asked for the group.
    pub(crate) fn check_raise(&mut self, group: usize, to: usize, read: Timestamp, sent: Timestamp) {
        if !self.checker.is_watching {
            return;
        }
        let (spec, desired) = (&self.groups[group], self.desired(group));
        let broken = if !self.may_be_sized(group, sent) {
            Some("was sized without asking for it")
        } else if !(spec.least..=spec.capacity.max).contains(&to) {
            Some("was sized beyond its limits")
        } else if to > desired && self.has_flapped(group) {
            Some("was lowered and raised again, under a steady load")
        } else {
            let is_too_large =
                to > desired.max(self.units(group, Instance::counts)) && self.exceeds_demand(group, to, sent);
            is_too_large.then_some("was raised for work that had its nodes coming already")
        };
        self.check_size(group, broken, &[]);
        // The call takes no condition, so the last writer wins.
        let is_stale = self.last_outage(&[Service::AutoScaling], sent) >= read;
        let changed = self.capacities[group].changed_by_others;
        let excuses = [
            (Excuse::RecentChange, changed >= read),
            (Excuse::StaleListing, is_stale && changed + MAX_CALL_DELAY >= read),
        ];
        self.check_size(group, (to < desired).then_some("was lowered by a raise"), &excuses);
    }

    /// Whether the size leaves more than a node on its way for each copy that needs one, and for the spare room.
    fn exceeds_demand(&self, group: usize, to: usize, sent: Timestamp) -> bool {
        let (spec, Some(known)) = (&self.groups[group].capacity, self.checker.sizings.get(&group)) else { return true };
        let most = |history: &History<usize>| history.values_from(sent - MAX_DEMAND_AGE).max().unwrap_or_default();
        let largest = spec.types.iter().map(|one| one.size).max().unwrap_or(1);
        let spare = match spec.spare.unwrap_or(Amount::Nodes(0)) {
            Amount::Nodes(nodes) => nodes * largest,
            Amount::Percent(percent) => (to * largest * percent).div_ceil(100) + 1,
        };
        let heaviest = spec.types.iter().map(|one| one.weight).max().unwrap_or(1);
        // With weights, a group may have more than it desires.
        to > most(&known.arrived) + (most(&known.demand) + spare + 1) * heaviest - 1
    }

    /// Whether Muster has removed one of the group's instances since the load became steady, with no work left waiting and
    /// no failed copy due to be replaced.
    fn has_flapped(&self, group: usize) -> bool {
        self.checker.steady_since.is_some_and(|since| {
            self.nomad.unplaced.is_none_or(|unplaced| unplaced > since)
                && self.instances.iter().any(|one| one.group == group && one.removed > Some(since))
                && self.instances.iter().all(|one| one.state.since() <= since || one.removed.is_some())
                && self.instances.iter().all(|one| !one.was_cut_off(since))
                && self
                    .nomad
                    .nodes
                    .iter()
                    .flat_map(|node| &node.allocations)
                    .all(|one| !one.has_failed || one.changed <= since)
        })
    }

    pub(super) fn check_decrement(&mut self, index: usize, sent: Timestamp) {
        let Instance { group, removed, .. } = self.instances[index];
        let broken = if removed.is_some() {
            Some("was lowered twice for one instance")
        } else {
            (!self.may_be_sized(group, sent)).then_some("was sized without asking for it")
        };
        self.check_size(group, broken, &[]);
        if self.instances[index].counts() && self.groups[group].capacity.zones > 1 {
            self.check_zone(index, sent);
        }
    }

    /// Only the fullest zone may shrink. Calls that are sent together may arrive in any order.
    fn check_zone(&mut self, index: usize, sent: Timestamp) {
        let Instance { group, zone, .. } = self.instances[index];
        let is_just_removed = |one: &Instance| one.removed.is_some_and(|at| at + MAX_CALL_DELAY >= sent);
        let own = self.units(group, |one| one.zone == zone && (one.counts() || is_just_removed(one)));
        let staying = |other| self.units(group, |one| one.zone == other && one.counts() && !self.is_being_removed(one));
        let is_unbalancing = (0..self.groups[group].capacity.zones).any(|other| staying(other) > own);

        let fresh_since = self.last_outage(&[Service::AutoScaling], sent).max(self.checker.last_halt());
        let has_changed =
            |one: &Instance| one.group == group && one.removed.is_none() && one.state.since() + TIME_TO_ACT >= sent;
        let excuses = [
            (Excuse::RecentChange, self.instances.iter().any(has_changed)),
            (Excuse::StaleListing, fresh_since + TIME_TO_ACT >= sent),
        ];
        self.check_size(
            group,
            is_unbalancing.then_some("lost an instance in a zone that was not its fullest"),
            &excuses,
        );
    }

    /// Whether the call to remove it may be on its way.
    fn is_being_removed(&self, instance: &Instance) -> bool {
        let record = self.table.records.groups.get(&self.groups[instance.group].name);
        instance.counts()
            && record.and_then(|record| record.removals.get(&instance.id)).is_some_and(|one| one.is_sent())
    }
}
