//! Jobs whose tasks stop when the test lets them, so that no test has to race one.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use muster_sandbox::{Instance, Sandbox};

/// A job to run.
pub struct JobSpec {
    name: &'static str,
    kind: &'static str,
    copies: usize,
    lingers: bool,
    is_pinned: bool,
}

impl JobSpec {
    pub fn service(name: &'static str) -> Self {
        Self { name, kind: "service", copies: 1, lingers: false, is_pinned: false }
    }

    pub fn batch(name: &'static str) -> Self {
        Self { kind: "batch", ..Self::service(name) }
    }

    pub fn system(name: &'static str) -> Self {
        Self { kind: "system", ..Self::service(name) }
    }

    /// Runs this many copies, spread over the nodes.
    pub fn copies(self, copies: usize) -> Self {
        Self { copies, ..self }
    }

    /// Once told to stop, its tasks run on until [`Job::let_stop`].
    pub fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    /// Lets it run only on the instances that [`run_on`](Self::run_on) is given.
    pub fn pinned(self) -> Self {
        Self { is_pinned: true, ..self }
    }

    /// Submits it, and waits until it runs on each of these instances.
    pub async fn run_on(self, sandbox: &Sandbox, instances: &[&Instance]) -> Result<Job> {
        let job = Job { name: self.name, directory: sandbox.cluster.directory().join(self.name) };
        fs::create_dir(&job.directory)?;
        if !self.lingers {
            job.let_stop()?;
        }
        let names = Vec::from_iter(instances.iter().map(|instance| instance.name()));
        let nodes = if self.is_pinned { names.join("|") } else { ".".into() };
        sandbox.cluster.run_job(&self.hcl(&nodes, job.directory.to_str().context("the path is not text")?)).await?;
        let runs = async || {
            let reported = sandbox.cluster.running_on(job.name).await?;
            Ok(instances.iter().all(|on| job.has_mark("started", on) && reported.iter().any(|node| node == on.name())))
        };
        sandbox.eventually(&format!("{} runs", job.name), runs).await?;
        Ok(job)
    }

    fn hcl(&self, nodes: &str, directory: &str) -> String {
        let Self { name, kind, copies, .. } = self;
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

const TASK: &str = r#"cd "$1"
trap 'touch "told-$2"; until [ -e may-stop ]; do sleep 0.2; done; exit' TERM
touch "started-$2"
while :; do sleep 600 & wait; done"#;

/// A job that runs.
pub struct Job {
    name: &'static str,
    directory: PathBuf,
}

impl Job {
    /// Whether it has a live process on the instance, whatever Nomad says.
    pub fn runs_on(&self, instance: &Instance) -> bool {
        instance.host().tasks().iter().any(|task| task.job == self.name)
    }

    /// Whether its task on the instance has had its stop signal.
    pub fn was_told_to_stop(&self, instance: &Instance) -> bool {
        self.has_mark("told", instance)
    }

    /// Waits for that signal.
    pub async fn await_stop_signal(&self, sandbox: &Sandbox, instance: &Instance) -> Result<()> {
        let what = format!("{} is told to stop on {}", self.name, instance.id());
        sandbox.eventually(&what, async || Ok(self.was_told_to_stop(instance))).await
    }

    /// Lets the tasks that are told to stop do so.
    pub fn let_stop(&self) -> Result<()> {
        Ok(fs::write(self.directory.join("may-stop"), "")?)
    }

    fn has_mark(&self, mark: &str, instance: &Instance) -> bool {
        self.directory.join(format!("{mark}-{}", instance.id())).exists()
    }
}
