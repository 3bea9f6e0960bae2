//! Nomad's jobs and their copies: what they are, and how healthy.

use jiff::{SignedDuration, Timestamp};
use muster_planner::workload::{Deployment, Desired};

use super::Place;
use crate::secs;

/// When a copy that never becomes healthy is judged so.
const HEALTHY_DEADLINE: SignedDuration = secs(40);

/// How a job is scheduled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// This many copies, which a drain moves.
    Service(usize),
    /// This many copies, which a drain leaves to finish until its deadline.
    Batch(usize),
    /// A copy on each node, which stops last.
    System,
}

/// A Nomad job.
#[derive(Debug, Clone, Copy)]
pub struct JobSpec {
    /// How it is scheduled.
    pub kind: JobKind,
    /// How long a task takes to stop once it is told to.
    pub stops_in: SignedDuration,
    /// Whether the job is hidden while Muster's token is filtered.
    pub hidden: bool,
}

/// The rest of a job's file.
#[derive(Debug, Clone, Copy)]
pub struct JobOptions {
    /// How much of a node's capacity a copy takes.
    pub size: usize,
    /// How long a copy takes to become healthy.
    pub healthy_after: SignedDuration,
    /// Its `migrate` block's `max_parallel`.
    pub max_parallel: usize,
    /// Whether it has `distinct_hosts`.
    pub distinct_hosts: bool,
    /// Whether it has `muster_surge`.
    pub surge: bool,
    /// Whether a change to it starts a deployment.
    pub deploys: bool,
    /// Whether its `reschedule` block lets batch work run again.
    pub may_rerun: bool,
    /// How long a copy of batch work runs, if it ever ends.
    pub runs_for: Option<SignedDuration>,
    /// Its `muster_do_not_disrupt`. `MAX` is `"true"`.
    pub do_not_disrupt: Option<SignedDuration>,
    /// The class of node that it is constrained to.
    pub class: Option<&'static str>,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            size: 1,
            healthy_after: secs(10),
            max_parallel: 1,
            distinct_hosts: false,
            surge: false,
            deploys: true,
            may_rerun: true,
            runs_for: None,
            do_not_disrupt: None,
            class: None,
        }
    }
}

/// What is wrong with a job's new copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// They run, and never pass their checks.
    Hang,
    /// They fail at once, and are rescheduled after a delay.
    Crash,
}

pub(crate) struct Job {
    pub spec: JobSpec,
    pub options: JobOptions,
    /// For batch work, how many copies have yet to finish.
    pub count: usize,
    /// The count as its owner last set it.
    pub own_count: usize,
    /// Serves as its modify index too.
    pub version: u64,
    pub surge_mark: Option<String>,
    pub deployment: Deployment,
    pub deployed: Timestamp,
    pub flaw: Option<Flaw>,
    /// When something other than a call of Muster's last stopped one of its copies, or changed it.
    pub disturbed: Timestamp,
    /// Where its copies are, in order.
    pub places: Vec<Place>,
}

impl Job {
    pub fn is_service(&self) -> bool {
        matches!(self.spec.kind, JobKind::Service(_))
    }

    /// Whether it is batch work that has finished, and of which the server has forgotten every copy.
    pub fn is_collected(&self) -> bool {
        matches!(self.spec.kind, JobKind::Batch(_)) && self.count == 0 && self.places.is_empty()
    }
}

/// Who stopped a copy in order to move it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mover {
    /// Muster, on the strength of a workload that was read at this time.
    Muster(Timestamp),
    /// A drain of Muster's.
    OwnDrain,
    ForeignDrain,
}

/// One copy of a job, on one node.
#[derive(Debug, Clone)]
pub struct Allocation {
    /// The index of its job, in the order of submission.
    pub job: usize,
    /// When the server ordered it to stop, or marked it as lost.
    pub ordered: Option<Timestamp>,
    /// When its process has ended and its volumes are detached, once it has been told to.
    pub ends: Option<Timestamp>,
    /// What the server wants of it.
    pub desired: Desired,
    /// When it was placed.
    pub created: Timestamp,
    pub(crate) name: String,
    pub(crate) index: u32,
    pub(crate) changed: Timestamp,
    /// When it is healthy, unless it has a flaw.
    pub(crate) ready: Timestamp,
    /// When its health is judged. A deployment has that done again.
    pub(crate) judged: Timestamp,
    pub(crate) flaw: Option<Flaw>,
    pub(crate) has_failed: bool,
    pub(crate) is_retry: bool,
    /// Whether Muster stopped it as a surge's failing copy, which is no part of a drain.
    pub(crate) was_stopped_for_surge: bool,
    pub(crate) is_lost: bool,
    pub(crate) mover: Option<Mover>,
    /// Whether the server has heard of its end.
    pub(super) reported: bool,
    /// Whether the server has forgotten it, though its process may run on.
    pub(super) collected: bool,
}

impl Allocation {
    pub(super) fn new(job: usize, of: &Job, name: String, index: u32, now: Timestamp) -> Self {
        let (ready, flaw) = (now + of.options.healthy_after, of.flaw.filter(|_| of.is_service()));
        Self {
            job,
            ordered: None,
            ends: None,
            desired: Desired::Run,
            name,
            index,
            created: now,
            changed: now,
            ready,
            judged: if flaw.is_some() { now + HEALTHY_DEADLINE } else { ready },
            flaw,
            has_failed: false,
            is_retry: false,
            was_stopped_for_surge: false,
            is_lost: false,
            mover: None,
            reported: false,
            collected: false,
        }
    }

    /// Whether it fills a place in its job's count. Dropped batch work does, as in the newest Nomad.
    pub(super) fn is_counted(&self) -> bool {
        matches!(self.desired, Desired::Run | Desired::Move | Desired::Dropped)
    }

    pub(crate) fn is_collected(&self) -> bool {
        self.collected
    }

    pub(crate) fn holds_room(&self) -> bool {
        !self.reported && !self.is_lost && !self.collected
    }

    /// Whether it really serves, whatever has been judged.
    pub(crate) fn is_healthy(&self, now: Timestamp) -> bool {
        self.desired == Desired::Run && self.flaw.is_none() && now >= self.ready
    }

    pub(crate) fn verdict(&self, now: Timestamp) -> Option<bool> {
        (self.has_failed || now >= self.judged).then_some(self.flaw.is_none())
    }

    pub(super) fn stop(&mut self, desired: Desired, now: Timestamp) {
        self.ordered.get_or_insert(now);
        (self.desired, self.changed) = (desired, now);
    }
}
