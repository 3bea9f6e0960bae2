//! A service whose copies listen on a port, and can be made to fail.

use std::{
    fs,
    net::TcpStream,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

use crate::Cluster;

const SCRIPT: &str = include_str!("service.sh");
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// What is wrong with a service's new copies. Those that hang or fail their checks recover when the flaw is mended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// A prestart task does not end.
    Hangs,
    /// The task runs, and does not listen.
    FailsChecks,
    /// The task exits at once.
    Crashes,
}

impl Flaw {
    /// Every flaw.
    pub const ALL: [Self; 3] = [Self::Hangs, Self::FailsChecks, Self::Crashes];

    fn file(self) -> &'static str {
        match self {
            Self::Hangs => "hangs",
            Self::FailsChecks => "fails-checks",
            Self::Crashes => "crashes",
        }
    }
}

/// A service to run. Its one group is `main`.
#[derive(Debug, Clone, Copy)]
pub struct ServiceSpec {
    /// Its job's id.
    pub name: &'static str,
    /// Its count.
    pub copies: usize,
    /// In MB. A client has 4096.
    pub memory: u32,
    /// How long a copy takes to listen.
    pub starts_in: Duration,
    /// When a copy that does not listen is judged unhealthy.
    pub healthy_deadline: Duration,
    /// More HCL for its group.
    pub more: &'static str,
}

impl ServiceSpec {
    /// What a group needs for a surge.
    pub const SURGE: &str = "meta {\n  muster_surge = \"true\"\n}\n";

    /// One small copy that starts at once.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            copies: 1,
            memory: 32,
            starts_in: Duration::ZERO,
            healthy_deadline: Duration::from_mins(2),
            more: "",
        }
    }

    /// Submits it, and waits until its deployment has succeeded.
    pub async fn run(self, cluster: &Cluster) -> Result<ProbedService> {
        let service = ProbedService { name: self.name, directory: cluster.directory().join(self.name) };
        fs::create_dir_all(service.directory.join("copies"))?;
        fs::write(service.directory.join("task"), SCRIPT)?;
        cluster.run_job(&self.hcl(service.directory.to_str().context("the path is not text")?)).await?;
        service.await_deployment(cluster).await?;
        Ok(service)
    }

    fn hcl(&self, directory: &str) -> String {
        let Self { name, copies, memory, more, .. } = self;
        let (starts_in, deadline) = (self.starts_in.as_secs_f64(), self.healthy_deadline.as_secs());
        let progress_deadline = deadline + 2;
        format!(
            r#"
job "{name}" {{
  group "main" {{
    count = {copies}
    {more}
    update {{
      max_parallel      = {copies}
      min_healthy_time  = "1s"
      healthy_deadline  = "{deadline}s"
      progress_deadline = "{progress_deadline}s"
    }}
    migrate {{
      min_healthy_time = "1s"
      healthy_deadline = "{deadline}s"
    }}
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    reschedule {{
      delay          = "5s"
      delay_function = "constant"
      unlimited      = true
    }}
    network {{
      port "main" {{}}
    }}
    service {{
      provider = "nomad"
      address  = "${{meta.address}}"
      port     = "main"
      check {{
        type     = "tcp"
        interval = "1s"
        timeout  = "5s"
      }}
    }}
    task "prepare" {{
      driver = "raw_exec"
      lifecycle {{
        hook = "prestart"
      }}
      config {{
        command = "/bin/sh"
        args    = ["-c", "while [ -e \"$0/hangs\" ]; do sleep 0.2; done", {directory:?}]
      }}
      resources {{
        memory = 16
      }}
    }}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["{directory}/task", {directory:?}, "${{meta.address}}:${{NOMAD_PORT_main}}", "{starts_in}"]
      }}
      resources {{
        memory = {memory}
      }}
    }}
  }}
}}"#
        )
    }
}

/// A service that runs.
pub struct ProbedService {
    name: &'static str,
    directory: PathBuf,
}

impl ProbedService {
    /// Gives its new copies a flaw.
    pub fn spoil(&self, flaw: Flaw) -> Result<()> {
        Ok(fs::write(self.directory.join(flaw.file()), "")?)
    }

    /// Takes that flaw away.
    pub fn mend(&self, flaw: Flaw) -> Result<()> {
        Ok(fs::remove_file(self.directory.join(flaw.file()))?)
    }

    /// How many copies take a connection now.
    pub fn serving(&self) -> usize {
        let addresses = fs::read_dir(self.directory.join("copies")).into_iter().flatten().flatten();
        addresses.filter(|file| TcpStream::connect(&*file.file_name().to_string_lossy()).is_ok()).count()
    }

    /// Runs `work`, and measures for how long no copy served meanwhile.
    pub async fn outage_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        let mut outage = Duration::ZERO;
        let probe = async {
            loop {
                let (began, is_down) = (Instant::now(), self.serving() == 0);
                tokio::time::sleep(PROBE_INTERVAL).await;
                outage += if is_down { began.elapsed() } else { Duration::ZERO };
            }
        };
        let done = tokio::select! {
            done = work => done?,
            () = probe => bail!("the probe has ended"),
        };
        Ok((done, outage))
    }

    /// Its count, as Nomad has it.
    pub async fn count(&self, cluster: &Cluster) -> Result<u64> {
        let job = cluster.nomad().get(&format!("/v1/job/{}", self.name)).await?;
        job["TaskGroups"][0]["Count"].as_u64().context("the job has no count")
    }

    /// Waits until the deployment of its latest version has succeeded.
    pub async fn await_deployment(&self, cluster: &Cluster) -> Result<()> {
        let has_succeeded = async || {
            let job = cluster.nomad().get(&format!("/v1/job/{}", self.name)).await?;
            let latest = cluster.nomad().get(&format!("/v1/job/{}/deployment", self.name)).await?;
            Ok(latest["Status"] == "successful" && latest["JobVersion"] == job["Version"])
        };
        cluster.eventually(&format!("{} is deployed", self.name), has_succeeded).await
    }
}
