//! An instance, and the hooks that hold it.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    DisruptionReason, HealthEvent, HookDestination, HookKind, HookSpec, HookToken, Host, InstanceId, LifecycleState,
    MachineState, Notice, Verdict,
};

use super::{MachineType, commands::Script};
use crate::{mins, secs, time::History};

/// How long each step of an instance's boot takes, and how soon EC2 forgets the instance.
#[derive(Debug, Clone, Copy)]
pub struct BootProfile {
    /// How long after its launch EC2 first lists it.
    pub shown_after: SignedDuration,
    /// How long after its termination EC2 still lists it.
    pub forgotten_after: SignedDuration,
    /// How long after its launch its SSM agent comes online.
    pub ssm_after: SignedDuration,
    /// How long a pool's script runs on it.
    pub script_takes: SignedDuration,
    /// Whether the script then fails.
    pub script_fails: bool,
    /// How long its agents take to join, after the script or, in an adopted group, the launch.
    pub joins_after: SignedDuration,
}

impl BootProfile {
    /// Longer than any simulation.
    pub const NEVER: SignedDuration = mins(1_000_000);

    /// An instance that boots quickly, with no failure.
    pub const HEALTHY: Self = Self {
        shown_after: secs(0),
        forgotten_after: mins(60),
        ssm_after: secs(10),
        script_takes: secs(10),
        script_fails: false,
        joins_after: secs(5),
    };

    /// Whether every step succeeds, well within its timeout.
    pub(crate) fn is_healthy(&self) -> bool {
        !self.script_fails && self.ssm_after.max(self.script_takes).max(self.joins_after) <= secs(50)
    }
}

/// An EC2 instance.
#[derive(Debug, Clone)]
pub struct Instance {
    /// The id by which Muster knows it.
    pub id: InstanceId,
    /// Every hook that has held it.
    pub hooks: Vec<HookRun>,
    /// When its group chose it to leave service, whether by termination, standby, the warm pool or a new root volume.
    pub chosen: Option<Timestamp>,
    /// What CloudFormation was last told of its launch.
    pub signal: Option<bool>,
    /// When EC2 will reclaim it, once it has had a Spot warning.
    pub reclaim: Option<Timestamp>,
    /// Whether it has been taken out of its target group.
    pub deregistered: bool,
    /// When its group will choose it for termination, if that is scheduled.
    pub doomed: Option<Timestamp>,
    /// Where its next hooks lead.
    pub(crate) destination: HookDestination,
    /// How long it stays in the warm pool or in standby.
    pub(crate) parked_for: SignedDuration,
    /// When it last returned from the warm pool, standby or a root volume replacement.
    pub(crate) returned: Option<Timestamp>,
    /// How often its root volume has been replaced.
    pub(crate) disk: usize,
    /// When it was last stopped or lost its root volume, and when its agents are back.
    pub(crate) downtime: Option<(Timestamp, Timestamp)>,
    /// When it got a rebalance recommendation.
    pub(crate) rebalanced: Option<Timestamp>,
    /// The maintenance that was scheduled for it.
    pub(crate) retirement: Option<Retirement>,
    /// When an operator first asked for it to be replaced.
    pub(crate) replacement_requested: Option<Timestamp>,
    /// When Muster had it replaced.
    pub(crate) replaced: Option<Timestamp>,
    /// When Muster had it terminated with a decrement.
    pub removed: Option<Timestamp>,
    /// Its type.
    pub machine_type: MachineType,
    /// The number of its zone.
    pub zone: usize,
    /// The number of its image.
    pub(crate) image: usize,
    /// Whether an operator has cordoned its node.
    pub(crate) cordoned_by_operator: bool,
    /// Whether one of its hooks got an answer that was meant for an earlier one.
    pub(crate) got_stale_answer: bool,
    /// Whether every call to cordon its node times out, and does nothing.
    pub refuses_cordon: bool,
    /// The index of its group.
    pub group: usize,
    pub(crate) host: Host,
    pub(crate) profile: BootProfile,
    /// `None` while its group does not list it.
    pub(crate) state: History<Option<LifecycleState>>,
    /// `None` before its launch.
    pub(crate) power: History<Option<MachineState>>,
    /// When its lifecycle state next changes by itself.
    pub(crate) due: Timestamp,
    pub(crate) scripts: Vec<Script>,
    /// When its agents join, once that is settled.
    pub(crate) joins: Option<Timestamp>,
    /// When it was last cut off from the cluster, and until when.
    pub(crate) cut_off: Option<(Timestamp, Timestamp)>,
}

/// Maintenance that AWS has announced.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retirement {
    pub announced: Timestamp,
    pub due: Timestamp,
    pub is_cancelled: bool,
}

