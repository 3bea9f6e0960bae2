//! Which allocations may still have a process on their node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use muster_http::{Connection, Request};
use muster_planner::Task;
use muster_reconciler::ports::Result;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    READ_JOB,
    disk::{Disk, Replacement},
    volume::Claim,
};

/// How long an ended allocation's task may wait for its turn. A client starts it as soon as the others are dead.
const TURN_WAIT: SignedDuration = SignedDuration::from_mins(1);
/// How long such a task may then go without news: as long as a client gives the download of an artifact.
const SETUP_WAIT: SignedDuration = SignedDuration::from_mins(30);

/// The few fields that matter. The rest of the job, with its environment and templates, is never held.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "NodeID", default)]
    node: String,
    namespace: String,
    name: String,
    #[serde(default)]
    task_group: String,
    #[serde(default)]
    modify_time: i64,
    #[serde(default)]
    pub modify_index: u64,
    #[serde(default)]
    next_allocation: String,
    #[serde(rename = "FollowupEvalID", default)]
    followup_evaluation: String,
    reschedule_tracker: Option<RescheduleTracker>,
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
    #[serde(default)]
    failed: bool,
    #[serde(default, deserialize_with = "crate::or_empty")]
    events: Vec<TaskEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskEvent {
    r#type: EventType,
}

