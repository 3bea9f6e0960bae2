//! What an instance runs.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{RaftGroup, Service};

/// What an instance runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A Nomad client, with a Consul agent beside it if the cluster has Consul.
    NomadClient,
    /// A Consul agent alone.
    ConsulClient,
    /// A Nomad server.
    NomadServer,
    /// A Consul server.
    ConsulServer,
    /// A kubelet.
    KubernetesNode,
    /// A worker of a swarm.
    SwarmWorker,
    /// A manager of a swarm, which runs tasks too.
    SwarmManager,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 7] = [
        Self::NomadClient,
        Self::ConsulClient,
        Self::NomadServer,
        Self::ConsulServer,
        Self::KubernetesNode,
        Self::SwarmWorker,
        Self::SwarmManager,
    ];

    /// The role as the tag spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NomadClient => "nomad-client",
            Self::ConsulClient => "consul-client",
            Self::NomadServer => "nomad-server",
            Self::ConsulServer => "consul-server",
            Self::KubernetesNode => "kubernetes-node",
            Self::SwarmWorker => "swarm-worker",
            Self::SwarmManager => "swarm-manager",
        }
    }

    /// The system that it is a part of.
    pub fn service(self) -> Service {
        match self {
            Self::NomadClient | Self::NomadServer => Service::Nomad,
            Self::ConsulClient | Self::ConsulServer => Service::Consul,
            Self::KubernetesNode => Service::Kubernetes,
            Self::SwarmWorker | Self::SwarmManager => Service::Swarm,
        }
    }

    /// That system, unless it is the registry.
    pub fn orchestrator(self) -> Option<Service> {
        Some(self.service()).filter(|service| *service != Service::Consul)
    }

    /// Whether the orchestrator has a node for such an instance.
    pub fn takes_work(self) -> bool {
        matches!(self, Self::NomadClient | Self::KubernetesNode | Self::SwarmWorker | Self::SwarmManager)
    }

    /// Whether the registry, if there is one, must have an agent for it.
    pub fn needs_agent(self) -> bool {
        matches!(self, Self::NomadClient | Self::ConsulClient | Self::ConsulServer)
    }

    /// The Raft group in which such an instance is a server.
    pub fn raft_group(self) -> Option<RaftGroup> {
        match self {
            Self::NomadServer | Self::SwarmManager => Some(RaftGroup::Orchestrator),
            Self::ConsulServer => Some(RaftGroup::Registry),
            Self::NomadClient | Self::ConsulClient | Self::KubernetesNode | Self::SwarmWorker => None,
        }
    }

    /// Reads roles that are joined with `+`.
    pub fn parse_all(text: &str) -> Result<BTreeSet<Self>, String> {
        let parse = |name: &str| {
            Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known = Self::ALL.map(Self::as_str).join(", ");
                format!("{name:?} is not a role that this release manages; use {known}, joined with +")
            })
        };
        text.split('+').map(str::trim).map(parse).collect()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