impl Retirement {
    pub fn cancellation(self, instance: &InstanceId, at: Timestamp) -> Notice {
        Notice::Cancelled { instance: instance.clone(), at, due: Some(self.due), event: Some(Self::event()) }
    }

    pub fn reason(self) -> DisruptionReason {
        DisruptionReason::Scheduled { due: self.due, event: Some(Self::event()) }
    }

    /// An instance has one retirement at most, though that may be moved.
    fn event() -> HealthEvent {
        HealthEvent::new("retirement")
    }
}

impl Instance {
    /// Whether it has not been terminated.
    pub fn is_alive(&self) -> bool {
        self.power.get() != Some(MachineState::Terminated)
    }

    /// Whether its group says `InService`.
    pub fn is_in_service(&self) -> bool {
        self.state.get() == Some(LifecycleState::InService)
    }

    /// Muster's hook of this kind, once it has begun.
    pub fn hook(&self, kind: HookKind) -> Option<&HookRun> {
        self.hooks.iter().rfind(|hook| hook.spec.kind == kind && hook.spec.name.is_ours())
    }

    /// Whether it counts towards its group's capacity.
    pub(crate) fn is_staying(&self) -> bool {
        self.is_alive() && self.chosen.is_none() && self.reclaim.is_none()
    }

    /// Whether it is in the warm pool or in standby.
    pub fn is_parked(&self) -> bool {
        self.state.get().is_some_and(LifecycleState::is_parked)
    }

    /// Whether nothing was ever wrong with it.
    pub(crate) fn is_healthy(&self) -> bool {
        self.is_healthy_since(Timestamp::MIN)
    }

    /// Whether nothing has been wrong with it since `began`, so that a launch that began then must succeed.
    pub(crate) fn is_healthy_since(&self, began: Timestamp) -> bool {
        self.profile.is_healthy() && !self.was_cut_off(began) && !self.cordoned_by_operator
    }

    /// When it was chosen to leave or got a Spot warning, whichever came first.
    pub(crate) fn known_to_leave(&self) -> Option<Timestamp> {
        self.chosen.into_iter().chain(self.reclaim.map(|reclaim| reclaim - mins(2))).min()
    }

    /// Since when its agents have been unable to reach the cluster, if they are now.
    pub(crate) fn disconnected_since(&self, now: Timestamp) -> Option<Timestamp> {
        let gaps = self.cut_off.into_iter().chain(self.downtime).filter(|(_, until)| now < *until);
        gaps.map(|(since, _)| since).min().or((!self.is_alive()).then(|| self.power.since()))
    }

    /// Whether it has been cut off, or was still recovering from that, at any time since.
    pub(crate) fn was_cut_off(&self, since: Timestamp) -> bool {
        self.cut_off.is_some_and(|(_, until)| since < until + secs(45))
    }

    /// Whether its agents run and reach the cluster.
    pub(crate) fn is_connected(&self, now: Timestamp) -> bool {
        self.joins.is_some_and(|joins| joins <= now) && self.disconnected_since(now).is_none()
    }

    /// What its agents call themselves.
    pub(crate) fn agent_name(&self, anonymous: bool) -> String {
        self.host.name.clone().filter(|_| anonymous).unwrap_or_else(|| self.id.to_string())
    }
}

/// A lifecycle action, pending or past.
#[derive(Debug, Clone)]
pub struct HookRun {
    /// The hook that it is an action of.
    pub spec: HookSpec,
    /// The token that its event carries.
    pub token: HookToken,
    /// Where the instance goes when the action ends.
    pub course: HookDestination,
    /// When the instance began to wait, from which the global timeout counts.
    pub began: Timestamp,
    /// When its heartbeat timeout last started.
    pub refreshed: Timestamp,
    /// When and how it ended.
    pub end: Option<(Timestamp, EndedBy)>,
    /// When someone else will answer it.
    pub(crate) others_answer: Option<Timestamp>,
}

/// What ended a lifecycle action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndedBy {
    /// Muster's answer.
    Muster(Verdict),
    /// Someone else's CONTINUE.
    Other,
    /// A timeout.
    Lapse,
    /// The instance's termination or death.
    Cancellation,
}

impl HookRun {
    /// Whether it still waits.
    pub fn is_pending(&self) -> bool {
        self.end.is_none()
    }

    pub(crate) fn was_abandoned(&self) -> bool {
        matches!(self.end, Some((_, EndedBy::Muster(Verdict::Abandon))))
    }

    pub(crate) fn was_continued(&self) -> bool {
        matches!(self.end, Some((_, EndedBy::Muster(Verdict::Continue))))
    }

    pub(crate) fn global_end(&self) -> Timestamp {
        self.began + self.spec.global_timeout
    }
}