/// The two that a task can have before its turn has come.
#[derive(PartialEq, Deserialize)]
enum EventType {
    Received,
    Killing,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RescheduleTracker {
    #[serde(default)]
    last_reschedule: String,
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
    ephemeral_disk: Option<EphemeralDisk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EphemeralDisk {
    #[serde(default)]
    migrate: bool,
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
    /// Reads one, unless it has been collected or our token may not see it.
    pub async fn read(connection: &Connection, id: &str) -> Result<Option<Self>> {
        let request = Request::get(&["allocation", id]).needs(READ_JOB);
        let response = connection.send_unless(request, &["alloc not found", "Unknown allocation"]).await?;
        response.map(|response| response.json()).transpose()
    }

    /// The task that it is, unless it has really ended.
    pub fn task(&self, now: Timestamp) -> Option<Task> {
        self.may_run(now).then(|| Task {
            name: self.label(),
            system: self.job.as_ref().is_some_and(Job::stops_last),
            stays_put: self.job.as_ref().is_some_and(|job| matches!(job.r#type.as_str(), "batch" | "sysbatch")),
            // A drain passes over an allocation that has one of these statuses.
            stopping: self.desired_status != "run"
                || matches!(self.client_status.as_str(), "complete" | "failed" | "lost"),
            needs_prompting: false,
        })
    }

    /// The CSI volumes that it uses.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        let volumes = self.group().into_iter().flat_map(|group| group.volumes.values());
        let index = self.name.rfind('[').and_then(|start| self.name.get(start..)).unwrap_or_default();
        volumes.filter(|volume| volume.r#type == "csi").map(move |volume| Claim {
            namespace: self.namespace.clone(),
            volume: format!("{}{}", volume.source, if volume.per_alloc { index } else { "" }),
            allocation: self.id.clone(),
            changed: self.changed(),
        })
    }

    /// Its ephemeral disk, if another allocation may come to copy that.
    pub fn disk(&self) -> Option<Disk> {
        let has_no_room = |tracker: &RescheduleTracker| tracker.last_reschedule == "no placement";
        let replacement = match self.client_status.as_str() {
            _ if !self.migrates() => return None,
            _ if !self.next_allocation.is_empty() => Replacement::Placed(self.next_allocation.clone()),
            "failed" if self.reschedule_tracker.as_ref().is_some_and(has_no_room) => Replacement::Blocked,
            _ if !self.followup_evaluation.is_empty() => Replacement::Delayed(self.followup_evaluation.clone()),
            "failed" if self.desired_status == "run" => Replacement::Undecided,
            // A drain stops an allocation and places its replacement in one step. If there is no room just then, the
            // one that is placed later is not linked to it, and copies nothing.
            _ => return None,
        };
        Some(Disk { label: self.label(), changed: self.changed(), replacement })
    }

    /// Whether it has yet to finish copying the disk of the allocation that it replaces on `node`.
    ///
    /// Nomad does not report the copy. But the client sets up no task until it has succeeded or failed.
    pub fn is_copying_from(&self, node: &str) -> bool {
        // One that is stopped copies on, and its own replacement then gets the data from it.
        let is_wanted = self.desired_status == "run" || !self.next_allocation.is_empty();
        let has_begun = self.client_status != "pending" || self.task_states.values().any(TaskState::has_begun);
        self.node != node && self.migrates() && is_wanted && !has_begun
    }

    fn may_run(&self, now: Timestamp) -> bool {
        let mut states = self.task_states.values().map(|task| task.state.as_str());
        match self.client_status.as_str() {
            // An allocation fails with its first task, while the others are still being stopped.
            "complete" | "failed" => states.any(|state| state == "running") || self.may_start_a_task(now),
            // The server's verdict on a silent node. Only the node's own report shows that the tasks ended.
            "lost" => self.task_states.is_empty() || states.any(|state| state != "dead"),
            _ => true,
        }
    }

    /// Whether the client of a complete or failed allocation still has a task to start, or to restart: a poststop
    /// task, or one that it has yet to kill. Older clients may report a waiting poststop task with no state at all.
    fn may_start_a_task(&self, now: Timestamp) -> bool {
        // A client that cannot add or restore an allocation fails it as a whole, and never looks at its tasks again.
        let is_abandoned = self.client_status == "failed" && !self.task_states.values().any(|task| task.failed);
        let quiet = now.duration_since(self.changed());
        let mut waiting = self.task_states.values().filter(|task| task.state != "dead");
        !is_abandoned && waiting.any(|task| quiet < if task.has_begun() { SETUP_WAIT } else { TURN_WAIT })
    }

    fn migrates(&self) -> bool {
        self.group().and_then(|group| group.ephemeral_disk.as_ref()).is_some_and(|disk| disk.migrate)
    }

    fn group(&self) -> Option<&JobGroup> {
        self.job.as_ref()?.task_groups.iter().find(|group| group.name == self.task_group)
    }

    fn label(&self) -> String {
        format!("{}/{} ({})", self.namespace, self.name, self.id.split('-').next().unwrap_or_default())
    }

    fn changed(&self) -> Timestamp {
        Timestamp::from_nanosecond(self.modify_time.into()).unwrap_or_default()
    }
}

impl TaskState {
    fn has_begun(&self) -> bool {
        self.events.iter().any(|event| event.r#type == EventType::Other)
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
        serde_json::from_value::<Allocation>(allocation).unwrap().task(Timestamp::now())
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
    fn a_waiting_task_counts_only_while_its_client_may_yet_start_it() {
        // The allocation's status, whether its main task failed, the other task, and the minutes since any news.
        let cases = [
            ("failed", true, ("pending", "Received"), 0, true),
            ("failed", true, ("pending", "Received"), 2, false),
            ("failed", true, ("pending", "Downloading Artifacts"), 29, true),
            ("failed", true, ("pending", "Restarting"), 31, false),
            ("failed", true, ("running", "Started"), 600, true),
            ("failed", true, ("dead", "Terminated"), 0, false),
            ("failed", false, ("pending", "Received"), 0, false),
            ("complete", false, ("", "Received"), 0, true),
            ("complete", false, ("", "Received"), 2, false),
        ];
        for case @ (status, failed, (state, event), minutes, listed) in cases {
            let allocation = json!({
                "ID": "a", "Namespace": "default", "Name": "a", "DesiredStatus": "run", "ClientStatus": status,
                "TaskStates": {
                    "main": { "State": "dead", "Failed": failed },
                    "upload": { "State": state, "Events": [{ "Type": event }] },
                },
            });
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
            let task = serde_json::from_value::<Allocation>(allocation).unwrap().task(now);
            assert_eq!(task.map(|task| task.stopping), listed.then_some(true), "{case:?}");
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
