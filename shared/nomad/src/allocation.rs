//! Which allocations may still have a process on their node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_planner::Task;
use serde::{Deserialize, de::IgnoredAny};

use crate::volume::Claim;

/// The few fields that matter. The rest of the job, with its environment and templates, is never held.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    id: String,
    namespace: String,
    name: String,
    #[serde(default)]
    task_group: String,
    #[serde(default)]
    modify_time: i64,
    desired_status: String,
    client_status: String,
    #[serde(default, deserialize_with = "crate::or_empty")]
    task_states: BTreeMap<String, TaskState>,
    job: Option<Job>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    state: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    r#type: String,
    #[serde(default, deserialize_with = "crate::or_empty")]
    task_groups: Vec<JobGroup>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct JobGroup {
    #[serde(default)]
    name: String,
    #[serde(default, deserialize_with = "crate::or_empty")]
    volumes: BTreeMap<String, JobVolume>,
    #[serde(default, deserialize_with = "crate::or_empty")]
    tasks: Vec<JobTask>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct JobVolume {
    r#type: String,
    source: String,
    #[serde(default)]
    per_alloc: bool,
}

#[derive(Deserialize)]
struct JobTask {
    #[serde(rename = "CSIPluginConfig")]
    csi_plugin: Option<IgnoredAny>,
}

impl Allocation {
    /// The task that it is, unless it has really ended.
    pub fn task(&self) -> Option<Task> {
        let short_id = self.id.split('-').next().unwrap_or_default();
        self.may_run().then(|| Task {
            name: format!("{}/{} ({short_id})", self.namespace, self.name),
            system: self.job.as_ref().is_some_and(Job::stops_last),
            stays_put: self.job.as_ref().is_some_and(|job| matches!(job.r#type.as_str(), "batch" | "sysbatch")),
            stopping: self.desired_status != "run" || self.client_status == "lost",
            needs_prompting: false,
        })
    }

    /// The CSI volumes that it used, once it has ended.
    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let groups = self.job.iter().filter(|_| !self.may_run()).flat_map(|job| &job.task_groups);
        let volumes = groups.filter(|group| group.name == self.task_group).flat_map(|group| group.volumes.values());
        let index = self.name.rfind('[').and_then(|start| self.name.get(start..)).unwrap_or_default();
        volumes.filter(|volume| volume.r#type == "csi").map(move |volume| Claim {
            namespace: &self.namespace,
            volume: format!("{}{}", volume.source, if volume.per_alloc { index } else { "" }),
            allocation: &self.id,
            changed: Timestamp::from_nanosecond(self.modify_time.into()).unwrap_or_default(),
        })
    }

    fn may_run(&self) -> bool {
        let mut states = self.task_states.values().map(|task| task.state.as_str());
        match self.client_status.as_str() {
            // An allocation fails with its first task, while the others are still being stopped.
            "complete" | "failed" => states.any(|state| state == "running"),
            // The server's verdict on a silent node. Only the node's own report shows that the tasks ended.
            "lost" => self.task_states.is_empty() || states.any(|state| state != "dead"),
            _ => true,
        }
    }
}

impl Job {
    /// The drainer's own rule. To it a `sysbatch` job is ordinary work: awaited, and stopped at the deadline.
    fn stops_last(&self) -> bool {
        let mut tasks = self.task_groups.iter().flat_map(|group| &group.tasks);
        self.r#type == "system" || tasks.any(|task| task.csi_plugin.is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn task(status: &str, states: &[&str], job: Value) -> Option<Task> {
        let states: BTreeMap<_, _> = states.iter().map(|state| (state, json!({ "State": state }))).collect();
        let allocation = json!({
            "ID": "1a2b3c4d-0000", "Namespace": "default", "Name": "web.main[0]", "DesiredStatus": "run",
            "ClientStatus": status, "TaskStates": states, "Job": job,
        });
        serde_json::from_value::<Allocation>(allocation).unwrap().task()
    }

    #[test]
    fn an_allocation_has_ended_only_when_its_node_says_so() {
        let cases: [(_, &[_], _); 9] = [
            ("pending", &[], true),
            ("unknown", &["running"], true),
            ("a status from the future", &["dead"], true),
            ("lost", &[], true),
            ("lost", &["dead", "pending"], true),
            ("lost", &["dead"], false),
            ("failed", &["dead", "running"], true),
            ("failed", &[], false),
            ("complete", &["dead"], false),
        ];
        for (status, states, listed) in cases {
            assert_eq!(task(status, states, Value::Null).is_some(), listed, "{status} {states:?}");
        }
    }

    #[test]
    fn a_storage_plugin_stops_last_whatever_its_jobs_type() {
        let service =
            |plugin| json!({ "Type": "service", "TaskGroups": [{ "Tasks": [{ "CSIPluginConfig": plugin }] }] });
        assert!(task("running", &[], service(json!({ "ID": "ebs" }))).unwrap().system);
        assert!(!task("running", &[], service(Value::Null)).unwrap().system);
    }
}
