//! What a scenario needs of an orchestrator, so that one scenario serves for all of them.

mod kubernetes;
mod nomad;
mod swarm;

use anyhow::Result;
use jiff::Timestamp;
use muster_planner::{Drain, NodeId, Scope};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{GroupSpec, Instance, Sandbox, SandboxBuilder};

pub use self::{kubernetes::pod_spec, swarm::Swarm};
use crate::job::JobSpec;

/// A cluster, as its own tools show it.
pub trait Platform: Sized {
    /// Starts it, with Muster deployed and no workers.
    async fn start(builder: SandboxBuilder) -> Result<Sandbox<Self>>;

    /// Creates a pool of workers, which Muster bootstraps through Run Command.
    async fn create_workers(sandbox: &Sandbox<Self>, name: &str, group: GroupSpec) -> Result<()>;

    /// Submits a job whose tasks run [`TASK`](crate::job::TASK).
    async fn submit(sandbox: &Sandbox<Self>, job: &JobSpec, instances: &[&Instance], directory: &str) -> Result<()>;

    /// The instances on which the job is said to run, once for each task.
    async fn running_on(sandbox: &Sandbox<Self>, job: &str) -> Result<Vec<String>>;

    /// Whether the instance's node is ready and open to work, or `None` if it has no node.
    async fn takes_work(sandbox: &Sandbox<Self>, instance: &Instance) -> Result<Option<bool>>;
}

/// Makes every call for a node that is gone. Each must succeed, and find nothing.
pub async fn does_nothing_to(adapter: &impl OrchestratorCore, node: &NodeId) -> Result<()> {
    adapter.cordon(node).await?;
    adapter.drain(node, Drain { deadline: Timestamp::UNIX_EPOCH, scope: Scope::Everything }).await?;
    adapter.cancel_drain(node).await?;
    adapter.remove(node).await?;
    assert_eq!(adapter.tasks(node, None).await?.0, []);
    assert_eq!(adapter.nodes_by_id(&[node.clone()].into()).await?, []);
    Ok(())
}
