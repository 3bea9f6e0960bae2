//! The settings of the built-in bootstrap.

use serde::{Deserialize, Serialize};

/// The settings of the built-in bootstrap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSettings {}

impl NodeSettings {
    /// Whether Nomad's version is left to its servers.
    pub fn follows_nomad_servers(&self) -> bool {
        true
    }

    /// Whether Consul is set up, and its version is left to its servers.
    pub fn follows_consul_servers(&self) -> bool {
        false
    }
}
