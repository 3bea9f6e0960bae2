//! What the table holds besides members, and the changes that a plan makes to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, DisruptionReason, Fingerprint, GroupName, HealthEvent, HookDestination, HookKind, InstanceId, Member, Pool,
    PoolName, timing::SPOT_NOTICE,
};

/// What only an event knows, kept until a plan has taken it in.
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
    /// An instance is at risk.
    Advised {
        /// The instance.
        instance: InstanceId,
        /// When that was announced.
        at: Timestamp,
        /// Of what.
        #[serde(flatten)]
        risk: DisruptionReason,
    },
    /// An instance's scheduled maintenance is off, or is over.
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
        /// When.
        at: Timestamp,
        /// Its new deadline.
        until: Timestamp,
    },
    /// An instance is said to have been terminated. Only a read of EC2 makes it so.
    Ended {
        /// The instance.
        instance: InstanceId,
        /// When.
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
            | Self::Ended { at, .. } => *at,
        }
    }

    /// When EC2 takes the instance back, if this is a Spot warning.
    pub fn reclaim(&self) -> Option<Timestamp> {
        let Self::Interrupted { at, hibernates, .. } = self else { return None };
        Some(if *hibernates { *at } else { *at + SPOT_NOTICE })
    }

    /// The same for every copy of one event, so that a repeat replaces its twin.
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
            Self::Ended { instance, .. } => format!("{instance}#ended"),
        }
    }
}

/// Stops a bad image, token or recipe from working its way through a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breaker {
    /// The group.
    pub group: GroupName,
    /// Launches abandoned since the last one that succeeded.
    pub abandoned: u32,
    /// The instances that [`Self::abandoned`] counts, so that a commit that stops half way cannot count one twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<InstanceId>,
    /// The recipe of the last live update that failed.
    #[serde(default)]
    pub failed_recipe: Option<Fingerprint>,
    /// When work last found no room while a rollout's old nodes were closed to it.
    #[serde(default)]
    pub starved: Option<Timestamp>,
}

impl Breaker {
    /// How many abandoned launches in a row open it.
    pub const OPENS_AT: u32 = 3;

    /// Whether failed launches are held instead of abandoned.
    pub fn is_open(&self) -> bool {
        self.abandoned >= Self::OPENS_AT
    }
}

/// Each pool's settings, or why they cannot be read. Unreadable settings do not make a group adopted.
pub type Pools = BTreeMap<PoolName, Result<Pool, String>>;

/// What the table says of the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    /// Every instance on record.
    pub members: BTreeMap<InstanceId, Member>,
    /// The groups that have abandoned a launch.
    pub breakers: BTreeMap<GroupName, Breaker>,
    /// Since when an operator has paused Muster.
    pub paused: Option<Timestamp>,
    /// Instances whose record is damaged or comes from a newer release, with the reason. They are left alone.
    pub unreadable: BTreeMap<InstanceId, String>,
    /// Groups whose breaker is damaged or comes from a newer release, with the reason. Each counts as open, and is
    /// never written.
    pub unreadable_breakers: BTreeMap<GroupName, String>,
}

/// One write to the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Store a member.
    Member(Box<Member>),
    /// Store a breaker.
    Breaker(Breaker),
    /// Delete a notice.
    Consume(Notice),
}
