//! An Auto Scaling group, and what its tags ask of Muster.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::{GroupName, HookKind, InstanceId, PoolName, parse_duration};

/// The tag whose value names the cluster that a group belongs to.
pub const CLUSTER_TAG: &str = "muster:cluster";
/// The tag that lists a group's roles, joined with `+`.
pub const ROLE_TAG: &str = "muster:role";
/// The tag that says how long work may take to move off a leaving node.
pub const DRAIN_DEADLINE_TAG: &str = "muster:drain-deadline";
/// The tag that chooses between `manage` and `observe`.
pub const MODE_TAG: &str = "muster:mode";
/// The tag that names a group's pool. A template cannot know its group's name before the group launches.
pub const POOL_TAG: &str = "muster:pool";

const DEFAULT_DRAIN_DEADLINE: SignedDuration = SignedDuration::from_hours(1);

/// An Auto Scaling group of this cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// Its name.
    pub name: GroupName,
    /// What its instances run. Empty if the tag cannot be read.
    pub roles: BTreeSet<Role>,
    /// The pool that its tag names.
    pub pool: Option<PoolName>,
    /// What it is in a CloudFormation stack.
    pub stack: Option<StackResource>,
    /// How far Muster may go.
    pub mode: Mode,
    /// How long work may take to move off a leaving node.
    pub drain_deadline: SignedDuration,
    /// Tags that could not be used, each as a sentence with its fix.
    pub problems: Vec<String>,
    /// Its instances.
    pub instances: BTreeMap<InstanceId, LifecycleState>,
}

impl Group {
    /// Reads a group's tags. A bad deadline falls back to the default, because not draining would lose work.
    /// A bad role or mode leaves no safe guess, so it halts the group.
    pub fn new<'a>(
        name: GroupName,
        tag: impl Fn(&str) -> Option<&'a str>,
        instances: BTreeMap<InstanceId, LifecycleState>,
    ) -> Self {
        let tag = |key| tag(key).map(str::trim).filter(|value| !value.is_empty());
        let roles = tag(ROLE_TAG).map_or(Ok(BTreeSet::from([Role::NomadClient])), parse_roles);
        let mode = tag(MODE_TAG).map_or(Ok(Mode::Manage), parse_mode);
        let drain_deadline = tag(DRAIN_DEADLINE_TAG).map_or(Ok(DEFAULT_DRAIN_DEADLINE), |text| {
            parse_duration(text).map_err(|why| format!("{DRAIN_DEADLINE_TAG}: {why}; using 1h"))
        });
        let problems = [roles.as_ref().err(), mode.as_ref().err(), drain_deadline.as_ref().err()];
        Self {
            name,
            pool: tag(POOL_TAG).map(Into::into),
            stack: tag("aws:cloudformation:stack-id")
                .zip(tag("aws:cloudformation:logical-id"))
                .map(|(stack, logical_id)| StackResource { stack: stack.into(), logical_id: logical_id.into() }),
            problems: problems.into_iter().flatten().cloned().collect(),
            mode: match (mode, &roles) {
                (Ok(Mode::Manage), Err(_)) | (Err(_), _) => Mode::Halted,
                (Ok(mode), _) => mode,
            },
            roles: roles.unwrap_or_default(),
            drain_deadline: drain_deadline.unwrap_or(DEFAULT_DRAIN_DEADLINE),
            instances,
        }
    }
}

/// A resource of a CloudFormation stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StackResource {
    /// The stack's id.
    pub stack: String,
    /// The resource's name in it.
    pub logical_id: String,
}

/// How far Muster may go in a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Gate, drain and clean up.
    Manage,
    /// Record what would be done, and change nothing.
    Observe,
    /// A tag cannot be read: keep the hooks alive until it is mended, and touch no node.
    Halted,
}

fn parse_mode(text: &str) -> Result<Mode, String> {
    match text.to_ascii_lowercase().as_str() {
        "manage" => Ok(Mode::Manage),
        "observe" => Ok(Mode::Observe),
        _ => Err(format!("{MODE_TAG}: {text:?} is not a mode; use manage or observe")),
    }
}

/// What an instance runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A Nomad client, with a Consul agent beside it if the cluster has Consul.
    NomadClient,
    /// A Consul agent alone.
    ConsulClient,
}

impl Role {
    const ALL: [Self; 2] = [Self::NomadClient, Self::ConsulClient];

    /// The role as the tag spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NomadClient => "nomad-client",
            Self::ConsulClient => "consul-client",
        }
    }

    /// Whether the orchestrator has a node for such an instance.
    pub fn takes_work(self) -> bool {
        match self {
            Self::NomadClient => true,
            Self::ConsulClient => false,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

fn parse_roles(text: &str) -> Result<BTreeSet<Role>, String> {
    let parse = |name: &str| {
        Role::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Role::ALL.map(Role::as_str).join(", ");
            format!("{ROLE_TAG}: {name:?} is not a role that this release manages; use {known}, joined with +")
        })
    };
    text.split('+').map(str::trim).map(parse).collect()
}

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
    /// Any other state. New ones keep being added, so this is neither gone nor in service.
    Other,
}

impl LifecycleState {
    /// Whether Auto Scaling has decided to terminate the instance.
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Terminating | Self::TerminatingWait | Self::TerminatingProceed)
    }

    /// The kind of hook that holds the instance, if one does.
    pub fn waits_for(self) -> Option<HookKind> {
        match self {
            Self::PendingWait => Some(HookKind::Launch),
            Self::TerminatingWait => Some(HookKind::Terminate),
            _ => None,
        }
    }

    /// Whether no hook of this kind can still be pending.
    pub fn is_past(self, kind: HookKind) -> bool {
        match kind {
            HookKind::Launch => matches!(self, Self::PendingProceed | Self::InService) || self.is_leaving(),
            HookKind::Terminate => self == Self::TerminatingProceed,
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
            "Terminating" => Self::Terminating,
            "Terminating:Wait" => Self::TerminatingWait,
            "Terminating:Proceed" | "Terminated" => Self::TerminatingProceed,
            _ => Self::Other,
        }
    }
}
