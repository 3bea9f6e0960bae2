//! Reading the cluster's work and room, and moving single allocations.
//!
//! The reads need only `node:read` and `read-job`. All allocations come in one answer, so that they are of one moment.

mod allocations;
mod jobs;
mod memory;
mod nodes;
mod queued;
mod requirements;
mod resources;
mod surge;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use async_trait::async_trait;
use muster_http::{Request, is_at_least};
use muster_planner::{
    AllocationId, FaultKind, JobId, Rescale,
    workload::{Allocation, Desired, Job, Workload, WorkloadParts, WorkloadScope},
};
use muster_reconciler::ports::{Cursor, Result, orchestrator::WorkControl};

use self::jobs::Wanted;
pub(crate) use self::{
    jobs::{JobCache, NO_SUCH_JOB, request as job_request},
    memory::MemoryLimit,
    nodes::NodeCache,
    volumes::VolumeCache,
};
use crate::{Nomad, servers};

const ALLOC_LIFECYCLE: &str = r#"namespace "*" { capabilities = ["alloc-lifecycle"] }"#;
const NO_SUCH_ALLOCATION: &[&str] = &["allocation not found", "alloc not found", "Unknown allocation"];

#[async_trait(?Send)]
impl WorkControl for Nomad {
    async fn workload(&self, scope: &WorkloadScope) -> Result<Workload> {
        // The nodes come first, since at a cold start they take longest, and room changes faster than they do.
        let (rights, nodes) = futures::try_join!(self.access.rights(&self.connection), self.node_specs())?;
        let allocations = allocations::read(&self.connection, self.memory, nodes.len()).await?;

        // Read after the allocations, so that no copy counts both as placed and as waiting.
        let waiting = if scope.everything { self.waiting_jobs().await? } else { BTreeSet::new() };

        let mut wanted = wanted_jobs(scope, &allocations, &waiting);
        let omission = self.memory.refusal_of_jobs(nodes.len(), allocations.len(), wanted.len());
        let omission = omission.filter(|_| scope.everything);
        wanted.retain(|_, wanted| omission.is_none() || !wanted.is_background);
        let mut jobs = self.jobs.read(&self.connection, &wanted).await?;
        for job in &mut jobs {
            job.may_stop = rights.allow(&job.id.namespace, "alloc-lifecycle");
            job.may_scale = ["scale-job", "submit-job"].iter().any(|right| rights.allow(&job.id.namespace, right));
        }
        let is_background = |job: &Job| wanted.get(&job.id).is_some_and(|wanted| wanted.is_background);
        let (background, mut jobs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_background);
        surge::complete(&self.connection, &mut jobs, scope).await?;
        queued::count(&self.connection, jobs.iter_mut().filter(|job| waiting.contains(&job.id))).await?;
        jobs.extend(background);

        let volumes = self.volumes.read(&self.connection, &jobs, &allocations, scope).await?;
        Ok(WorkloadParts { scope: scope.clone(), nodes, allocations, jobs, volumes, omission }.into())
    }

    async fn demand(&self, after: Option<Cursor>) -> Result<(u64, Cursor)> {
        self.demand_digest(after).await
    }

    /// Without `reschedule`, Nomad marks the allocation as a drain would, and uses up none of its attempts.
    async fn stop(&self, allocation: &AllocationId) -> Result<bool> {
        self.send_stop(Request::put(&["allocation", allocation.as_str(), "stop"])).await
    }

    /// This has the job evaluated, and the scheduler fills its counts, so a repeat adds nothing. Versions that still count
    /// a drained allocation need `reschedule` to take it out of the count.
    async fn rerun(&self, allocation: &AllocationId) -> Result<bool> {
        self.send_stop(Request::put(&["allocation", allocation.as_str(), "stop"]).query("reschedule", true)).await
    }

    async fn scale(&self, rescale: &Rescale) -> Result<bool> {
        surge::scale(&self.connection, rescale).await
    }

    async fn drain_reruns_batch_work(&self) -> Result<bool> {
        Ok(!is_at_least(&servers::version(&self.connection).await?, 1, 11))
    }
}

/// The jobs that a scope covers.
fn wanted_jobs<'a>(
    scope: &'a WorkloadScope,
    allocations: &'a [Allocation],
    waiting: &'a BTreeSet<JobId>,
) -> BTreeMap<&'a JobId, Wanted> {
    let foreground = |version| Wanted { version, is_background: false };
    let mut wanted = HashMap::<_, _>::from_iter(waiting.iter().map(|job| (job, foreground(0))));
    wanted.extend(scope.jobs.iter().map(|job| (job, foreground(u64::MAX))));
    for one in allocations {
        if scope.nodes.contains(&one.node) && (one.holds_room() || one.desired != Desired::Run) {
            wanted.entry(&one.job).or_insert(foreground(0)).is_background = false;
        } else if scope.everything && one.holds_room() {
            wanted.entry(&one.job).or_insert(Wanted { version: 0, is_background: true });
        }
    }
    for one in allocations {
        wanted.entry(&one.job).and_modify(|wanted| wanted.version = one.version.max(wanted.version));
    }
    wanted.into_iter().collect()
}

impl Nomad {
    async fn send_stop(&self, request: Request<'_>) -> Result<bool> {
        match self.connection.send_if_allowed_or_phrase(request.needs(ALLOC_LIFECYCLE), NO_SUCH_ALLOCATION).await {
            // A repeat would be rejected too, while Nomad's own drain may still work.
            Err(fault) if fault.kind == FaultKind::Invalid => Ok(false),
            sent => Ok(sent?.unwrap_or(true)),
        }
    }
}
