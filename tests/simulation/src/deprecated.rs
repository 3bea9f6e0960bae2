//! The names that earlier releases exported. An enum is re-exported, since a type alias would not let a caller import
//! its variants.

#![allow(deprecated)]

use muster_reconciler::ports::Ports;

#[deprecated(note = "use `Outage`")]
pub use crate::faults::Outage as Trouble;
use crate::{
    faults::FaultPlan,
    ports::Link,
    world::{BootProfile, World},
};

/// The earlier name of [`FaultPlan`].
#[deprecated(note = "use `FaultPlan`")]
pub type Weather = FaultPlan;

/// The earlier name of [`BootProfile`].
#[deprecated(note = "use `BootProfile`")]
pub type Nature = BootProfile;

impl BootProfile {
    /// The earlier name of [`Self::HEALTHY`].
    #[deprecated(note = "use `HEALTHY`")]
    pub const SOUND: Self = Self::HEALTHY;
}

impl World {
    /// The earlier name of [`Self::add_existing_instance`].
    #[deprecated(note = "use `add_existing_instance`")]
    pub fn add_veteran(&mut self, group: usize, profile: BootProfile) -> usize {
        self.add_existing_instance(group, profile)
    }

    /// The earlier name of [`Self::scale_to_zero`].
    #[deprecated(note = "use `scale_to_zero`")]
    pub fn wind_up(&mut self, group: usize) {
        self.scale_to_zero(group);
    }
}

impl Link {
    /// The earlier form of [`Self::port_set`].
    #[deprecated(note = "use `port_set`")]
    pub fn ports(&self) -> Ports<'_> {
        Ports {
            clock: self,
            metrics: self,
            store: self,
            scaling: self,
            compute: self,
            commands: self,
            stacks: self,
            balancers: self,
            orchestrator: &self.nomad,
            registry: &self.consul,
        }
    }
}
