//! Finds processes by a variable that they inherited, which holds however they were orphaned or detached.

use std::{fs, time::Duration};

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// A live process.
pub(super) struct Process {
    pid: Pid,
    environment: Vec<u8>,
}

impl Process {
    /// Every process whose variable `name` is `value`.
    pub fn marked(name: &str, value: &str) -> Vec<Self> {
        let read = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            Some(Self { pid, environment: fs::read(entry.path().join("environ")).ok()? })
        };
        let all = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read);
        all.filter(|process| process.variable(name) == Some(value)).collect()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        words(&self.environment).find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it was started as `program subcommand …`.
    pub fn runs(&self, program: &str, subcommand: &str) -> bool {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid.as_raw_nonzero())).unwrap_or_default();
        let mut arguments = words(&line);
        arguments.next().and_then(|path| path.rsplit('/').next()) == Some(program)
            && arguments.next() == Some(subcommand)
    }

    pub fn signal(&self, signal: Signal) {
        // The only failure is that it has just ended.
        let _ = kill_process(self.pid, signal);
    }
}

/// Kills what `find` gives until it gives nothing, twice running: a process in mid-exec shows no environment.
pub(super) async fn kill_all(find: impl Fn() -> Vec<Process>) -> Result<()> {
    let mut was_empty = false;
    for _ in 0..1000 {
        let processes = find();
        if was_empty && processes.is_empty() {
            return Ok(());
        }
        was_empty = processes.is_empty();
        processes.iter().for_each(|process| process.signal(Signal::KILL));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("some processes outlive SIGKILL")
}

fn words(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes.split(|byte| *byte == 0).filter_map(|word| str::from_utf8(word).ok())
}
