//! A job that only takes up room, and is submitted whether or not there is any.

use anyhow::Result;

use crate::Cluster;

const QUICK_HEALTH: &str = "update {\n  min_healthy_time = \"1s\"\n}\nmigrate {\n  min_healthy_time = \"1s\"\n}\n";

/// A job whose copies sleep. Its one group is `main`.
#[derive(Debug, Clone, Copy)]
pub struct Load<'a> {
    /// Its job's id.
    pub name: &'a str,
    /// Its type, such as `batch`.
    pub kind: &'a str,
    /// Its count.
    pub copies: usize,
    /// In MB. A `large` client has 4096.
    pub memory: u32,
    /// More HCL for its group.
    pub more: &'a str,
}

impl<'a> Load<'a> {
    /// A service with so many copies, of which a `large` client has room for one.
    pub const fn nodes(name: &'a str, copies: usize) -> Self {
        Self { name, kind: "service", copies, memory: 3000, more: "" }
    }

    /// Submits it, and waits for nothing.
    pub async fn submit(self, cluster: &Cluster) -> Result<()> {
        let Self { name, kind, copies, memory, more } = self;
        let health = if kind == "service" { QUICK_HEALTH } else { "" };
        let hcl = format!(
            r#"
job "{name}" {{
  type = "{kind}"
  group "main" {{
    count = {copies}
    {more}
    {health}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sleep"
        args    = ["86400"]
      }}
      resources {{
        memory = {memory}
      }}
    }}
  }}
}}"#
        );
        cluster.run_job(&hcl).await
    }

    /// Whether all its copies run.
    pub async fn runs(self, cluster: &Cluster) -> Result<bool> {
        Ok(cluster.running_on(self.name).await?.len() == self.copies)
    }

    /// Stops it.
    pub async fn stop(self, cluster: &Cluster) -> Result<()> {
        cluster.nomad().delete(&format!("/v1/job/{}", self.name)).await.map(drop)
    }
}
