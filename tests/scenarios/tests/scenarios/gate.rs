//! Keeps back the agents of instances that a group launches by itself.

use std::{fs, path::PathBuf};

use anyhow::Result;
use muster_sandbox::{START_AGENTS, Sandbox};

/// While it is shut, [`Gate::script`] starts nothing.
pub struct Gate(PathBuf);

impl Gate {
    /// A script that starts the agents as soon as no gate is shut.
    pub fn script() -> String {
        format!("while [ -e ../gate ]; do sleep 0.2; done\n{START_AGENTS}")
    }

    pub fn shut(sandbox: &Sandbox) -> Result<Self> {
        let path = sandbox.cluster.directory().join("gate");
        fs::write(&path, "")?;
        Ok(Self(path))
    }

    pub fn open(self) -> Result<()> {
        Ok(fs::remove_file(self.0)?)
    }
}
