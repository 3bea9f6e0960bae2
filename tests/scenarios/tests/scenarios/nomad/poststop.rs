//! Allocations that Nomad calls failed while their client still has tasks to run.

use std::fs;

use anyhow::{Context, Result};
use muster_planner::Scope;
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::Cluster;
use serde_json::{Value, json};

use super::{INSTANCE, NOMAD_ALONE, drain_in, jobs_on, only_node};
use crate::connection::Setup;

fn task(name: &str, script: &str, blocks: &str) -> String {
    format!(
        r#"
    task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "{script}"]
      }}
      {blocks}
    }}"#
    )
}

/// A batch job that is tried only once.
fn report(tasks: &[String]) -> String {
    format!(
        r#"
job "report" {{
  type = "batch"
  group "main" {{
    restart {{ attempts = 0 }}
    reschedule {{ attempts = 0 }}
    {}
  }}
}}"#,
        tasks.concat()
    )
}

async fn once_failed(cluster: &Cluster) -> Result<Value> {
    let failed = async || Ok(cluster.allocations("report").await?.pop().filter(|one| one["ClientStatus"] == "failed"));
    cluster.eventually("the allocation has failed", failed).await
}

#[tokio::test]
async fn a_failed_allocation_counts_until_its_poststop_task_has_run() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    cluster.start_client(INSTANCE).await?;
    let marks = cluster.directory().display();
    let awaits = |mark: &str| format!("until [ -e {marks}/{mark} ]; do sleep 0.1; done");
    // Its template keeps it pending until the variable exists.
    let poststop = r#"lifecycle { hook = "poststop" }
      template {
        data        = "{{ with nomadVar \"nomad/jobs/report\" }}{{ .bucket }}{{ end }}"
        destination = "local/bucket"
      }"#;
    let upload = format!("touch {marks}/began; {}; touch {marks}/uploaded", awaits("may-end"));
    let tasks = [task("main", &format!("{}; exit 1", awaits("may-fail")), ""), task("upload", &upload, poststop)];
    cluster.run_job(&report(&tasks)).await?;
    cluster.eventually("it runs", async || Ok(!cluster.running_on("report").await?.is_empty())).await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;
    nomad.drain(&id, drain_in(3600, Scope::Work)).await?;

    fs::write(cluster.directory().join("may-fail"), "")?;
    assert_eq!(once_failed(&cluster).await?["TaskStates"]["upload"]["State"], "pending");
    // Nomad's drain is over by now, and another would do nothing for it.
    assert_eq!(jobs_on(&nomad, &id).await?, ["default/report stopping"]);

    cluster.nomad().put("/v1/var/nomad/jobs/report", json!({ "Items": { "bucket": "reports" } })).await?;
    cluster.eventually("the upload begins", async || Ok(cluster.directory().join("began").exists())).await?;
    assert_eq!(jobs_on(&nomad, &id).await?, ["default/report stopping"]);
    fs::write(cluster.directory().join("may-end"), "")?;
    cluster.eventually("nothing is left", async || Ok(jobs_on(&nomad, &id).await?.is_empty())).await?;
    assert!(cluster.directory().join("uploaded").exists());
    Ok(())
}

#[tokio::test]
async fn tasks_that_a_failure_keeps_from_starting_do_not_hold_the_node() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    let host = cluster.start_client(INSTANCE).await?;
    let tasks = [
        task("check", "exit 1", r#"lifecycle { hook = "prestart" }"#),
        task("main", "sleep 600", ""),
        task("announce", "sleep 600", r#"lifecycle { hook = "poststart" }"#),
        task("proxy", "exec sleep 600", "lifecycle {\n hook = \"prestart\"\n sidecar = true\n }"),
    ];
    cluster.run_job(&report(&tasks)).await?;
    let node = once_failed(&cluster).await?["NodeID"].as_str().context("no node")?.into();
    let nomad = Setup::of(&cluster).nomad()?;
    cluster.eventually("nothing is left", async || Ok(jobs_on(&nomad, &node).await?.is_empty())).await?;
    assert_eq!(host.tasks(), []);
    Ok(())
}
