//! Jobs whose tasks stop when the test lets them, so that no test has to race one.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use muster_sandbox::{Instance, Sandbox};

use crate::platform::Platform;

/// A job to run.
pub struct JobSpec {
    pub name: &'static str,
    pub kind: &'static str,
    pub copies: usize,
    lingers: bool,
    pub is_pinned: bool,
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
    pub async fn run_on<P: Platform>(self, sandbox: &Sandbox<P>, instances: &[&Instance]) -> Result<Job> {
        let job = Job { name: self.name, directory: sandbox.aws.shared_directory().join(self.name) };
        fs::create_dir(&job.directory)?;
        if !self.lingers {
            job.let_stop()?;
        }
        P::submit(sandbox, &self, instances, job.directory.to_str().context("the path is not text")?).await?;
        let runs = async || {
            let reported = P::running_on(sandbox, job.name).await?;
            Ok(instances.iter().all(|on| job.has_started_on(on) && reported.iter().any(|id| id == on.name())))
        };
        sandbox.eventually(&format!("{} runs", job.name), runs).await?;
        Ok(job)
    }
}

/// Takes the job's directory, and the instance's id.
pub const TASK: &str = r#"cd "$1"
trap 'touch "told-$2"; until [ -e may-stop ]; do sleep 0.2; done; exit' TERM
touch "started-$2"
while :; do sleep 600 & wait; done"#;

/// A job that runs.
pub struct Job {
    name: &'static str,
    directory: PathBuf,
}

impl Job {
    /// Whether it has a live process on the instance, whatever its orchestrator says.
    pub fn runs_on(&self, instance: &Instance) -> bool {
        instance.host().tasks().iter().any(|task| task.job == self.name)
    }

    /// Whether it has ever run on the instance.
    pub fn has_started_on(&self, instance: &Instance) -> bool {
        self.has_mark("started", instance)
    }

    /// Whether its task on the instance has had its stop signal.
    pub fn was_told_to_stop(&self, instance: &Instance) -> bool {
        self.has_mark("told", instance)
    }

    /// Waits for that signal.
    pub async fn await_stop_signal<C>(&self, sandbox: &Sandbox<C>, instance: &Instance) -> Result<()> {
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
