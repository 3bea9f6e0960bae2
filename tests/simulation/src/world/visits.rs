//! Leaving service for a while: the warm pool, standby, and a new root volume.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{HookDestination, HookKind, LifecycleState, MachineState};

use super::{Nature, World};

impl World {
    /// Launches an instance into the warm pool, where it rests for so long. Returns its place.
    pub fn launch_warm(&mut self, group: usize, nature: Nature, rests_for: SignedDuration) -> usize {
        let place = self.add_instance(group, nature, SignedDuration::ZERO);
        let instance = &mut self.instances[place];
        (instance.course, instance.rests_for, instance.chosen) = (HookDestination::WarmPool, rests_for, Some(self.now));
        instance.joins = self.groups[group].pool.is_none().then(|| self.now + nature.joins_after);
        self.set_power(place, MachineState::Running);
        self.begin_hooks(place, HookKind::Launch, LifecycleState::WarmingWait);
        place
    }

    /// Returns an instance to the warm pool for so long.
    pub fn park(&mut self, place: usize, rests_for: SignedDuration) {
        self.instances[place].rests_for = rests_for;
        self.scale_in(place);
        self.withdraw(place, HookDestination::WarmPool, LifecycleState::Warming);
    }

    /// Puts an instance into standby for so long.
    pub fn stand_by(&mut self, place: usize, rests_for: SignedDuration) {
        self.scale_in(place);
        self.withdraw(place, HookDestination::Usual, LifecycleState::Standby);
        (self.instances[place].due, self.instances[place].rests_for) = (self.now + rests_for, rests_for);
    }

    /// Gives an instance a blank root volume.
    pub fn replace_root(&mut self, place: usize) {
        self.withdraw(place, HookDestination::RootVolume, LifecycleState::Wiping);
    }

    /// Takes the step that is due, now that no hook holds the instance.
    pub(super) fn advance_visit(&mut self, place: usize, state: LifecycleState) {
        use LifecycleState::*;
        let is_wiped = self.instances[place].asleep.is_some_and(|(_, until)| until == Timestamp::MAX);
        match state {
            Warming => self.begin_hooks(place, HookKind::Terminate, WarmingWait),
            WarmingWait => {
                let stops = self.group_of(place).stops_warm;
                if stops {
                    self.drain_on_shutdown(place);
                    self.fall_asleep(place);
                    self.set_power(place, MachineState::Stopped);
                }
                self.instances[place].due = self.now + self.instances[place].rests_for;
                self.set_state(place, Some(if stops { WarmStopped } else { WarmRunning }));
            }
            Wiping if !is_wiped => self.begin_hooks(place, HookKind::Terminate, WipingWait),
            WipingWait => {
                self.fall_asleep(place);
                self.instances[place].due = self.now + self.dice.secs(60..=120);
                self.set_state(place, Some(Wiping));
            }
            Wiping => {
                let is_adopted = self.group_of(place).pool.is_none();
                let instance = &mut self.instances[place];
                instance.joins = is_adopted.then(|| self.now + instance.nature.joins_after);
                (instance.disk, instance.scripts) = (instance.disk + 1, Vec::new());
                self.judge.forget(place);
                self.bring_back(place, HookDestination::RootVolume, Pending);
            }
            // Whether leaving standby runs the launch hooks is not documented.
            Standby if self.dice.chance(0.5) => self.bring_back(place, HookDestination::Usual, InService),
            Standby | WarmRunning | WarmStopped => self.bring_back(place, HookDestination::Usual, Pending),
            _ => {}
        }
    }

    fn fall_asleep(&mut self, place: usize) {
        self.instances[place].asleep = Some((self.now, Timestamp::MAX));
        self.end_processes(place);
    }

    fn bring_back(&mut self, place: usize, course: HookDestination, state: LifecycleState) {
        if course != HookDestination::RootVolume {
            self.scale_out(self.instances[place].group);
        }
        let instance = &mut self.instances[place];
        (instance.course, instance.chosen, instance.returned) = (course, None, Some(self.now));
        if let Some((_, until)) = instance.asleep.as_mut().filter(|(_, until)| *until == Timestamp::MAX) {
            *until = self.now + instance.nature.joins_after.min(Nature::SOUND.joins_after);
        }
        instance.due = self.now + self.dice.secs(0..=5);
        self.set_power(place, MachineState::Running);
        self.set_state(place, Some(state));
    }
}
