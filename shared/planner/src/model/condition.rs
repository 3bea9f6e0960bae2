//! What is wrong with the node of an instance in service.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Why the node of an instance in service takes no work, and since when Muster has seen that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCondition {
    /// What is wrong.
    pub kind: ConditionKind,
    /// When that was first seen.
    pub since: Timestamp,
}

/// Why the node of an instance in service takes no work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConditionKind {
    /// The servers do not hear from it, or have forgotten it.
    Down,
    /// Someone other than Muster has cordoned it.
    Cordoned,
    /// What a later release has stored. The next pass replaces it.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for ConditionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "its node is down",
            Self::Cordoned => "its node is cordoned, and not by Muster",
            Self::Unknown => "its node takes no work",
        })
    }
}
