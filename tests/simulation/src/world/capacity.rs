//! A group's desired capacity, and the launches and terminations that keep it. Sizes are in units of weight.

use jiff::Timestamp;
use muster_planner::LifecycleState;

use super::{Instance, World, trace};
use crate::time::{History, LONG_AGO, START};

/// How many instances a group wants.
pub(crate) struct Capacity {
    pub desired: History<usize>,
    /// The highest desired capacity so far.
    pub largest: usize,
    /// When the group last had its desired capacity in service.
    pub last_full: Timestamp,
    /// When someone other than Muster last changed the desired capacity.
    pub changed_by_others: Timestamp,
    /// When its latest try to launch was, if that failed.
    pub failed_launch: Option<Timestamp>,
    /// The number of the image that it launches.
    pub image: usize,
    /// Whether the instances that it can do without stay, until the scenario terminates them.
    keeps_excess: bool,
    /// When each pending replacement will be launched.
    pending_launches: Vec<Timestamp>,
}

impl Capacity {
    pub fn new() -> Self {
        Self {
            desired: History::new(0),
            largest: 0,
            last_full: START,
            changed_by_others: LONG_AGO,
            failed_launch: None,
            image: 0,
            keeps_excess: false,
            pending_launches: Vec::new(),
        }
    }
}

impl Instance {
    /// Whether Auto Scaling counts it towards the desired capacity.
    pub(crate) fn counts(&self) -> bool {
        use LifecycleState::{InService, Wiping, WipingWait};
        self.state.get().is_some_and(|state| state.is_launching() || matches!(state, InService | Wiping | WipingWait))
    }
}

impl World {
    /// A group's desired capacity.
    pub fn desired(&self, group: usize) -> usize {
        self.capacities[group].desired.get()
    }

    /// What those of a group's instances that pass the test count for together.
    pub(crate) fn units(&self, group: usize, counts: impl Fn(&Instance) -> bool) -> usize {
        self.instances.iter().filter(|one| one.group == group && counts(one)).map(|one| one.machine_type.weight).sum()
    }

    pub(crate) fn zone_units(&self, group: usize, zone: usize) -> usize {
        self.units(group, |one| one.zone == zone && one.counts())
    }

    /// `SetDesiredCapacity`. Returns whether the size is within the group's limits.
    pub fn set_desired(&mut self, group: usize, to: usize) -> bool {
        let is_allowed = (self.groups[group].least..=self.groups[group].capacity.max).contains(&to);
        if is_allowed && self.capacities[group].desired.set(to, self.now) {
            trace!(self, "{} desires {to}", self.groups[group].name);
            self.capacities[group].largest = self.capacities[group].largest.max(to);
        }
        is_allowed
    }

    /// Terminates an instance at Muster's call, with a decrement, and returns whether that was possible. What the call
    /// does to an instance that is terminating already is not documented, so this assumes the worst: a further decrement.
    pub(crate) fn remove(&mut self, index: usize) -> bool {
        use LifecycleState::{InService, Terminating, TerminatingWait};
        let Instance { group, machine_type, .. } = self.instances[index];
        let state = self.instances[index].state.get();
        let is_done = matches!(state, Some(InService | Terminating | TerminatingWait))
            && self.desired(group).checked_sub(machine_type.weight).is_some_and(|to| self.set_desired(group, to));
        if is_done {
            self.instances[index].removed = Some(self.now);
            if state == Some(InService) {
                self.begin_termination(index);
            }
        }
        is_done
    }

    /// Raises the desired capacity for an instance that is new or back, and the maximum if that is in the way.
    pub(super) fn scale_out(&mut self, index: usize) {
        let Instance { group, machine_type, .. } = self.instances[index];
        let (to, max) = (self.desired(group) + machine_type.weight, &mut self.groups[group].capacity.max);
        *max = to.max(*max);
        self.resize_by_hand(group, to);
    }

    /// Lowers the desired capacity for an instance that is about to leave, down to the group's minimum.
    pub(super) fn scale_in(&mut self, index: usize) {
        let Instance { group, machine_type, .. } = self.instances[index];
        let (desired, least) = (self.desired(group), self.groups[group].least);
        if self.instances[index].counts() && desired > least {
            self.resize_by_hand(group, desired.saturating_sub(machine_type.weight).max(least));
        }
    }

    /// Moves the group's minimum and maximum, if its desired capacity is outside them.
    pub(crate) fn widen_limits(&mut self, group: usize) {
        let (desired, spec) = (self.desired(group), &mut self.groups[group]);
        (spec.least, spec.capacity.max) = (spec.least.min(desired), spec.capacity.max.max(desired));
    }

    fn resize_by_hand(&mut self, group: usize, to: usize) {
        let capacity = &mut self.capacities[group];
        capacity.desired.set(to, self.now);
        (capacity.largest, capacity.changed_by_others) = (capacity.largest.max(to), self.now);
    }

    /// The instance is about to die or be abandoned. Unless its group replaces such losses, the desired capacity is
    /// lowered.
    pub(super) fn lose(&mut self, index: usize) {
        if !self.group_of(index).replaces_losses {
            self.scale_in(index);
        }
    }

    /// Sets a group's minimum and desired capacity to 0. The caller decides when each of its instances goes.
    pub fn scale_to_zero(&mut self, group: usize) {
        (self.groups[group].least, self.capacities[group].keeps_excess) = (0, true);
        self.resize_by_hand(group, 0);
    }

    /// Brings [`Capacity::last_full`] up to date.
    pub(crate) fn note_if_full(&mut self, group: usize) {
        if self.units(group, Instance::is_in_service) >= self.desired(group) {
            self.capacities[group].last_full = self.now;
        }
    }

    /// Launches the instances that are due, from the group's image, or terminates one that the group can do without.
    pub(super) fn keep_capacity(&mut self, group: usize) {
        self.note_if_full(group);
        let (units, desired) = (self.units(group, Instance::counts), self.desired(group));
        let pending = &mut self.capacities[group].pending_launches;
        pending.resize_with(desired.saturating_sub(units), || self.now + self.rng.secs(0..=60));
        for _ in 0..pending.extract_if(.., |due| *due <= self.now).count() {
            let is_sold_out = self.groups[group].capacity.is_sold_out;
            self.capacities[group].failed_launch = is_sold_out.then_some(self.now);
            if !is_sold_out && self.units(group, Instance::counts) < desired {
                self.start(group, self.groups[group].image);
            }
        }
        let is_excess =
            |one: &Instance| one.group == group && one.counts() && one.machine_type.weight + desired <= units;
        if units > desired
            && !self.capacities[group].keeps_excess
            && let Some(index) = self.instances.iter().position(is_excess)
        {
            self.begin_termination(index);
        }
    }
}
