//! The states of an instance in its group.

use jiff::Timestamp;
use muster_planner::HookKind;

use crate::WarmState;

/// An instance's state in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Passing(Passage, Step),
    InService,
    Warmed(WarmState),
    EnteringStandby,
    Standby,
    LeavingStandby,
    Detaching,
    RootVolumeReplaced,
    Retained,
}

/// A move that hooks can hold up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passage {
    Launch,
    Termination,
    IntoPool,
    OutOfPool,
    BackToPool,
    WarmTermination,
    OldRootVolume,
    NewRootVolume,
}

/// How far a passage has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Begun { at: Timestamp },
    Wait,
    Proceed,
}

impl Stage {
    pub fn begin(passage: Passage) -> Self {
        Self::Passing(passage, Step::Begun { at: Timestamp::now() })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Passing(passage, Step::Begun { .. }) => passage.names()[0],
            Self::Passing(passage, Step::Wait) => passage.names()[1],
            Self::Passing(passage, Step::Proceed) => passage.names()[2],
            Self::InService => "InService",
            Self::Warmed(WarmState::Stopped) => "Warmed:Stopped",
            Self::Warmed(WarmState::Running) => "Warmed:Running",
            Self::EnteringStandby => "EnteringStandby",
            Self::Standby => "Standby",
            Self::LeavingStandby => "Pending",
            Self::Detaching => "Detaching",
            Self::RootVolumeReplaced => "RootVolumeReplaced",
            Self::Retained => "Terminating:Retained",
        }
    }

    /// Whether it is the warm pool that lists the instance, and not the group.
    pub fn is_warm(self) -> bool {
        self.name().starts_with("Warmed:")
    }

    /// Whether the instance counts towards its group's capacity.
    pub fn is_staying(self) -> bool {
        match self {
            Self::Passing(passage, _) => passage.destination() == "AutoScalingGroup",
            Self::InService | Self::LeavingStandby | Self::RootVolumeReplaced => true,
            Self::Warmed(_) | Self::EnteringStandby | Self::Standby | Self::Detaching | Self::Retained => false,
        }
    }
}

impl Passage {
    /// The hooks that it runs.
    pub fn hooks(self) -> HookKind {
        match self {
            Self::Launch | Self::IntoPool | Self::OutOfPool | Self::NewRootVolume => HookKind::Launch,
            Self::Termination | Self::BackToPool | Self::WarmTermination | Self::OldRootVolume => HookKind::Terminate,
        }
    }

    /// Its events' `Origin`.
    pub fn origin(self) -> &'static str {
        match self {
            Self::Launch | Self::IntoPool => "EC2",
            Self::OutOfPool | Self::WarmTermination => "WarmPool",
            Self::Termination | Self::BackToPool | Self::OldRootVolume | Self::NewRootVolume => "AutoScalingGroup",
        }
    }

    /// Its events' `Destination`.
    pub fn destination(self) -> &'static str {
        match self {
            Self::Termination | Self::WarmTermination => "EC2",
            Self::IntoPool | Self::BackToPool => "WarmPool",
            Self::Launch | Self::OutOfPool | Self::OldRootVolume | Self::NewRootVolume => "AutoScalingGroup",
        }
    }

    /// Its events' `Action`.
    pub fn action(self) -> Option<&'static str> {
        matches!(self, Self::OldRootVolume | Self::NewRootVolume).then_some("ReplaceRootVolume")
    }

    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Launch | Self::OutOfPool | Self::NewRootVolume => ["Pending", "Pending:Wait", "Pending:Proceed"],
            Self::Termination => ["Terminating", "Terminating:Wait", "Terminating:Proceed"],
            Self::IntoPool | Self::BackToPool => ["Warmed:Pending", "Warmed:Pending:Wait", "Warmed:Pending:Proceed"],
            Self::WarmTermination => ["Warmed:Terminating", "Warmed:Terminating:Wait", "Warmed:Terminating:Proceed"],
            Self::OldRootVolume => ["ReplacingRootVolume", "ReplacingRootVolume:Wait", "ReplacingRootVolume:Proceed"],
        }
    }
}
