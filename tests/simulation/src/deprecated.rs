//! The names that earlier releases exported.

#![allow(deprecated)]

use muster_reconciler::ports::Ports;

use crate::ports::Link;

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
