//! Jobs. No list of them is open to `read-job`, so each is read by its id. Environments and templates are never held.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::SignedDuration;
use muster_http::{Connection, Request};
use muster_planner::{
    JobId, NoSurge, parse_duration, shortened,
    workload::{Deployment, Job, JobKind, TaskGroup},
};
use muster_reconciler::ports::Result;
use serde::Deserialize;
use tokio::time::Instant;

use super::requirements::{GroupPlacement, JobPlacement, Service};
use crate::{READ_JOB, node::READS_AT_ONCE};

const SURGE_KEY: &str = "muster_surge";
const DO_NOT_DISRUPT_KEY: &str = "muster_do_not_disrupt";
/// A new version of a job nearly always shows in its allocations at once. One that cannot be placed shows after this.
const TRUSTED: Duration = Duration::from_secs(10);
/// The same for a job that nothing is about to be done to. A cluster may have thousands, and is sized every minute.
pub const TRUSTED_IN_BACKGROUND: Duration = Duration::from_secs(600);
pub const NO_SUCH_JOB: &[&str] = &["job not found"];

/// The jobs last read, and when each was.
#[derive(Default)]
pub struct JobCache(RefCell<HashMap<JobId, (Instant, Job)>>);

/// How recent the answer about a job must be.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// The newest version that an allocation of it has.
    pub version: u64,
    /// Whether it is in scope only because everything is.
    pub is_background: bool,
}

