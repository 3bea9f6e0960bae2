//! A pool's bootstrap, as Run Command carries it out.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CommandId, Fingerprint, InstanceId};

/// One of Muster's bootstrap commands, on one instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// The instance.
    pub instance: InstanceId,
    /// The command.
    pub command: CommandId,
    /// When Run Command took it.
    pub taken: Timestamp,
    /// The recipe that it carries out.
    pub recipe: Fingerprint,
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
