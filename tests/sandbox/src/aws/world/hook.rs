//! One hook's hold on one instance.

use jiff::Timestamp;
use muster_planner::{HookKind, Verdict};
use uuid::Uuid;

use crate::{HookSpec, Task};

/// A lifecycle action, pending or past.
#[derive(Debug, Clone)]
pub struct HookRun {
    /// The hook's name.
    pub name: String,
    /// The transition that it holds up.
    pub kind: HookKind,
    /// Its token.
    pub token: String,
    /// When it began to wait.
    pub began: Timestamp,
    /// When each heartbeat came.
    pub heartbeats: Vec<Timestamp>,
    /// How it ended, if it has.
    pub end: Option<HookEnd>,
    pub(in crate::aws) spec: HookSpec,
}

/// The end of a lifecycle action.
#[derive(Debug, Clone)]
pub struct HookEnd {
    /// When.
    pub at: Timestamp,
    /// What brought it about.
    pub by: EndedBy,
    /// The answer, or the default that stood in for one.
    pub verdict: Verdict,
    /// The tasks that had a live process on the instance at that moment.
    pub tasks: Vec<Task>,
}

/// What ended a lifecycle action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndedBy {
    /// An answer that carried its token.
    Token,
    /// An answer that named only the instance.
    InstanceId,
    /// Its heartbeat timeout.
    HeartbeatTimeout,
    /// Its global timeout.
    GlobalTimeout,
    /// Another hook's ABANDON, its own deletion, or the instance's termination or death.
    Cancellation,
}

impl HookEnd {
    /// The verdict, if someone gave it rather than letting the hook lapse.
    pub fn answer(&self) -> Option<Verdict> {
        matches!(self.by, EndedBy::Token | EndedBy::InstanceId).then_some(self.verdict)
    }
}

impl HookRun {
    pub(super) fn begin(spec: &HookSpec, now: Timestamp) -> Self {
        let (name, token) = (spec.name.clone(), Uuid::new_v4().to_string());
        Self { name, kind: spec.kind, token, began: now, heartbeats: Vec::new(), end: None, spec: spec.clone() }
    }

    /// Whether it still waits.
    pub fn is_pending(&self) -> bool {
        self.end.is_none()
    }

    pub(in crate::aws) fn finish(&mut self, by: EndedBy, verdict: Verdict, tasks: Vec<Task>) {
        self.end = Some(HookEnd { at: Timestamp::now(), by, verdict, tasks });
    }

    pub(super) fn expiry(&self, now: Timestamp) -> Option<EndedBy> {
        let last_sign = *self.heartbeats.last().unwrap_or(&self.began);
        if now >= self.began + self.spec.limit() {
            Some(EndedBy::GlobalTimeout)
        } else {
            (now >= last_sign + self.spec.heartbeat_timeout).then_some(EndedBy::HeartbeatTimeout)
        }
    }
}
