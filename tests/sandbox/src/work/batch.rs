//! A batch job that runs until it is allowed to finish.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::Cluster;

/// Like much real work, it exits cleanly when it is told to stop, with its work undone.
const SCRIPT: &str = r#"cd "$0"
trap 'exit 0' TERM
echo >>started
until [ -e may-finish ]; do sleep 0.2; done
echo >>finished"#;

/// A batch job that runs, with one copy in the group `main`.
pub struct BatchJob {
    directory: PathBuf,
}

impl BatchJob {
    /// What a group needs to forbid a rerun.
    pub const NO_RESCHEDULE: &str = "reschedule {\n  attempts = 0\n  unlimited = false\n}\n";

    /// Submits it with `more` HCL in its group, and waits until it has started.
    pub async fn run(cluster: &Cluster, name: &str, more: &str) -> Result<Self> {
        let job = Self { directory: cluster.directory().join(name) };
        fs::create_dir(&job.directory)?;
        let directory = &job.directory;
        let hcl = format!(
            r#"
job "{name}" {{
  type = "batch"
  group "main" {{
    {more}
    task "main" {{
      driver      = "raw_exec"
      kill_signal = "SIGTERM"
      config {{
        command = "/bin/sh"
        args    = ["-c", {SCRIPT:?}, {directory:?}]
      }}
    }}
  }}
}}"#
        );
        cluster.run_job(&hcl).await?;
        cluster.eventually(&format!("{name} has started"), async || Ok(job.starts() == 1)).await?;
        Ok(job)
    }

    /// Lets its runs finish, from now on.
    pub fn let_finish(&self) -> Result<()> {
        Ok(fs::write(self.directory.join("may-finish"), "")?)
    }

    /// How many runs have started.
    pub fn starts(&self) -> usize {
        self.lines("started")
    }

    /// How many runs have finished their work.
    pub fn finishes(&self) -> usize {
        self.lines("finished")
    }

    fn lines(&self, file: &str) -> usize {
        fs::read_to_string(self.directory.join(file)).map_or(0, |text| text.lines().count())
    }
}
