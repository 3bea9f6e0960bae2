//! The port for Consul.

use async_trait::async_trait;
use muster_planner::{Agent, Traffic};

use super::{call::Result, quorum::Quorum};

/// The system in which services are looked up. Its reads may lag.
#[async_trait(?Send)]
pub trait Registry: Quorum {
    /// Every agent, or `None` if this cluster has no registry.
    async fn agents(&self) -> Result<Option<Vec<Agent>>>;

    /// The lowest version that a live server runs.
    async fn version(&self) -> Result<String>;

    /// What is sent to the agent of this name.
    async fn traffic(&self, name: &str) -> Result<Traffic>;

    /// Calls the agent itself, to put it into maintenance or take it out. If another has its address, that is a fault.
    async fn maintain(&self, agent: &Agent, enable: bool) -> Result<()>;

    /// Forgets an agent whose instance is gone. If its name has passed to another agent, or is unknown, this does
    /// nothing and succeeds.
    async fn remove(&self, agent: &Agent) -> Result<()>;
}
