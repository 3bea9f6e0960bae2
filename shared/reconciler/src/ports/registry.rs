//! The port for Consul.

use async_trait::async_trait;
use muster_planner::{Agent, Traffic};

use super::{call::Result, quorum::Quorum};

/// The service registry, which is Consul. Its reads may lag.
#[async_trait(?Send)]
pub trait Registry: Quorum {
    /// Every agent, or `None` if this cluster has no registry.
    async fn agents(&self) -> Result<Option<Vec<Agent>>>;

    /// The lowest version that a live server runs.
    async fn version(&self) -> Result<String>;

    /// Whether the agent of this name has services outside the orchestrator, and who put it into maintenance.
    async fn traffic(&self, name: &str) -> Result<Traffic>;

    /// Calls the agent itself, to put it into maintenance or take it out. It is a fault if a different agent answers at
    /// that address.
    async fn maintain(&self, agent: &Agent, enable: bool) -> Result<()>;

    /// Removes an agent whose instance is gone. If the name is unknown, or now belongs to another agent, this does
    /// nothing and succeeds.
    async fn remove(&self, agent: &Agent) -> Result<()>;
}
