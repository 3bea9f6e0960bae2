//! What an instance runs.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::Council;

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
}

impl Role {
    const ALL: [Self; 4] = [Self::NomadClient, Self::ConsulClient, Self::NomadServer, Self::ConsulServer];

    /// The role as the tag spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NomadClient => "nomad-client",
            Self::ConsulClient => "consul-client",
            Self::NomadServer => "nomad-server",
            Self::ConsulServer => "consul-server",
        }
    }

    /// Whether the orchestrator has a node for such an instance.
    pub fn takes_work(self) -> bool {
        self == Self::NomadClient
    }

    /// Whether the registry, if there is one, must have an agent for it.
    pub fn needs_agent(self) -> bool {
        self != Self::NomadServer
    }

    /// The servers that it is one of.
    pub fn council(self) -> Option<Council> {
        match self {
            Self::NomadServer => Some(Council::Orchestrator),
            Self::ConsulServer => Some(Council::Registry),
            Self::NomadClient | Self::ConsulClient => None,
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
