//! An extra copy of a service, which Muster adds so that another copy can move without a gap.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, JobId, shortened, stable_hash};

/// Muster's intent to raise a task group's count by one, and to lower it again. It is an item of its own, and is
/// deleted only when the count is no longer Muster's to restore. A job has at most one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surge {
    /// The job.
    pub job: JobId,
    /// Its task group.
    pub group: String,
    /// The count to restore.
    pub count: usize,
    /// The job's modify index before the raise. The raise is conditional on it, so it cannot happen twice.
    pub job_index: u64,
    /// The leaving instance for which it began.
    pub instance: InstanceId,
    /// When it began.
    pub since: Timestamp,
    /// About when the raise was last sent.
    pub sent: Timestamp,
    /// Whether it is being undone. No copy is stopped on the strength of it any more.
    #[serde(default)]
    pub ending: bool,
    /// When the count first seemed to be someone else's, which a later read has to confirm.
    #[serde(default)]
    pub doubted: Option<Timestamp>,
}

impl Surge {
    /// The name under which the surge of a job is stored. The hash keeps long ids apart.
    pub fn key(job: &JobId) -> String {
        let job = job.to_string();
        format!("{}#{:016x}", shortened(&job), stable_hash(&job))
    }

    /// What the raise leaves in the job's scaling events, by which it is told from someone else's.
    pub fn mark(&self) -> String {
        format!("{} {}", self.instance, self.since)
    }

    /// The change that gives the group its extra copy, if the job has this modify index.
    pub(crate) fn raise(&self, job_index: u64) -> Rescale {
        Rescale { count: self.count.saturating_add(1), mark: Some(self.mark()), ..self.restore(job_index) }
    }

    /// The change that takes it away again.
    pub(crate) fn restore(&self, job_index: u64) -> Rescale {
        Rescale { job: self.job.clone(), group: self.group.clone(), count: self.count, job_index, mark: None }
    }
}

/// A change to a task group's count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rescale {
    /// The job.
    pub job: JobId,
    /// Its task group.
    pub group: String,
    /// The new count.
    pub count: usize,
    /// The change is made only while the job has this modify index.
    pub job_index: u64,
    /// The [mark](Surge::mark) of a raise, or `None` when the count is restored.
    pub mark: Option<String>,
}
