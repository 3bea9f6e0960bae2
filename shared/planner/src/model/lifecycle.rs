//! Where Auto Scaling says that an instance is.

use crate::{HookDestination, HookKind};

/// Where Auto Scaling says that an instance is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LifecycleState {
    /// Launching, before any hook.
    Pending,
    /// Held by a launch hook, ours or another's.
    PendingWait,
    /// Past its launch hooks.
    PendingProceed,
    /// In service.
    InService,
    /// Chosen to leave, before any hook. Load balancers let go of it meanwhile.
    Terminating,
    /// Held by a terminate hook, ours or another's.
    TerminatingWait,
    /// Past its terminate hooks.
    TerminatingProceed,
    /// Kept after an abandoned terminate hook, until it is terminated again.
    Retained,
    /// On its way into the warm pool, before or after its hooks.
    Warming,
    /// Held on its way there: by a launch hook if it is new, and by a terminate hook if it has served.
    WarmingWait,
    /// Running in the warm pool.
    WarmRunning,
    /// Stopped or hibernated there.
    WarmStopped,
    /// In standby, or entering it.
    Standby,
    /// Having its root volume replaced, before or after its hooks.
    Wiping,
    /// Held by a terminate hook before that.
    WipingWait,
    /// Any other state. New ones keep being added, so this is neither gone nor in service.
    Other,
}

impl LifecycleState {
    /// Whether Auto Scaling has decided to terminate the instance.
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Terminating | Self::TerminatingWait | Self::TerminatingProceed | Self::Retained)
    }

    /// Whether it is on its way into service.
    pub fn is_launching(self) -> bool {
        matches!(self, Self::Pending | Self::PendingWait | Self::PendingProceed)
    }

    /// Whether it counts towards its group's desired capacity.
    pub fn is_counted(self) -> bool {
        self.is_launching() || matches!(self, Self::InService | Self::Wiping | Self::WipingWait)
    }

    /// Whether it is in the warm pool, or on its way there.
    pub fn is_warm(self) -> bool {
        matches!(self, Self::Warming | Self::WarmingWait | Self::WarmRunning | Self::WarmStopped)
    }

    /// Whether it is out of service for a while: in standby, in the warm pool, or getting a new root volume.
    pub fn is_away(self) -> bool {
        self.is_warm() || matches!(self, Self::Standby | Self::Wiping | Self::WipingWait)
    }

    /// Whether it has arrived in the warm pool or in standby.
    pub fn is_parked(self) -> bool {
        matches!(self, Self::WarmRunning | Self::WarmStopped | Self::Standby)
    }

    /// The kind of hook that holds the instance, if one does and the state tells which.
    pub fn waits_for(self) -> Option<HookKind> {
        match self {
            Self::PendingWait => Some(HookKind::Launch),
            Self::TerminatingWait | Self::WipingWait => Some(HookKind::Terminate),
            _ => None,
        }
    }

    /// Whether a hook of this kind may be holding it.
    pub fn may_wait_for(self, kind: HookKind) -> bool {
        self == Self::WarmingWait || self.waits_for() == Some(kind)
    }

    /// Whether any hook is holding it.
    pub fn is_waiting(self) -> bool {
        self == Self::WarmingWait || self.waits_for().is_some()
    }

    /// Where it goes once the hook that holds it has been answered.
    pub fn course(self) -> HookDestination {
        match self {
            Self::WarmingWait => HookDestination::WarmPool,
            Self::WipingWait => HookDestination::RootVolume,
            _ => HookDestination::Usual,
        }
    }

    /// Whether no hook of this kind can still be pending.
    pub fn is_past(self, kind: HookKind) -> bool {
        match kind {
            HookKind::Launch => matches!(self, Self::PendingProceed | Self::InService) || self.is_leaving(),
            HookKind::Terminate => matches!(self, Self::TerminatingProceed | Self::Retained),
        }
    }
}

impl From<&str> for LifecycleState {
    fn from(state: &str) -> Self {
        match state {
            "Pending" => Self::Pending,
            "Pending:Wait" => Self::PendingWait,
            "Pending:Proceed" => Self::PendingProceed,
            "InService" => Self::InService,
            "Terminating" | "Warmed:Terminating" => Self::Terminating,
            "Terminating:Wait" | "Warmed:Terminating:Wait" => Self::TerminatingWait,
            "Terminating:Proceed" | "Terminated" | "Warmed:Terminating:Proceed" | "Warmed:Terminated" => {
                Self::TerminatingProceed
            }
            "Terminating:Retained" | "Warmed:Terminating:Retained" | "Warmed:Pending:Retained" => Self::Retained,
            "Warmed:Pending" | "Warmed:Pending:Proceed" => Self::Warming,
            "Warmed:Pending:Wait" => Self::WarmingWait,
            "Warmed:Running" => Self::WarmRunning,
            "Warmed:Stopped" | "Warmed:Hibernated" => Self::WarmStopped,
            "EnteringStandby" | "Standby" => Self::Standby,
            "ReplacingRootVolume" | "ReplacingRootVolume:Proceed" | "RootVolumeReplaced" => Self::Wiping,
            "ReplacingRootVolume:Wait" => Self::WipingWait,
            _ => Self::Other,
        }
    }
}
