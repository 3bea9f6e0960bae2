//! A member's phase, with the timers and progress that belong to that phase alone.
//!
//! The stored [`Member`] keeps them in two fields that all phases share, `deadline` and `evacuation`. Only this file
//! knows what those mean in each phase. A timer that is `None` has not been started, and the phase's first step starts it.
#![expect(clippy::disallowed_fields, reason = "this is the mapping that the lint protects")]

use jiff::Timestamp;

use crate::{DrainProgress, Member, Phase, Scope, Wait};

#[derive(Debug, Clone, Copy)]
pub enum State {
    Launching(Launch),
    Failed,
    InService,
    Updating(Update),
    Leaving(Leave),
    Parked,
    CleanedUp {
        /// When the clean-up is checked once more. `None` once that has been done.
        recheck_at: Option<Timestamp>,
    },
    Untracked,
    /// A phase that a later release has stored.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub enum Launch {
    AwaitingSsmAgent { online_by: Option<Timestamp> },
    Bootstrapping(ScriptTimer),
    Joining { join_by: Option<Timestamp> },
}

/// When a script has failed for want of progress. At first Run Command must take it by then, and after that it must end.
#[derive(Debug, Clone, Copy)]
pub struct ScriptTimer {
    pub times_out_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
pub enum Update {
    RunningScript(ScriptTimer),
    /// The script has succeeded, and the member has to show that it is still healthy.
    Rejoining {
        succeeded_at: Timestamp,
        healthy_by: Option<Timestamp>,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Leave {
    Cordoned(DrainWait),
    Draining(DrainClock),
    Drained,
    Released {
        /// When Muster stops waiting for a dead server's Raft peers to be removed.
        peer_removal_by: Option<Timestamp>,
    },
}

/// A cordoned member's wait for its drain to begin.
#[derive(Debug, Clone, Copy, Default)]
pub struct DrainWait {
    /// When the wait ends at the latest. It is stored for the operator to see, and decides nothing.
    pub ends_by: Option<Timestamp>,
    /// Whether the last plan left the member queued for one of its group's drain slots.
    pub was_queued: bool,
}

/// A drain and its deadline. The clock runs only while a read shows the drain to be in force.
#[derive(Debug, Clone, Copy)]
pub struct DrainClock {
    pub scope: Scope,
    /// When the tasks that have not moved are stopped.
    pub force_at: Timestamp,
    pub stopped_since: Option<Timestamp>,
}

impl Launch {
    pub const AWAITING_SSM_AGENT: Self = Self::AwaitingSsmAgent { online_by: None };
    pub const JOINING: Self = Self::Joining { join_by: None };

    /// Gives the current wait until at least this time.
    pub fn extend(&mut self, until: Timestamp) {
        let (Self::AwaitingSsmAgent { online_by: timer }
        | Self::Bootstrapping(ScriptTimer { times_out_at: timer })
        | Self::Joining { join_by: timer }) = self;
        *timer = (*timer).max(Some(until));
    }
}

impl Leave {
    pub const CORDONED: Self = Self::Cordoned(DrainWait { ends_by: None, was_queued: false });

    /// Whether the member's work has yet to be moved or given up on.
    pub fn is_before_drained(self) -> bool {
        matches!(self, Self::Cordoned(_) | Self::Draining(_))
    }
}

impl State {
    pub(super) fn load(member: &Member, now: Timestamp) -> Self {
        let timer = member.deadline;
        match member.phase {
            Phase::WaitingForAgent => Self::Launching(Launch::AwaitingSsmAgent { online_by: timer }),
            Phase::Bootstrapping => Self::Launching(Launch::Bootstrapping(ScriptTimer { times_out_at: timer })),
            Phase::Joining => Self::Launching(Launch::Joining { join_by: timer }),
            Phase::Failed => Self::Failed,
            Phase::InService => Self::InService,
            Phase::Updating => Self::Updating(match member.bootstrap.as_ref().and_then(|script| script.succeeded) {
                None => Update::RunningScript(ScriptTimer { times_out_at: timer }),
                Some(succeeded_at) => Update::Rejoining { succeeded_at, healthy_by: timer },
            }),
            Phase::Cordoned => {
                let was_queued = matches!(member.reason, Some(Wait::Queued(_)));
                Self::Leaving(Leave::Cordoned(DrainWait { ends_by: timer, was_queued }))
            }
            Phase::Draining => Self::Leaving(Leave::Draining(DrainClock {
                scope: member.drain_scope(),
                force_at: timer.unwrap_or(now),
                stopped_since: member.evacuation.and_then(|progress| progress.paused),
            })),
            Phase::Drained => Self::Leaving(Leave::Drained),
            Phase::Released => Self::Leaving(Leave::Released { peer_removal_by: timer }),
            Phase::Parked => Self::Parked,
            Phase::CleanedUp => Self::CleanedUp { recheck_at: timer },
            Phase::Untracked => Self::Untracked,
            Phase::Unknown => Self::Unknown,
        }
    }

    /// Writes this state's own data into a record that is in its phase.
    pub(super) fn save(self, member: &mut Member) {
        match self {
            Self::Launching(
                Launch::AwaitingSsmAgent { online_by: timer }
                | Launch::Bootstrapping(ScriptTimer { times_out_at: timer })
                | Launch::Joining { join_by: timer },
            )
            | Self::Updating(
                Update::RunningScript(ScriptTimer { times_out_at: timer })
                | Update::Rejoining { healthy_by: timer, .. },
            )
            | Self::Leaving(Leave::Released { peer_removal_by: timer })
            | Self::CleanedUp { recheck_at: timer } => member.deadline = timer,
            Self::Leaving(Leave::Cordoned(wait)) => (member.deadline, member.evacuation) = (wait.ends_by, None),
            Self::Leaving(Leave::Draining(clock)) => {
                member.deadline = Some(clock.force_at);
                member.evacuation = Some(DrainProgress { scope: clock.scope, paused: clock.stopped_since });
            }
            Self::Failed
            | Self::InService
            | Self::Leaving(Leave::Drained)
            | Self::Parked
            | Self::Untracked
            | Self::Unknown => {}
        }
    }

    pub fn phase(self) -> Phase {
        match self {
            Self::Launching(Launch::AwaitingSsmAgent { .. }) => Phase::WaitingForAgent,
            Self::Launching(Launch::Bootstrapping(_)) => Phase::Bootstrapping,
            Self::Launching(Launch::Joining { .. }) => Phase::Joining,
            Self::Failed => Phase::Failed,
            Self::InService => Phase::InService,
            Self::Updating(_) => Phase::Updating,
            Self::Leaving(Leave::Cordoned(_)) => Phase::Cordoned,
            Self::Leaving(Leave::Draining(_)) => Phase::Draining,
            Self::Leaving(Leave::Drained) => Phase::Drained,
            Self::Leaving(Leave::Released { .. }) => Phase::Released,
            Self::Parked => Phase::Parked,
            Self::CleanedUp { .. } => Phase::CleanedUp,
            Self::Untracked => Phase::Untracked,
            Self::Unknown => Phase::Unknown,
        }
    }
}

/// Whether [`State::CleanedUp`]'s timer has run out. It asks for no wake-up, since the recheck is not urgent.
pub fn is_recheck_due(member: &Member, now: Timestamp) -> bool {
    member.phase == Phase::CleanedUp && member.deadline.is_some_and(|recheck_at| recheck_at <= now)
}
