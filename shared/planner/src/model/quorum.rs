//! Servers, as their Raft sees them.

use std::{fmt, net::IpAddr};

use crate::{InstanceId, PeerId};

/// A set of servers that decides by majority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RaftGroup {
    /// The orchestrator's servers.
    Orchestrator,
    /// Consul's.
    Registry,
}

impl fmt::Display for RaftGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Orchestrator => "the orchestrator",
            Self::Registry => "Consul",
        })
    }
}

/// A server in a peer set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// Its id.
    pub id: PeerId,
    /// Its name, perhaps followed by a dot and a domain or region.
    pub name: String,
    /// Its Raft address.
    pub address: Option<IpAddr>,
    /// Whether gossip hears from it.
    pub alive: bool,
    /// Whether it keeps up with the leader.
    pub healthy: bool,
    /// Whether it counts towards the majority.
    pub voter: bool,
    /// Whether it leads.
    pub leader: bool,
    /// Whether it can be taken out of the peer set while it runs, and so is before it goes.
    pub resigns: bool,
}

impl Peer {
    /// The instance that it is named after.
    pub fn instance(&self) -> Option<InstanceId> {
        self.name.split('.').next()?.parse().ok()
    }

    /// Whether the majority can rest on it.
    pub fn is_healthy_voter(&self) -> bool {
        self.alive && self.healthy && self.voter
    }
}
