//! A group's desired capacity, and the launches that keep it.

use jiff::Timestamp;
use muster_planner::LifecycleState;

use super::{Instance, World};
use crate::time::{History, START};

/// How many instances a group wants.
pub(crate) struct Capacity {
    pub desired: History<usize>,
    /// The highest desired capacity so far.
    pub largest: usize,
    /// When the group last had its desired capacity in service.
    pub last_full: Timestamp,
    /// When each pending replacement will be launched.
    pending_launches: Vec<Timestamp>,
}

impl Capacity {
    pub fn new() -> Self {
        Self { desired: History::new(0), largest: 0, last_full: START, pending_launches: Vec::new() }
    }
}

fn counts(instance: &Instance) -> bool {
    use LifecycleState::{InService, Wiping, WipingWait};
    instance.state.get().is_some_and(|state| state.is_launching() || matches!(state, InService | Wiping | WipingWait))
}

impl World {
    /// Raises a group's desired capacity by one.
    pub(super) fn scale_out(&mut self, group: usize) {
        let capacity = &mut self.capacities[group];
        capacity.desired.set(capacity.desired.get() + 1, self.now);
        capacity.largest = capacity.largest.max(capacity.desired.get());
    }

    /// Lowers the desired capacity for an instance that is about to leave, down to the group's minimum.
    pub(super) fn scale_in(&mut self, index: usize) {
        let (instance, least) = (&self.instances[index], self.group_of(index).least);
        let desired = &mut self.capacities[instance.group].desired;
        if counts(instance) && desired.get() > least {
            desired.set(desired.get() - 1, self.now);
        }
    }

    /// The instance is about to die or be abandoned. Unless its group replaces such losses, the desired capacity is
    /// lowered.
    pub(super) fn lose(&mut self, index: usize) {
        if !self.group_of(index).replaces_losses {
            self.scale_in(index);
        }
    }

    /// Sets a group's minimum and desired capacity to 0.
    pub fn scale_to_zero(&mut self, group: usize) {
        self.groups[group].least = 0;
        self.capacities[group].desired.set(0, self.now);
    }

    /// Brings [`Capacity::last_full`] up to date.
    pub(crate) fn note_if_full(&mut self, group: usize) {
        let serving = self.instances.iter().filter(|one| one.group == group && one.is_in_service()).count();
        if serving >= self.capacities[group].desired.get() {
            self.capacities[group].last_full = self.now;
        }
    }

    /// Launches the replacements that are due, from the group's image.
    pub(super) fn keep_capacity(&mut self, group: usize) {
        self.note_if_full(group);
        let listed = self.instances.iter().filter(|one| one.group == group && counts(one)).count();
        let Capacity { desired, pending_launches, .. } = &mut self.capacities[group];
        pending_launches.resize_with(desired.get().saturating_sub(listed), || self.now + self.rng.secs(0..=60));
        for _ in 0..pending_launches.extract_if(.., |due| *due <= self.now).count() {
            self.start(group, self.groups[group].image);
        }
    }
}