impl JobCache {
    /// Reads those of the jobs that exist.
    pub async fn read(&self, connection: &Connection, jobs: &BTreeMap<&JobId, Wanted>) -> Result<Vec<Job>> {
        let is_trusted = |read_at: &Instant, job: &Job, wanted: &Wanted| match wanted.is_background {
            _ if wanted.version > job.version => false,
            true => read_at.elapsed() < TRUSTED_IN_BACKGROUND,
            // A surge is conditional on the job's very latest state.
            false => read_at.elapsed() < TRUSTED && !asks_for_surge(job),
        };
        self.0.borrow_mut().retain(|id, (at, job)| jobs.get(id).is_some_and(|wanted| is_trusted(at, job, wanted)));
        let reads = stream::iter(jobs.keys().copied()).map(async |id| {
            if let Some((_, job)) = self.0.borrow().get(id) {
                return Ok(Some(job.clone()));
            }
            let (asked, request) = (Instant::now(), request(id, None));
            let Some(response) = connection.send_unless(request, NO_SUCH_JOB).await? else { return Ok(None) };
            let job = response.json::<StoredJob>()?.into_job(id.clone());
            self.0.borrow_mut().insert(id.clone(), (asked, job.clone()));
            Ok(Some(job))
        });
        Ok(reads.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}

/// A read of a job, or of a `part` of it.
pub fn request<'a>(job: &'a JobId, part: Option<&'a str>) -> Request<'a> {
    let path = Vec::from_iter(["job", &job.name].into_iter().chain(part));
    Request::get(&path).query("namespace", &job.namespace).needs(READ_JOB)
}

pub fn asks_for_surge(job: &Job) -> bool {
    job.groups.values().any(|group| group.surge.is_some())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredJob {
    r#type: String,
    #[serde(default)]
    stop: bool,
    version: u64,
    job_modify_index: u64,
    #[serde(default, deserialize_with = "crate::or_empty")]
    meta: Meta,
    #[serde(default, deserialize_with = "crate::or_empty")]
    task_groups: Vec<Group>,
    #[serde(flatten)]
    placement: JobPlacement,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Group {
    name: String,
    count: usize,
    #[serde(deserialize_with = "crate::or_empty")]
    meta: Meta,
    migrate: Option<Strategy>,
    update: Option<Strategy>,
    reschedule_policy: Option<Reschedule>,
    scaling: Option<Scaling>,
    #[serde(deserialize_with = "crate::or_empty")]
    services: Vec<Service>,
    #[serde(flatten)]
    placement: GroupPlacement,
}

/// The values of the keys that Muster reads, whatever their letter case and punctuation.
#[derive(Default, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
struct Meta {
    surge: Option<String>,
    do_not_disrupt: Option<String>,
}

impl From<BTreeMap<String, String>> for Meta {
    fn from(meta: BTreeMap<String, String>) -> Self {
        let value = |wanted: &str| {
            let is_meant = |key: &str| key.trim().replace(['-', '.', ':'], "_").eq_ignore_ascii_case(wanted);
            meta.iter().find(|(key, _)| is_meant(key)).map(|(_, value)| value.clone())
        };
        Self { surge: value(SURGE_KEY), do_not_disrupt: value(DO_NOT_DISRUPT_KEY) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Strategy {
    max_parallel: usize,
    health_check: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reschedule {
    attempts: i64,
    unlimited: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Scaling {
    max: usize,
}

impl StoredJob {
    fn into_job(self, id: JobId) -> Job {
        let mut tasks = self.task_groups.iter().flat_map(|group| &group.placement.tasks);
        let kind = match self.r#type.as_str() {
            _ if tasks.any(|task| task.csi_plugin.is_some()) => JobKind::System,
            "service" => JobKind::Service,
            "batch" => JobKind::Batch,
            "sysbatch" => JobKind::SystemBatch,
            _ => JobKind::System,
        };
        let convert = |group: &Group| TaskGroup {
            count: group.count,
            max_parallel: group.migrate.as_ref().map_or(1, |migrate| migrate.max_parallel),
            may_rerun: group.reschedule_policy.as_ref().is_some_and(|policy| policy.unlimited || policy.attempts > 0),
            has_checks: group.has_checks(),
            surge: group.surge(&self.meta).filter(|_| kind == JobKind::Service),
            surge_mark: None,
            do_not_disrupt: group.do_not_disrupt(&self.meta),
            queued: 0,
            requirements: group.placement.requirements(&self.placement).into(),
        };
        Job {
            id,
            kind,
            is_stopped: self.stop,
            version: self.version,
            modify_index: self.job_modify_index,
            groups: self.task_groups.iter().map(|group| (group.name.clone(), convert(group))).collect(),
            may_stop: false,
            may_scale: false,
            deployment: Deployment::Settled,
        }
    }
}

impl Group {
    fn has_checks(&self) -> bool {
        let mut services = self.services.iter().chain(self.placement.tasks.iter().flat_map(|task| &task.services));
        services.any(|service| !service.checks.is_empty())
            && self.migrate.as_ref().is_none_or(|migrate| migrate.health_check == "checks")
    }

    /// A value that is neither false nor a duration protects like `true`, since its author meant some protection.
    fn do_not_disrupt(&self, of_job: &Meta) -> Option<SignedDuration> {
        let value = self.meta.do_not_disrupt.as_ref().or(of_job.do_not_disrupt.as_ref())?.trim();
        let is_off = value.is_empty() || value.eq_ignore_ascii_case("false");
        (!is_off).then(|| parse_duration(value).unwrap_or(SignedDuration::MAX))
    }

    /// The group's own `meta` overrides its job's.
    fn surge(&self, of_job: &Meta) -> Option<std::result::Result<(), NoSurge>> {
        let value = self.meta.surge.as_ref().or(of_job.surge.as_ref())?;
        let (disk, mut volumes) = (&self.placement.ephemeral_disk, self.placement.volumes.values());
        let is_manual = |update: &Strategy| update.max_parallel > 0 && update.health_check == "manual";
        Some(Err(match value.trim().to_lowercase().as_str() {
            "false" | "" => return None,
            other if other != "true" => NoSurge::BadValue(shortened(value)),
            _ if disk.sticky || disk.migrate => NoSurge::StickyDisk,
            _ if self.scaling.as_ref().is_some_and(|scaling| self.count >= scaling.max) => NoSurge::AtMaximum,
            _ if self.update.as_ref().is_some_and(is_manual) => NoSurge::ManualHealth,
            _ => match volumes.find(|volume| !volume.is_shareable()) {
                Some(volume) => NoSurge::ExclusiveVolume(shortened(&volume.source)),
                None => return Some(Ok(())),
            },
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(meta: Value, group: Value) -> TaskGroup {
        let job = json!({ "Type": "service", "Version": 0, "JobModifyIndex": 1, "Meta": meta, "TaskGroups": [group] });
        let id = JobId { namespace: "default".into(), name: "web".into() };
        serde_json::from_value::<StoredJob>(job).unwrap().into_job(id).groups[""].clone()
    }

    fn surge(meta: Value, group: Value) -> Option<std::result::Result<(), NoSurge>> {
        read(meta, group).surge
    }

    #[test]
    fn do_not_disrupt_is_true_or_a_duration_and_a_group_overrides_its_job() {
        let (hour, always) = (Some(SignedDuration::from_hours(1)), Some(SignedDuration::MAX));
        for (of_job, of_group, expected) in [
            (json!({ "muster_do_not_disrupt": "true" }), json!(null), always),
            (json!({ "Muster-Do-Not-Disrupt": " 1H\n" }), json!(null), hour),
            (json!({ "muster_do_not_disrupt": "yes" }), json!(null), always),
            (json!({ "muster_do_not_disrupt": "true" }), json!({ "muster_do_not_disrupt": "False" }), None),
            (json!(null), json!(null), None),
        ] {
            assert_eq!(read(of_job.clone(), json!({ "Meta": of_group })).do_not_disrupt, expected, "{of_job}");
        }
    }

    #[test]
    fn the_surge_key_is_read_as_people_type_it() {
        for (meta, expected) in [
            (json!({ "muster_surge": "true" }), Some(Ok(()))),
            (json!({ "Muster-Surge": " TRUE\n" }), Some(Ok(()))),
            (json!({ "muster_surge": "false" }), None),
            (json!({ "muster_surge": "yes" }), Some(Err(NoSurge::BadValue("yes".into())))),
            (json!(null), None),
        ] {
            assert_eq!(surge(meta.clone(), json!({})), expected, "{meta}");
        }
    }

    #[test]
    fn a_group_whose_copies_cannot_run_side_by_side_gets_no_surge() {
        let volume = |kind, mode| json!({ "Volumes": { "a": { "Type": kind, "Source": "db", "AccessMode": mode } } });
        for (group, expected) in [
            (json!({ "Meta": { "muster_surge": "false" } }), None),
            (json!({ "EphemeralDisk": { "Migrate": true } }), Some(Err(NoSurge::StickyDisk))),
            (json!({ "Count": 1, "Scaling": { "Max": 1 } }), Some(Err(NoSurge::AtMaximum))),
            (json!({ "Update": { "MaxParallel": 1, "HealthCheck": "manual" } }), Some(Err(NoSurge::ManualHealth))),
            (volume("csi", "single-node-writer"), Some(Err(NoSurge::ExclusiveVolume("db".into())))),
            (volume("csi", "multi-node-multi-writer"), Some(Ok(()))),
            (volume("host", ""), Some(Ok(()))),
        ] {
            assert_eq!(surge(json!({ "muster_surge": "true" }), group.clone()), expected, "{group}");
        }
    }
}
