//! Events, as the table stores them until a plan has applied them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, DisruptionReason, HealthEvent, HookDestination, HookKind, InstanceId, OperatorCommand, timing::SPOT_NOTICE,
};

/// What only an event knows, stored until a plan has applied it to the records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "notice", rename_all = "snake_case")]
pub enum Notice {
    /// A hook has begun to wait.
    Hook {
        /// The pending action, with its token.
        action: Action,
        /// The transition that it holds up.
        kind: HookKind,
        /// Where it leads.
        #[serde(default)]
        course: HookDestination,
        /// When it began.
        at: Timestamp,
    },
    /// EC2 is about to take a Spot instance back.
    Interrupted {
        /// The instance.
        instance: InstanceId,
        /// When the warning was given.
        at: Timestamp,
        /// Whether it hibernates, which starts at once.
        hibernates: bool,
    },
    /// There is a reason to replace or cordon an instance.
    Advised {
        /// The instance.
        instance: InstanceId,
        /// When that was announced.
        at: Timestamp,
        /// The reason.
        #[serde(flatten)]
        risk: DisruptionReason,
    },
    /// An instance's scheduled maintenance is cancelled, or is over.
    Cancelled {
        /// The instance.
        instance: InstanceId,
        /// When that was announced.
        at: Timestamp,
        /// When the maintenance was to begin, if the event says.
        due: Option<Timestamp>,
        /// Which maintenance it was, if the event says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        event: Option<HealthEvent>,
    },
    /// An operator has given an instance more time.
    Extended {
        /// The instance.
        instance: InstanceId,
        /// When that happened.
        at: Timestamp,
        /// Its new deadline.
        until: Timestamp,
    },
    /// An operator has given a command about an instance. This only says who: the command itself acts by other means.
    Requested {
        /// The instance.
        instance: InstanceId,
        /// When that happened.
        at: Timestamp,
        /// The command.
        command: OperatorCommand,
        /// Who gave it.
        by: String,
    },
    /// An event says that an instance has been terminated. Muster believes that only once EC2 confirms it.
    Ended {
        /// The instance.
        instance: InstanceId,
        /// When that happened.
        at: Timestamp,
    },
}

impl Notice {
    /// The instance that it is about.
    pub fn instance(&self) -> &InstanceId {
        match self {
            Self::Hook { action, .. } => &action.instance,
            Self::Interrupted { instance, .. }
            | Self::Advised { instance, .. }
            | Self::Cancelled { instance, .. }
            | Self::Extended { instance, .. }
            | Self::Requested { instance, .. }
            | Self::Ended { instance, .. } => instance,
        }
    }

    /// When it happened.
    pub fn at(&self) -> Timestamp {
        match self {
            Self::Hook { at, .. }
            | Self::Interrupted { at, .. }
            | Self::Advised { at, .. }
            | Self::Cancelled { at, .. }
            | Self::Extended { at, .. }
            | Self::Requested { at, .. }
            | Self::Ended { at, .. } => *at,
        }
    }

    /// When EC2 takes the instance back, if this is a Spot warning.
    pub fn reclaim(&self) -> Option<Timestamp> {
        let Self::Interrupted { at, hibernates, .. } = self else { return None };
        Some(if *hibernates { *at } else { *at + SPOT_NOTICE })
    }

    /// The key under which it is stored. Every copy of one event has the same, so a repeat overwrites the first.
    pub fn key(&self) -> String {
        match self {
            Self::Hook { action: Action { instance, hook, token, .. }, .. } => {
                format!("{instance}#{hook}#{}", token.as_ref().map_or("", |token| token.as_str()))
            }
            Self::Interrupted { instance, .. } => format!("{instance}#interrupted"),
            Self::Advised { instance, risk: DisruptionReason::Rebalance, .. } => format!("{instance}#rebalance"),
            Self::Advised { instance, risk: DisruptionReason::Scheduled { due, .. }, .. } => {
                format!("{instance}#scheduled#{due}")
            }
            Self::Advised { instance, risk: DisruptionReason::Operator, .. } => format!("{instance}#replace"),
            Self::Advised { instance, risk: DisruptionReason::Unknown, .. } => format!("{instance}#unknown"),
            Self::Cancelled { instance, at, due, .. } => format!("{instance}#cancelled#{}", due.unwrap_or(*at)),
            Self::Extended { instance, until, .. } => format!("{instance}#extended#{until}"),
            Self::Requested { instance, command, .. } => format!("{instance}#requested#{command}"),
            Self::Ended { instance, .. } => format!("{instance}#ended"),
        }
    }
}
