//! Nomad.

use anyhow::Result;
use muster_sandbox::{Cluster, GroupSpec, Instance, Sandbox, SandboxBuilder};

use super::Platform;
use crate::job::{JobSpec, TASK};

impl Platform for Cluster {
    async fn start(builder: SandboxBuilder) -> Result<Sandbox> {
        builder.without_consul().start().await
    }

    async fn create_workers(sandbox: &Sandbox, _: &str, group: GroupSpec) -> Result<()> {
        sandbox.create_pool(group)
    }

    async fn submit(sandbox: &Sandbox, job: &JobSpec, instances: &[&Instance], directory: &str) -> Result<()> {
        let names = Vec::from_iter(instances.iter().map(|instance| instance.name()));
        let nodes = if job.is_pinned { names.join("|") } else { ".".into() };
        sandbox.cluster.run_job(&hcl(job, &nodes, directory)).await.map(drop)
    }

    async fn running_on(sandbox: &Sandbox, job: &str) -> Result<Vec<String>> {
        sandbox.cluster.running_on(job).await
    }

    async fn takes_work(sandbox: &Sandbox, instance: &Instance) -> Result<Option<bool>> {
        let node = sandbox.cluster.node(instance.name()).await?;
        Ok(node.map(|node| node["Status"] == "ready" && node["SchedulingEligibility"] == "eligible"))
    }
}

fn hcl(job: &JobSpec, nodes: &str, directory: &str) -> String {
    let JobSpec { name, kind, copies, .. } = job;
    let placement = match *kind {
        "service" => SERVICE_SETTINGS,
        _ => "",
    };
    format!(
        r#"
job "{name}" {{
  type = "{kind}"
  constraint {{
    attribute = "${{node.unique.name}}"
    operator  = "regexp"
    value     = "{nodes}"
  }}
  group "main" {{
    count = {copies}
    {placement}
    task "main" {{
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "5m"
      config {{
        command = "/bin/sh"
        args    = ["-c", {TASK:?}, "task", {directory:?}, "${{node.unique.name}}"]
      }}
    }}
  }}
}}"#
    )
}

const SERVICE_SETTINGS: &str = r#"
    spread {
      attribute = "${node.unique.id}"
      weight    = 100
    }
    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }
    migrate {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }"#;
