//! Servers, as their Raft sees them.

use std::{fmt, net::IpAddr};

use crate::{InstanceId, PeerId};

/// A set of servers that decides by majority. A host may be a server in both.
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
    /// Whether it can be demoted while it runs, as a swarm's manager can. If so, that is done before its release.
    pub resigns: bool,
}

impl Peer {
    /// The instance that it is named after.
    pub fn instance(&self) -> Option<InstanceId> {
        self.name.split('.').next()?.parse().ok()
    }

    /// Whether it can be counted on for the majority.
    pub fn is_healthy_voter(&self) -> bool {
        self.alive && self.healthy && self.voter
    }
}
