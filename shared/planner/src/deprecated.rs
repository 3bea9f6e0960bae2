//! The names that earlier releases exported. Enums are re-exported, since a type alias would not let a caller import
//! their variants. The compiler does not warn of a deprecated re-export.

use jiff::Timestamp;

use crate::{Agents, DepartureReason, InstanceId, Machine, Member, Nodes, RaftGroup, Role};
#[deprecated(note = "renamed: see the item that this points to")]
pub use crate::{
    DepartureReason as Motive, DisruptionPolicy as Remedy, DisruptionReason as Risk, DryRunAction as Rehearsal,
    HookDestination as Course, RaftGroup as Council, RemainingTasks as Left,
};

/// The earlier name of [`DisruptionRequest`](crate::DisruptionRequest).
#[deprecated(note = "use `DisruptionRequest`")]
pub type Advice = crate::DisruptionRequest;

/// The earlier name of [`DrainProgress`](crate::DrainProgress).
#[deprecated(note = "use `DrainProgress`")]
pub type Evacuation = crate::DrainProgress;

/// The earlier name of [`DoctorReport`](crate::DoctorReport).
#[deprecated(note = "use `DoctorReport`")]
pub type Checkup = crate::DoctorReport;

/// The earlier name of [`Preview`](crate::Preview).
#[deprecated(note = "use `Preview`")]
pub type Prospect<'a> = crate::Preview<'a>;

/// The earlier name of [`preview_instance`](crate::preview_instance).
#[deprecated(note = "use `preview_instance`")]
pub fn prospect<'a>(
    instance: &InstanceId,
    machine: Option<&Machine>,
    nodes: &'a Nodes,
    agents: Option<&'a Agents>,
) -> crate::Preview<'a> {
    crate::preview_instance(instance, machine, nodes, agents)
}

impl Member {
    /// The earlier name of [`Self::departure_reason`].
    #[deprecated(note = "use `departure_reason`")]
    pub fn motive(&self) -> Option<DepartureReason> {
        self.departure_reason()
    }

    /// The earlier name of [`Self::answer_by`].
    #[deprecated(note = "use `answer_by`")]
    pub fn limit(&self) -> Option<Timestamp> {
        self.answer_by()
    }

    /// The earlier name of [`Self::raft_groups`].
    #[deprecated(note = "use `raft_groups`")]
    pub fn councils(&self) -> Vec<RaftGroup> {
        self.raft_groups()
    }
}

impl Role {
    /// The earlier name of [`Self::raft_group`].
    #[deprecated(note = "use `raft_group`")]
    pub fn council(self) -> Option<RaftGroup> {
        self.raft_group()
    }
}
