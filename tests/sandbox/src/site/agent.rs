//! One agent's process, and the faults that can befall it.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::{
    Host,
    process::{Process, kill_all},
};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// The Nomad or Consul agent of a host, whoever started it. Its tasks run on, whatever is done to it.
pub struct Agent<'a> {
    host: &'a Host,
    program: &'static str,
    configuration: &'static str,
}

impl<'a> Agent<'a> {
    pub(super) fn nomad(host: &'a Host) -> Self {
        Self { host, program: "nomad", configuration: "-config=nomad.hcl" }
    }

    pub(super) fn consul(host: &'a Host) -> Self {
        Self { host, program: "consul", configuration: "-config-file=consul.json" }
    }

    /// Starts it with the data that it had, and does not wait for it to be ready.
    pub fn start(&self) -> Result<()> {
        let mut command = self.host.command(self.program);
        command.args(["agent", self.configuration]);
        self.host.spawn_logged(&mut command, &format!("{}.log", self.program)).map(drop)
    }

    /// Whether its process exists, frozen or not.
    pub fn is_running(&self) -> bool {
        !self.processes().is_empty()
    }

    /// Ends it with SIGKILL.
    pub async fn kill(&self) -> Result<()> {
        kill_all(|| self.processes()).await
    }

    /// Sends it SIGTERM, as a system that shuts down does, and gives it time to end.
    pub(super) async fn shut_down(&self) {
        self.processes().iter().for_each(|process| process.signal(Signal::TERM));
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.is_running() && Instant::now() < deadline {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Kills it and starts it again.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        self.start()
    }

    /// Suspends it: connections are accepted and never answered.
    pub fn freeze(&self) {
        self.processes().iter().for_each(|process| process.signal(Signal::STOP));
    }

    /// Lets it go on after [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.processes().iter().for_each(|process| process.signal(Signal::CONT));
    }

    fn processes(&self) -> Vec<Process> {
        self.host.processes().into_iter().filter(|process| process.runs(self.program, "agent")).collect()
    }
}
