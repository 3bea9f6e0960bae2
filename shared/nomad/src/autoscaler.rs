//! Finding the Auto Scaling groups that nomad-autoscaler sizes.
//!
//! Its policies for nodes are files, which no API lists. But it usually runs as a job, with those files as templates.

use std::{collections::BTreeSet, sync::Arc};

use muster_http::Request;
use muster_planner::{GroupName, JobId};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::{
    Nomad, READ_JOB, or_empty,
    workload::{NO_SUCH_JOB, job_request},
};

/// Reading every job would take too long in a large cluster.
const LIKELY: &str = r#"ClientStatus == "running" and (JobID matches "(?i)scaler" or TaskGroup matches "(?i)scaler")"#;
const MOST_JOBS: usize = 20;

#[derive(Deserialize)]
struct Stub {
    #[serde(rename = "Namespace")]
    namespace: Arc<str>,
    #[serde(rename = "JobID")]
    job: Arc<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    #[serde(default, deserialize_with = "or_empty")]
    task_groups: Vec<TaskGroup>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskGroup {
    #[serde(default, deserialize_with = "or_empty")]
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    #[serde(default, deserialize_with = "or_empty")]
    templates: Vec<Template>,
}

#[derive(Deserialize)]
struct Template {
    #[serde(default, rename = "EmbeddedTmpl")]
    text: String,
}

impl Nomad {
    /// Each group that a policy in a running job's templates sizes, with that job. Only jobs with `scaler` in their own
    /// name, or in a task group's, are read.
    pub async fn autoscaled_groups(&self) -> Result<BTreeSet<(GroupName, JobId)>> {
        let list = Request::get(&["allocations"]).query("namespace", "*").query("filter", LIKELY);
        let list = list.query("task_states", false).needs(READ_JOB).slow();
        let stubs: Vec<Stub> = self.connection.send(list).await?.json()?;
        let jobs = BTreeSet::from_iter(stubs.into_iter().map(|one| JobId { namespace: one.namespace, name: one.job }));
        let mut found = BTreeSet::new();
        for id in jobs.iter().take(MOST_JOBS) {
            let Some(answer) = self.connection.send_unless(job_request(id, None), NO_SUCH_JOB).await? else { continue };
            let tasks = answer.json::<Job>()?.task_groups.into_iter().flat_map(|group| group.tasks);
            for template in tasks.flat_map(|task| task.templates) {
                found.extend(sized_by(&template.text).into_iter().map(|group| (group.into(), id.clone())));
            }
        }
        Ok(found)
    }
}

/// The groups that the policies of one file size. One that does not say `enabled = true`, or is a dry run, sizes nothing.
fn sized_by(file: &str) -> Vec<&str> {
    let lines = Vec::from_iter(file.lines().map(str::trim));
    let policies = lines.chunk_by(|_, next| !next.starts_with("scaling "));
    let active = policies
        .filter(|policy| setting(policy, "enabled") == Some("true") && setting(policy, "dry-run") != Some("true"));
    active.filter_map(|policy| setting(policy, "aws_asg_name")).collect()
}

/// The value of the first line of the form `key = value`.
fn setting<'a>(lines: &[&'a str], key: &str) -> Option<&'a str> {
    let value = lines.iter().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='))?.trim_start();
    match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split_whitespace().next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_policy_that_acts_counts() {
        let policy = |enabled: &str, target: &str| {
            format!("scaling \"p\" {{\n  {enabled}\n  policy {{\n    target \"aws-asg\" {{\n{target}\n}}\n}}\n}}\n")
        };
        let file = [
            policy("enabled = true", "dry-run = \"false\"\n  aws_asg_name   = \"web 1\" # ours"),
            policy("enabled = false # for now", "aws_asg_name = \"disabled\""),
            policy("", "aws_asg_name = \"never enabled\""),
            policy("enabled = true", "aws_asg_name = \"rehearsed\"\ndry-run = \"true\""),
            policy("enabled=true", "# aws_asg_name = \"former\"\naws_asg_name=\"batch\""),
        ];
        assert_eq!(sized_by(&file.concat()), ["web 1", "batch"]);
    }
}
