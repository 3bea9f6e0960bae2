//! Why an instance left, who asked for that, and what became of its work.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AllocationId, Cause, Fate, GroupName, InstanceId, NoSurge, RemainingTasks, Sample};

/// How many allocations an outcome names. With the longest names, that many still fit into an item of the table.
const MAX_NAMED: usize = 300;

/// The account of a member's latest departure. It stays on record after the member has gone or come back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DepartureOutcome {
    /// Why the departure began.
    pub cause: Cause,
    /// When it began.
    pub since: Timestamp,
    /// When its drain ended, or was no longer possible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    /// What became of each allocation that did not end by itself. Only Nomad says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub work: Vec<WorkOutcome>,
    /// Whether there were more of those than a record can name. The ones that moved are left out first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The work that still ran when the drain's deadline came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overdue: Option<Sample>,
    /// Whether nothing more will be added.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closed: bool,
    /// Whether it was closed although the orchestrator could not be read, so that [`Self::work`] may lack some.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
    /// Whether an event has named all the work that was cut short, or no event can be sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub announced: bool,
}

impl DepartureOutcome {
    /// The outcome of a departure that has just begun.
    pub fn new(cause: Cause, since: Timestamp) -> Self {
        Self {
            cause,
            since,
            ended: None,
            work: Vec::new(),
            truncated: false,
            overdue: None,
            closed: false,
            unverified: false,
            announced: false,
        }
    }

    /// The allocations that Muster has decided to stop, and has not yet seen stopped.
    pub fn stopping(&self) -> impl Iterator<Item = &AllocationId> {
        self.work.iter().filter(|one| one.fate == Fate::Stopping).map(|one| &one.allocation)
    }

    /// Whether the deadline or the instance's end stopped any work.
    pub fn has_cut_work_short(&self) -> bool {
        self.overdue.is_some() || self.work.iter().any(|one| one.fate.is_cut_short())
    }

    /// Adds or replaces what is known of one allocation.
    pub(crate) fn record(&mut self, new: WorkOutcome) {
        if let Some(known) = self.work.iter_mut().find(|known| known.allocation == new.allocation) {
            self.announced &= known.fate == new.fate || !new.fate.is_cut_short();
            *known = WorkOutcome { no_surge: new.no_surge.or(known.no_surge.take()), ..new };
            return;
        }
        if self.work.len() >= MAX_NAMED {
            self.truncated = true;
            let is_routine = |fate: &Fate| matches!(fate, Fate::Moved | Fate::MovedWithGap);
            match self.work.iter().position(|known| is_routine(&known.fate)) {
                Some(routine) if !is_routine(&new.fate) => drop(self.work.remove(routine)),
                _ => return,
            }
        }
        self.announced &= !new.fate.is_cut_short();
        self.work.push(new);
    }
}

/// What became of one allocation of a leaving node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkOutcome {
    /// Its job, as `namespace/job.group`.
    pub job: String,
    /// Its id.
    pub allocation: AllocationId,
    /// What became of it.
    pub fate: Fate,
    /// Why it moved without the extra copy that its job asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_surge: Option<NoSurge>,
}

impl fmt::Display for WorkOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:.8}) {}", self.job.escape_debug(), self.allocation, self.fate)?;
        self.no_surge.iter().try_for_each(|why| write!(f, "; it got no extra copy, since {why}"))
    }
}

impl Fate {
    /// Whether the work was stopped with nothing in its place, or has to start over.
    pub fn is_cut_short(&self) -> bool {
        matches!(self, Self::StayedDown | Self::Unplaced | Self::Rerun | Self::NotRerun(_) | Self::Lost)
    }
}

/// The event that Muster sends when a departure has cut work short.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkCutShort {
    /// The instance that left.
    pub instance: InstanceId,
    /// Its group.
    pub group: GroupName,
    /// Its departure.
    pub outcome: DepartureOutcome,
    /// What may still have run when it was released.
    pub left: Option<RemainingTasks>,
}

/// An operator's command about an instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorRequest {
    /// Which command it was.
    pub command: OperatorCommand,
    /// Who gave it: an IAM identity or, if that could not be learnt, a login name.
    pub by: String,
    /// When it was given.
    pub at: Timestamp,
}

/// The commands that make an instance leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorCommand {
    /// `muster replace`.
    Replace,
    /// `muster release`.
    Release,
    /// A command of a later release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for OperatorCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Replace => "replace",
            Self::Release => "release",
            Self::Unknown => "unknown",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_outcome_keeps_the_work_that_was_cut_short() {
        let mut outcome = DepartureOutcome::new(Cause::Terminating, Timestamp::UNIX_EPOCH);
        for (number, fate) in (0..2 * MAX_NAMED).zip([Fate::Moved, Fate::Rerun].into_iter().cycle()) {
            outcome.record(WorkOutcome {
                job: "a".into(),
                allocation: number.to_string().into(),
                fate,
                no_surge: None,
            });
        }
        assert!(outcome.truncated && outcome.work.iter().all(|one| one.fate == Fate::Rerun));
        assert_eq!(outcome.work.len(), MAX_NAMED);
    }
}
