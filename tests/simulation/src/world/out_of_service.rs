//! Leaving service for a while: the warm pool, standby, and a new root volume.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{HookDestination, HookKind, LifecycleState, MachineState};

use super::{BootProfile, World};

impl World {
    /// Launches an instance into the warm pool, where it stays for `parked_for`. Returns its index.
    pub fn launch_warm(&mut self, group: usize, profile: BootProfile, parked_for: SignedDuration) -> usize {
        let index = self.add_instance(group, profile, SignedDuration::ZERO);
        let instance = &mut self.instances[index];
        (instance.destination, instance.parked_for, instance.chosen) =
            (HookDestination::WarmPool, parked_for, Some(self.now));
        instance.joins = self.groups[group].pool.is_none().then(|| self.now + profile.joins_after);
        self.set_power(index, MachineState::Running);
        self.begin_hooks(index, HookKind::Launch, LifecycleState::WarmingWait);
        index
    }

    /// Returns an instance to the warm pool for `parked_for`.
    pub fn park(&mut self, index: usize, parked_for: SignedDuration) {
        self.instances[index].parked_for = parked_for;
        self.scale_in(index);
        self.begin_leaving(index, HookDestination::WarmPool, LifecycleState::Warming);
    }

    /// Puts an instance into standby for `parked_for`.
    pub fn stand_by(&mut self, index: usize, parked_for: SignedDuration) {
        self.scale_in(index);
        self.begin_leaving(index, HookDestination::Usual, LifecycleState::Standby);
        (self.instances[index].due, self.instances[index].parked_for) = (self.now + parked_for, parked_for);
    }

    /// Gives an instance a blank root volume.
    pub fn replace_root(&mut self, index: usize) {
        self.begin_leaving(index, HookDestination::RootVolume, LifecycleState::Wiping);
    }

    /// Takes the step that is due, now that no hook holds the instance.
    pub(super) fn advance_out_of_service(&mut self, index: usize, state: LifecycleState) {
        use LifecycleState::*;
        let has_lost_volume = self.instances[index].downtime.is_some_and(|(_, until)| until == Timestamp::MAX);
        match state {
            Warming => self.begin_hooks(index, HookKind::Terminate, WarmingWait),
            WarmingWait => {
                let stops = self.group_of(index).stops_warm;
                if stops {
                    self.drain_on_shutdown(index);
                    self.shut_down(index);
                    self.set_power(index, MachineState::Stopped);
                }
                self.instances[index].due = self.now + self.instances[index].parked_for;
                self.set_state(index, Some(if stops { WarmStopped } else { WarmRunning }));
            }
            Wiping if !has_lost_volume => self.begin_hooks(index, HookKind::Terminate, WipingWait),
            WipingWait => {
                self.shut_down(index);
                self.instances[index].due = self.now + self.rng.secs(60..=120);
                self.set_state(index, Some(Wiping));
            }
            Wiping => {
                let is_adopted = self.group_of(index).pool.is_none();
                let instance = &mut self.instances[index];
                instance.joins = is_adopted.then(|| self.now + instance.profile.joins_after);
                (instance.disk, instance.scripts) = (instance.disk + 1, Vec::new());
                self.checker.forget(index);
                self.bring_back(index, HookDestination::RootVolume, Pending);
            }
            // Whether leaving standby runs the launch hooks is not documented.
            Standby if self.rng.chance(0.5) => self.bring_back(index, HookDestination::Usual, InService),
            Standby | WarmRunning | WarmStopped => self.bring_back(index, HookDestination::Usual, Pending),
            _ => {}
        }
    }

    fn shut_down(&mut self, index: usize) {
        self.instances[index].downtime = Some((self.now, Timestamp::MAX));
        self.end_processes(index);
    }

    fn bring_back(&mut self, index: usize, destination: HookDestination, state: LifecycleState) {
        if destination != HookDestination::RootVolume {
            self.scale_out(index);
        }
        let instance = &mut self.instances[index];
        (instance.destination, instance.chosen, instance.returned) = (destination, None, Some(self.now));
        if let Some((_, until)) = instance.downtime.as_mut().filter(|(_, until)| *until == Timestamp::MAX) {
            *until = self.now + instance.profile.joins_after.min(BootProfile::HEALTHY.joins_after);
        }
        instance.due = self.now + self.rng.secs(0..=5);
        self.set_power(index, MachineState::Running);
        self.set_state(index, Some(state));
    }
}
