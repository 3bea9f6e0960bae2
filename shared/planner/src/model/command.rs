//! A pool's bootstrap, as Run Command carries it out.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::settings::bounded;
use crate::{CommandId, InstanceId, PoolName};

/// The settings of a group whose instances Muster bootstraps. A group without any is adopted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// Its name, which is its group's unless the group's `muster:pool` tag gives it.
    pub name: PoolName,
    /// The script that makes an instance join. Without a `#!` line, `sh` runs it.
    pub script: String,
    /// How long the SSM agent may take to accept a command.
    #[serde(default = "five_minutes", deserialize_with = "bounded")]
    pub agent_timeout: SignedDuration,
    /// How long the script may run.
    #[serde(default = "ten_minutes", deserialize_with = "bounded")]
    pub script_timeout: SignedDuration,
    /// How long the node may take to be ready once the script has succeeded.
    #[serde(default = "five_minutes", deserialize_with = "bounded")]
    pub join_timeout: SignedDuration,
}

impl Pool {
    /// A pool with the default timeouts.
    pub fn new(name: PoolName, script: impl Into<String>) -> Self {
        Self {
            name,
            script: script.into(),
            agent_timeout: five_minutes(),
            script_timeout: ten_minutes(),
            join_timeout: five_minutes(),
        }
    }
}

fn five_minutes() -> SignedDuration {
    SignedDuration::from_mins(5)
}

fn ten_minutes() -> SignedDuration {
    SignedDuration::from_mins(10)
}

/// One of Muster's bootstrap commands, on one instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// The instance.
    pub instance: InstanceId,
    /// The command.
    pub command: CommandId,
    /// How far it has come.
    pub status: RunStatus,
}

/// How far a command has come on one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunStatus {
    /// Being delivered, or running.
    Unfinished,
    /// Exited with 0.
    Succeeded,
    /// Ended in any other way.
    Failed,
}

/// How a failed command ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// A few words, such as `exit status 3` or `timed out`.
    pub ending: String,
    /// The end of the script's output, a few kilobytes at most.
    pub output: String,
}
