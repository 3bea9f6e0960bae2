//! A job, as it is registered now. A replacement is made from this version, unless its canaries await promotion.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;

use super::requirements::Requirements;
use crate::{JobId, NoSurge};

/// A job.
#[derive(Debug, Clone)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// How it is scheduled.
    pub kind: JobKind,
    /// Whether it has been stopped.
    pub is_stopped: bool,
    /// Its version.
    pub version: u64,
    /// Changes whenever it is registered or scaled.
    pub modify_index: u64,
    /// Its task groups, by name.
    pub groups: BTreeMap<String, TaskGroup>,
    /// Whether Muster's token may stop its allocations.
    pub may_stop: bool,
    /// Whether Muster's token may change its counts.
    pub may_scale: bool,
    /// Its latest deployment. That is read only for a job that asks for a surge, or has one.
    pub deployment: Deployment,
}

/// How a job is scheduled, and so what a drain does to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// Its copies move.
    Service,
    /// Its copies may finish until the deadline, and can then run again elsewhere.
    Batch,
    /// Batch work that belongs to its node, and so cannot run again elsewhere.
    SystemBatch,
    /// A system job or a storage plugin, which stops last.
    System,
}

/// How a job's latest deployment stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Deployment {
    /// It has succeeded or was cancelled, or there is none.
    #[default]
    Settled,
    /// It is under way. The job cannot be scaled meanwhile.
    Active,
    /// It has failed, and the job has not been changed since.
    Failed,
}

/// A task group of a job.
#[derive(Debug, Clone, Default)]
pub struct TaskGroup {
    /// How many copies it wants.
    pub count: usize,
    /// How many copies its `migrate` block lets move at once.
    pub max_parallel: usize,
    /// Whether its `reschedule` block lets a copy run again.
    pub may_rerun: bool,
    /// Whether a copy's health is judged by service checks, and not only by its tasks running.
    pub has_checks: bool,
    /// Whether it asks for an extra copy while one moves, and if so whether its own settings allow that.
    pub surge: Option<Result<(), NoSurge>>,
    /// The [mark](crate::Surge::mark) on the latest call that scaled it, if that was a raise by Muster.
    pub surge_mark: Option<String>,
    /// For how long from a copy's start `muster_do_not_disrupt` protects its node. `MAX` is for as long as it runs.
    pub do_not_disrupt: Option<SignedDuration>,
    /// How many copies wait for room. That is read only for a scope of [everything](super::WorkloadScope::everything).
    pub queued: usize,
    /// What each copy asks of a node. It is most of a job's size, so successive reads share it.
    pub requirements: Arc<Requirements>,
}
