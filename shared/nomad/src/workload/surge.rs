//! Scaling a task group, and reading what a surge has to know beyond the job itself.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use muster_http::{Connection, Request, lowest_version};
use muster_planner::{
    Fault, FaultKind, NoSurge, Rescale, Service,
    workload::{Deployment, Job, WorkloadScope},
};
use muster_reconciler::ports::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::jobs::{self, NO_SUCH_JOB};
use crate::{node::READS_AT_ONCE, servers};

const SCALE_JOB: &str = r#"namespace "*" { capabilities = ["scale-job"] }"#;
/// The key of the mark, in a scaling event's `Meta`.
const MARK_KEY: &str = "muster_surge";
/// Earlier servers ignore a scaling call's `JobModifyIndex`, so a late call could undo someone else's change.
const FIRST_CONDITIONAL_VERSION: &str = "1.8.2";
/// Refusals that the next read of the job explains.
const PASSING: [&str; 2] = ["active deployment", "conflicting job modify index"];
const LASTING: [&str; 4] = ["scaling policy m", "job_max_count", "are disabled", "does not exist in job"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LatestDeployment {
    status: String,
    job_version: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScaleStatus {
    #[serde(default, deserialize_with = "crate::or_empty")]
    task_groups: BTreeMap<String, GroupStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupStatus {
    /// The latest comes first.
    #[serde(default, deserialize_with = "crate::or_empty")]
    events: Vec<ScalingEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScalingEvent {
    /// An autoscaler also files events that change nothing.
    count: Option<i64>,
    #[serde(default)]
    meta: Value,
}

/// Adds the deployment and the marks to the jobs that ask for a surge, or have one.
pub async fn complete(connection: &Connection, jobs: &mut [Job], scope: &WorkloadScope) -> Result<()> {
    let mut surging =
        Vec::from_iter(jobs.iter_mut().filter(|job| jobs::asks_for_surge(job) || scope.jobs.contains(&job.id)));
    if surging.is_empty() {
        return Ok(());
    }
    let reads = stream::iter(&mut surging).map(|job| complete_one(connection, job)).buffer_unordered(READS_AT_ONCE);
    let (version, ()) = futures::try_join!(servers::version(connection), reads.try_collect())?;
    if lowest_version([FIRST_CONDITIONAL_VERSION, &version]).as_deref() != Some(FIRST_CONDITIONAL_VERSION) {
        let asking = surging.into_iter().flat_map(|job| job.groups.values_mut()).flat_map(|group| &mut group.surge);
        asking.for_each(|surge| *surge = Err(NoSurge::OldServer));
    }
    Ok(())
}

async fn complete_one(connection: &Connection, job: &mut Job) -> Result<()> {
    let read = |part| connection.send_unless(jobs::request(&job.id, Some(part)), NO_SUCH_JOB);
    let (deployment, status) = futures::try_join!(read("deployment"), read("scale"))?;
    let deployment: Option<LatestDeployment> = deployment.map(|response| response.json()).transpose()?.flatten();
    job.deployment = match deployment.as_ref().map(|latest| (latest.status.as_str(), latest.job_version)) {
        Some(("failed", version)) if version >= job.version => Deployment::Failed,
        None | Some(("failed" | "successful" | "cancelled", _)) => Deployment::Settled,
        Some(_) => Deployment::Active,
    };
    let status: ScaleStatus = status.map(|response| response.json()).transpose()?.unwrap_or_default();
    for (name, group) in &mut job.groups {
        let latest = status.task_groups.get(name).and_then(|own| own.events.iter().find(|event| event.count.is_some()));
        group.surge_mark = latest.and_then(|event| event.meta[MARK_KEY].as_str()).map(String::from);
    }
    Ok(())
}

pub async fn scale(connection: &Connection, rescale: &Rescale) -> Result<bool> {
    let Rescale { job, group, count, job_index, mark } = rescale;
    let message = match mark {
        Some(_) => "Muster: an extra copy, while another moves off a leaving node",
        None => "Muster: the extra copy is no longer needed",
    };
    let body = json!({
        "Count": count,
        "Target": { "Group": group },
        "JobModifyIndex": job_index,
        "Message": message,
        "Meta": mark.as_ref().map(|mark| json!({ MARK_KEY: mark })),
    });
    let request = Request::put(&["job", &job.name, "scale"]).query("namespace", &job.namespace).needs(SCALE_JOB);
    match connection.send_if_allowed_or_phrase(request.body(|| body.clone()), &[&PASSING[..], &LASTING].concat()).await
    {
        Ok(Ok(is_allowed)) => Ok(is_allowed),
        Ok(Err(phrase)) if PASSING.contains(&phrase) => {
            let detail = format!("{:?} was not scaled, since it has changed or has a deployment", job.to_string());
            Err(Fault::new(Service::Nomad, FaultKind::Unavailable, detail))
        }
        Err(fault) if fault.kind != FaultKind::Invalid => Err(fault),
        Ok(Err(_)) | Err(_) => Ok(false),
    }
}
