//! Lifecycle hooks: as a group defines them, and as they hold one instance.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{GroupName, HookName, HookToken, InstanceId, timing::MAX_HOOK_MARGIN};

/// The transition that a hook holds up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookKind {
    /// Entering service.
    Launch,
    /// Leaving it.
    Terminate,
}

impl HookKind {
    /// Reads a `LifecycleTransition`.
    pub fn from_transition(transition: &str) -> Option<Self> {
        [Self::Launch, Self::Terminate].into_iter().find(|kind| kind.transition() == transition)
    }

    /// Its `LifecycleTransition`.
    pub fn transition(self) -> &'static str {
        match self {
            Self::Launch => "autoscaling:EC2_INSTANCE_LAUNCHING",
            Self::Terminate => "autoscaling:EC2_INSTANCE_TERMINATING",
        }
    }
}

/// Where an instance goes once its hook has been answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookDestination {
    /// Into service after a launch hook, and to its termination after a terminate hook.
    #[default]
    Usual,
    /// Into the warm pool.
    WarmPool,
    /// To or from a blank root volume.
    RootVolume,
}

/// A hook as its group defines it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HookSpec {
    /// Its name.
    pub name: HookName,
    /// The transition that it holds up.
    pub kind: HookKind,
    /// How long it waits without a heartbeat.
    pub heartbeat_timeout: SignedDuration,
    /// How long it waits at most, heartbeats or not.
    pub global_timeout: SignedDuration,
}

impl HookSpec {
    /// How long it may be left unanswered. That is its global timeout, less a safety margin of a tenth.
    pub fn usable_time(&self) -> SignedDuration {
        self.global_timeout - (self.global_timeout / 10).min(MAX_HOOK_MARGIN)
    }
}

/// An answer to a hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Go on.
    Continue,
    /// Terminate and replace the instance. Never the answer to a terminate hook, since it would cut others' hooks
    /// short.
    Abandon,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Continue => "CONTINUE",
            Self::Abandon => "ABANDON",
        })
    }
}

/// Identifies one pending lifecycle action to Auto Scaling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Action {
    /// The instance that waits.
    pub instance: InstanceId,
    /// Its group.
    pub group: GroupName,
    /// The hook that holds it.
    pub hook: HookName,
    /// Only the event has the token. Without it, the action is addressed by instance id.
    pub token: Option<HookToken>,
}

/// One of our hooks, as it holds or held a member.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    /// Its name.
    pub name: HookName,
    /// The transition that it holds up.
    pub kind: HookKind,
    /// Where the instance goes next.
    #[serde(default)]
    pub course: HookDestination,
    /// The token, if the event came.
    pub token: Option<HookToken>,
    /// When the wait began, or was first seen.
    pub since: Timestamp,
    /// When it is answered whatever the member still waits for, a little ahead of its global timeout.
    pub limit: Option<Timestamp>,
    /// How it ended; `None` while it is open.
    pub end: Option<HookEnd>,
}

impl Hook {
    /// Whether it still waits for our answer.
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// Whether it holds, or held, a new instance on its way into the warm pool.
    pub fn is_warm_launch(&self) -> bool {
        (self.kind, self.course) == (HookKind::Launch, HookDestination::WarmPool)
    }
}

/// The end of a hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookEnd {
    /// When Muster learnt of it.
    pub at: Timestamp,
    /// Our answer, or `None` if the hook was found to be over already.
    pub verdict: Option<Verdict>,
}
