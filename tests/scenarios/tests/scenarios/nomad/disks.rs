//! Ephemeral disks that a replacement copies from the old node, after the old allocation has ended.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use muster_nomad::Nomad;
use muster_planner::{NodeId, Scope};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{Cluster, Host, throughout};

use super::{INSTANCE, NOMAD_ALONE, drain_in, only_node};
use crate::connection::Setup;

/// It fails once its data holds a file named `fail`, and is then replaced five seconds later.
const JOB: &str = r#"
job "cache" {
  datacenters = ["dc1"]
  group "main" {
    ephemeral_disk {
      migrate = true
      sticky  = true
    }
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      delay          = "5s"
      delay_function = "constant"
      unlimited      = true
    }
    task "serve" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "until rm $NOMAD_ALLOC_DIR/data/fail 2>/dev/null; do sleep 0.2; done; exit 1"]
      }
    }
  }
}"#;

/// A node on which the job runs, and has data.
struct Old {
    cluster: Cluster,
    host: Host,
    nomad: Nomad,
    node: NodeId,
    allocation: String,
}

impl Old {
    async fn start() -> Result<Self> {
        let cluster = Cluster::start_with(NOMAD_ALONE).await?;
        let host = cluster.start_client(INSTANCE).await?;
        cluster.run_job(JOB).await?;
        let allocation = cluster.eventually("it runs", async || Ok(host.tasks().pop())).await?.allocation;
        fs::write(data(&host, &allocation).join("rows"), "precious")?;
        let nomad = Setup::of(&cluster).nomad()?;
        Ok(Self { node: only_node(&nomad).await?.id, cluster, host, nomad, allocation })
    }

    async fn names(&self) -> Result<Vec<String>> {
        Ok(self.nomad.tasks(&self.node, None).await?.0.into_iter().map(|task| task.name).collect())
    }

    async fn await_status(&self, status: &str) -> Result<()> {
        let path = format!("/v1/allocation/{}", self.allocation);
        self.cluster
            .eventually(status, async || Ok(self.cluster.nomad().get(&path).await?["ClientStatus"] == status))
            .await
    }

    /// Follows the node as a drain does, and powers it off as soon as it is empty.
    async fn release(&self) -> Result<()> {
        let mut cursor = None;
        let is_empty = async || {
            let (tasks, next) = self.nomad.tasks(&self.node, cursor).await?;
            cursor = Some(next);
            Ok(tasks.is_empty())
        };
        self.cluster.eventually("the node is empty", is_empty).await?;
        self.host.power_off().await
    }

    async fn rows_on(&self, new: &Host) -> Result<String> {
        let replacement = self.cluster.eventually("it runs again", async || Ok(new.tasks().pop())).await?;
        fs::read_to_string(data(new, &replacement.allocation).join("rows")).context("the replacement has no data")
    }
}

fn data(host: &Host, allocation: &str) -> PathBuf {
    host.directory().join(format!("nomad/alloc/{allocation}/alloc/data"))
}

#[tokio::test]
async fn a_disk_holds_its_node_until_the_replacement_has_copied_it() -> Result<()> {
    let old = Old::start().await?;
    let new = old.cluster.start_client("new").await?;
    // The copy stalls at a named pipe until something writes to it.
    let pipe = data(&old.host, &old.allocation).join("pipe");
    old.host.run(&format!("mkfifo {pipe:?}")).await?;
    old.nomad.drain(&old.node, drain_in(3600, Scope::Work)).await?;
    old.await_status("complete").await?;

    let name = format!("disk of default/cache.main[0] ({}), until its replacement has copied it", &old.allocation[..8]);
    assert_eq!(old.names().await?, [name.as_str()]);
    throughout(Duration::from_secs(2), "it is awaited", async || Ok(old.names().await? == [name.as_str()])).await?;
    let (tasks, _) = old.nomad.tasks(&old.node, None).await?;
    assert!(tasks.iter().all(|task| task.stopping && task.stays_put && !task.system));

    let unblock = format!(": >{pipe:?}");
    futures::try_join!(old.release(), new.run(&unblock))?;
    assert_eq!(old.rows_on(&new).await?, "precious");
    assert_eq!(Setup::of(&old.cluster).nomad()?.tasks(&old.node, None).await?.0, [], "as a cold start sees it");
    Ok(())
}

#[tokio::test]
async fn a_failed_allocations_disk_waits_for_a_replacement_that_is_yet_to_be_placed() -> Result<()> {
    let old = Old::start().await?;
    let new = old.cluster.start_client("new").await?;
    old.nomad.cordon(&old.node).await?;
    fs::write(data(&old.host, &old.allocation).join("fail"), "")?;
    old.await_status("failed").await?;
    old.release().await?;
    assert_eq!(old.rows_on(&new).await?, "precious");
    Ok(())
}

#[tokio::test]
async fn a_disk_that_nomad_will_never_copy_does_not_hold_its_node() -> Result<()> {
    let old = Old::start().await?;
    old.nomad.drain(&old.node, drain_in(3600, Scope::Work)).await?;
    old.await_status("complete").await?;
    assert_eq!(old.names().await?, [""; 0]);

    // A drained allocation that finds no room at once is not linked to the one that is placed later.
    let new = old.cluster.start_client("new").await?;
    let error = old.rows_on(&new).await.unwrap_err();
    assert_eq!(error.to_string(), "the replacement has no data");
    Ok(())
}
