//! One instance, as EC2, Auto Scaling and Systems Manager each see it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use muster_planner::{HookKind, InstanceId, Verdict};

use super::{EndedBy, HookRun};
use crate::{Events, GroupSpec, Host, Launch, When};

/// An instance's state in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Pending,
    PendingWait,
    PendingProceed,
    InService,
    Terminating { since: Timestamp },
    TerminatingWait,
    TerminatingProceed,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::PendingWait => "Pending:Wait",
            Self::PendingProceed => "Pending:Proceed",
            Self::InService => "InService",
            Self::Terminating { .. } => "Terminating",
            Self::TerminatingWait => "Terminating:Wait",
            Self::TerminatingProceed => "Terminating:Proceed",
        }
    }
}

/// An instance's state in EC2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Running,
    ShuttingDown { until: Timestamp },
    Terminated,
}

impl Power {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::ShuttingDown { .. } => "shutting-down",
            Self::Terminated => "terminated",
        }
    }
}

/// The time from which something is so, if that time is known yet.
#[derive(Debug, Clone, Copy)]
pub struct Onset(Option<Timestamp>);

impl Onset {
    pub fn new(when: When) -> Self {
        Self(match when {
            When::AtOnce => Some(Timestamp::MIN),
            When::After(delay) => Some(Timestamp::now() + delay),
            When::Told => None,
        })
    }

    pub fn has_come(self) -> bool {
        self.0.is_some_and(|onset| onset <= Timestamp::now())
    }
}

pub struct Machine {
    pub id: InstanceId,
    pub host: Host,
    pub tags: BTreeMap<String, String>,
    pub launched: Timestamp,
    pub power: Power,
    /// The group that launched it.
    pub group: Option<String>,
    /// `None` once it has left that group.
    pub stage: Option<Stage>,
    pub hooks: Vec<HookRun>,
    pub shown_by_ec2: Onset,
    pub ssm_agent: Onset,
    pub boot: Onset,
    /// Taken when it is run.
    pub user_data: Option<String>,
}

impl Machine {
    pub fn new(id: InstanceId, host: Host, launch: &Launch) -> Self {
        Self {
            id,
            host,
            tags: BTreeMap::new(),
            launched: Timestamp::now() - launch.age,
            power: Power::Running,
            group: None,
            stage: None,
            hooks: Vec::new(),
            shown_by_ec2: Onset::new(launch.shown_by_ec2),
            ssm_agent: Onset::new(launch.ssm_agent),
            boot: Onset::new(launch.user_data),
            user_data: None,
        }
    }

    /// Its state, if `group` lists it.
    pub fn stage_in(&self, group: &str) -> Option<Stage> {
        self.stage.filter(|_| self.group.as_deref() == Some(group))
    }

    /// Whether it counts towards its group's capacity.
    pub fn is_staying(&self) -> bool {
        matches!(self.stage, Some(Stage::Pending | Stage::PendingWait | Stage::PendingProceed | Stage::InService))
    }

    pub fn takes_commands(&self) -> bool {
        self.power == Power::Running && self.ssm_agent.has_come()
    }

    /// Takes the next step through the group's lifecycle, if one is due.
    pub fn advance(&mut self, group: &GroupSpec, events: &Events, now: Timestamp) {
        for hook in self.hooks.iter_mut().filter(|hook| hook.is_pending()) {
            if let Some(timeout) = hook.expiry(now) {
                hook.finish(timeout, hook.spec.default_result, self.host.tasks());
            }
        }
        let is_held = self.hooks.iter().any(HookRun::is_pending);
        match self.stage {
            Some(Stage::Pending) => {
                let waits = self.begin_hooks(HookKind::Launch, group, events, now);
                self.stage = Some(if waits { Stage::PendingWait } else { Stage::InService });
            }
            Some(Stage::PendingWait) if self.is_abandoned(HookKind::Launch) => self.begin_terminating(),
            Some(Stage::PendingWait) if !is_held => self.stage = Some(Stage::PendingProceed),
            Some(Stage::PendingProceed) => self.stage = Some(Stage::InService),
            Some(Stage::Terminating { since }) if now >= since + group.balancer_delay => {
                let waits = self.begin_hooks(HookKind::Terminate, group, events, now);
                self.stage = Some(if waits { Stage::TerminatingWait } else { Stage::TerminatingProceed });
            }
            Some(Stage::TerminatingWait) if !is_held || self.is_abandoned(HookKind::Terminate) => {
                self.cancel_hooks();
                self.stage = Some(Stage::TerminatingProceed);
            }
            Some(Stage::TerminatingProceed) if self.power == Power::Terminated => self.stage = None,
            Some(Stage::TerminatingProceed) => self.shut_down(group.shutdown_delay, events),
            _ => {}
        }
    }

    pub fn begin_terminating(&mut self) {
        self.cancel_hooks();
        self.stage = Some(Stage::Terminating { since: Timestamp::now() });
    }

    pub fn leave_group(&mut self) {
        self.cancel_hooks();
        self.stage = None;
    }

    pub fn shut_down(&mut self, delay: Duration, events: &Events) {
        if self.power == Power::Running {
            self.set_power(Power::ShuttingDown { until: Timestamp::now() + delay }, events);
        }
    }

    pub fn set_power(&mut self, power: Power, events: &Events) {
        if self.power != power {
            self.power = power;
            events.state_changed(&self.id, power.name());
        }
    }

    fn begin_hooks(&mut self, kind: HookKind, group: &GroupSpec, events: &Events, now: Timestamp) -> bool {
        for spec in group.hooks.iter().filter(|hook| hook.kind == kind) {
            let hook = HookRun::begin(spec, now);
            events.hook_began(&self.id, &group.name, &hook);
            self.hooks.push(hook);
        }
        self.hooks.iter().any(HookRun::is_pending)
    }

    fn cancel_hooks(&mut self) {
        for hook in self.hooks.iter_mut().filter(|hook| hook.is_pending()) {
            hook.finish(EndedBy::Cancellation, Verdict::Abandon, self.host.tasks());
        }
    }

    fn is_abandoned(&self, kind: HookKind) -> bool {
        let mut ends = self.hooks.iter().filter(|hook| hook.kind == kind).filter_map(|hook| hook.end.as_ref());
        ends.any(|end| end.verdict == Verdict::Abandon)
    }
}
