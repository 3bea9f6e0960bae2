//! The phases that a member goes through.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Cause;

/// Where an instance is on its way into or out of the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Launched, and waiting for its SSM agent to come online.
    WaitingForAgent,
    /// Its pool's script is being sent, or is running.
    Bootstrapping,
    /// Waiting for its node and its Consul agent to join the cluster.
    Joining,
    /// A working member.
    InService,
    /// A working member that is being given its pool's changed recipe.
    Updating,
    /// Its launch failed. It is abandoned as soon as its group's breaker allows.
    Failed,
    /// Leaving: waiting for its nodes, and those of all others that leave, to be cordoned, and for its turn to drain.
    Cordoned,
    /// Its tasks are moving or stopping.
    Draining,
    /// Nothing runs on it, or its time is up. Its hooks are answered as soon as the quorum and its traffic allow.
    Drained,
    /// No hook of ours holds it; EC2 has yet to say that it is gone.
    Released,
    /// Out of service, in the warm pool or in standby. Its nodes stay cordoned until it returns.
    Parked,
    /// Gone, and removed from the cluster.
    CleanedUp,
    /// Alive, but no longer in a group of this cluster.
    Untracked,
    /// A phase that a later release has stored. The record stays as it is until the instance leaves or launches.
    #[serde(other)]
    Unknown,
}

impl Phase {
    /// Whether the instance is on its way in.
    pub fn is_launching(self) -> bool {
        matches!(self, Self::WaitingForAgent | Self::Bootstrapping | Self::Joining)
    }

    /// Whether the instance is on its way out.
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Cordoned | Self::Draining | Self::Drained | Self::Released)
    }

    /// Whether the record only waits to expire.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::CleanedUp | Self::Untracked)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::WaitingForAgent => "waiting for agent",
            Self::Bootstrapping => "bootstrapping",
            Self::Joining => "joining",
            Self::InService => "in service",
            Self::Updating => "updating",
            Self::Failed => "failed",
            Self::Cordoned => "cordoned",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Released => "released",
            Self::Parked => "parked",
            Self::CleanedUp => "cleaned up",
            Self::Untracked => "untracked",
            Self::Unknown => "unknown",
        })
    }
}

/// One entry of a member's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transition {
    /// Counts up from 0, so that a reader can tell what is new after older entries were dropped.
    pub number: u32,
    /// When the phase was entered.
    pub at: Timestamp,
    /// The phase that was entered.
    pub phase: Phase,
    /// Why it was entered.
    pub cause: Cause,
}
