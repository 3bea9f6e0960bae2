//! The settings of a bootstrap that needs a join token, which the orchestrator supplies at each launch.

use serde::{Deserialize, Serialize};

/// The settings of a swarm's bootstrap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinSettings {
    /// What only a server has.
    pub server: Option<ServerSettings>,
    /// Whether the container engine is installed, if the image has none.
    pub installs: bool,
    /// The user's own first step.
    pub before: Option<String>,
    /// The user's own last step.
    pub after: Option<String>,
}

/// What a server needs to join.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerSettings {
    /// Whether one of these servers starts the cluster, if there is none.
    pub may_found: bool,
    /// The path in Parameter Store of the certificates for its API. With none, the image must open the API.
    pub credentials: Option<String>,
    /// The port of that API.
    pub port: u16,
    /// The range from which a cluster that it starts takes its own networks.
    pub address_pool: String,
}
