//! Promise 6 for capacity: once the faults stop, a group comes to fit its work, and a roll comes to an end.

use muster_planner::{HookKind, RemovalStage, Wait, workload::Desired};

use crate::{
    secs,
    world::{Allocation, HookRun, Instance, Owner, World},
};

impl World {
    /// The first thing that Muster has yet to do to a group.
    pub(super) fn unfit_group(&self) -> Option<String> {
        let mut own = (0..self.groups.len()).filter(|group| self.groups[*group].owner == Owner::Muster);
        own.find_map(|group| Some(format!("{} {}", self.groups[group].name, self.unfit(group)?)))
    }

    fn unfit(&self, group: usize) -> Option<&'static str> {
        let record = self.table.records.groups.get(&self.groups[group].name);
        let mut removals = record.into_iter().flat_map(|record| record.removals.values());
        if !self.is_sound(group) {
            None
        } else if removals.any(|removal| removal.stage != RemovalStage::Lingering) {
            Some("still has a removal under way")
        } else if self.is_too_small(group) {
            Some("has not grown for the work that waits")
        } else if self.is_too_large(group) {
            Some("keeps an empty node")
        } else {
            self.has_stuck_roll(group).then_some("has a roll that neither goes on nor stops")
        }
    }

    fn members(&self, group: usize) -> impl Iterator<Item = usize> {
        (0..self.instances.len()).filter(move |&one| self.instances[one].group == group && self.instances[one].counts())
    }

    /// Whether the group can launch, and every instance of it has its node. Otherwise Muster may leave it alone.
    fn is_sound(&self, group: usize) -> bool {
        let spec = &self.groups[group];
        let is_sound = |index: usize| {
            let one = &self.instances[index];
            // If someone else lets a pool's instance into service before Muster has seen it, nobody bootstraps it.
            let has_skipped_bootstrap = spec.pool.is_some() && one.is_in_service() && self.node_of(index).is_none();
            !has_skipped_bootstrap
                && one.profile.is_healthy()
                && one.disconnected_since(self.now).is_none()
                && !self.may_be_held(index)
        };
        spec.image.is_healthy() && !spec.capacity.is_sold_out && self.members(group).all(is_sound)
    }

    fn is_too_small(&self, group: usize) -> bool {
        let (spec, capacity) = (&self.groups[group], &self.groups[group].capacity);
        let suits = |job: usize| {
            let options = self.nomad.jobs[job].options;
            options.class.is_none_or(|class| class == capacity.class)
                && capacity.types.iter().all(|one| self.room_of(*one) >= options.size)
        };
        spec.scales()
            && self.may_resize
            && self.desired(group).max(self.units(group, Instance::counts)) < capacity.max
            && self.nomad.blocked.iter().any(|(job, _)| self.queued(*job) > 0 && suits(*job))
            && self.instances.iter().all(|one| !one.hook(HookKind::Launch).is_some_and(HookRun::is_pending))
    }

    /// Whether Muster is free to remove the group's nodes.
    fn may_shrink(&self, group: usize) -> bool {
        let (spec, capacity) = (&self.groups[group], &self.groups[group].capacity);
        self.is_sound(group)
            && self.budget_of(group) > 0
            && capacity.window.as_ref().is_none_or(|window| self.now < window.end)
            && !self.table.records.breakers.get(&spec.name).is_some_and(|breaker| breaker.is_open())
    }

    fn is_too_large(&self, group: usize) -> bool {
        let spec = &self.groups[group];
        let record = self.table.records.groups.get(&spec.name);
        let is_unneeded = |index: usize| {
            let one = &self.instances[index];
            self.running_on(index).all(|task| self.is_system(task))
                && !one.cordoned_by_operator
                && one.rebalanced.is_none()
                && one.retirement.is_none()
                && one.replacement_requested.is_none()
                && self.is_removable(index)
                && record.is_none_or(|record| !record.spared.contains_key(&one.id))
        };
        let is_spare_kept = self.groups.iter().any(|group| group.capacity.spare.is_some());
        let is_free = spec.scales() && self.may_resize && self.may_shrink(group) && !self.any_held();
        is_free && !is_spare_kept && self.members(group).any(is_unneeded)
    }

    /// Whether the group's minimum and the balance of its zones let the instance go.
    fn is_removable(&self, index: usize) -> bool {
        let Instance { group, zone, machine_type, .. } = self.instances[index];
        let spec = &self.groups[group];
        self.units(group, Instance::counts) >= spec.least + machine_type.weight
            && (0..spec.capacity.zones).all(|other| self.zone_units(group, other) <= self.zone_units(group, zone))
    }

    fn has_stuck_roll(&self, group: usize) -> bool {
        let roll = self.table.records.groups.get(&self.groups[group].name).and_then(|record| record.roll.as_ref());
        let is_owed = roll.map_or(self.groups[group].capacity.replaces_drift, |roll| {
            let is_short = |job: usize| self.nomad.jobs[job].is_service() && !self.is_whole(job);
            roll.is_running()
                && match roll.waits {
                    Some(Wait::DoNotDisrupt(_)) => false,
                    Some(Wait::CopyFailing(_)) => !(0..self.nomad.jobs.len()).any(is_short),
                    _ => true,
                }
        });
        is_owed && self.may_shrink(group) && self.members(group).any(|one| self.is_outdated(one))
    }

    /// Whether the node may stay cordoned for a scale-in: its work must end by itself, or its turn has not come.
    pub(super) fn may_linger(&self, index: usize) -> bool {
        let group = self.instances[index].group;
        let is_pinned = |one: &Allocation| {
            let job = &self.nomad.jobs[one.job];
            let stays_put = !self.is_system(one)
                && (!job.is_service() || job.own_count == 1 || self.healthy_copies(one.job) < job.count);
            one.desired == Desired::Run && (stays_put || self.is_protected(one, secs(0)))
        };
        self.groups[group].scales()
            && (self.running_on(index).any(is_pinned) || !self.may_shrink(group) || !self.is_removable(index))
    }
}
