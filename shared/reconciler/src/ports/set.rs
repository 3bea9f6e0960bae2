//! The ports that one invocation is given.

use muster_planner::{Fault, Peer, PeerId, RaftGroup};

use super::{
    aws::{Announcer, Balancers, Commands, Compute, Scaling, Stacks},
    call::Result,
    orchestrator::OrchestratorCore,
    quorum::Quorum,
    registry::Registry,
    runtime::{Clock, Metrics},
    store::Store,
};

/// Everything that the reconciler can reach.
///
/// If the settings of the orchestrator or the registry cannot be used, its field holds the reason, and every call to it
/// fails with that fault. The planner treats this as an outage: hooks are kept alive, and the fault goes into the record
/// of each instance that waits.
#[derive(Clone, Copy)]
pub struct PortSet<'a> {
    /// The source of time and sleeps.
    pub clock: &'a dyn Clock,
    /// Receives the reconciler's metrics.
    pub metrics: &'a dyn Metrics,
    /// The cluster's items in the table.
    pub store: &'a dyn Store,
    /// Auto Scaling.
    pub scaling: &'a dyn Scaling,
    /// EC2.
    pub compute: &'a dyn Compute,
    /// Run Command.
    pub commands: &'a dyn Commands,
    /// CloudFormation.
    pub stacks: &'a dyn Stacks,
    /// Elastic Load Balancing.
    pub balancers: &'a dyn Balancers,
    /// EventBridge, or `None` to send no events.
    pub announcer: Option<&'a dyn Announcer>,
    /// Nomad, Kubernetes or Swarm, or what is wrong with its settings.
    pub orchestrator: std::result::Result<&'a dyn OrchestratorCore, &'a Fault>,
    /// Consul, or what is wrong with its settings.
    pub registry: std::result::Result<&'a dyn Registry, &'a Fault>,
}

impl<'a> PortSet<'a> {
    /// The orchestrator, or a copy of the fault in its settings for the caller to return.
    pub fn orchestrator(&self) -> Result<&'a dyn OrchestratorCore> {
        self.orchestrator.map_err(Fault::clone)
    }

    /// The registry, or a copy of the fault in its settings for the caller to return.
    pub fn registry(&self) -> Result<&'a dyn Registry> {
        self.registry.map_err(Fault::clone)
    }

    /// Calls [`Quorum::peers`]. An orchestrator without that part has no peers.
    pub async fn peers(&self, raft_group: RaftGroup) -> Result<Vec<Peer>> {
        let Some(quorum) = self.quorum(raft_group)? else { return Ok(Vec::new()) };
        quorum.peers().await
    }

    pub(crate) async fn servers(&self, raft_group: RaftGroup) -> Result<Vec<Peer>> {
        let Some(quorum) = self.quorum(raft_group)? else { return Ok(Vec::new()) };
        quorum.servers().await
    }

    pub(crate) async fn hand_over(&self, raft_group: RaftGroup, to: &PeerId) -> Result<bool> {
        let Some(quorum) = self.quorum(raft_group)? else { return Ok(false) };
        quorum.hand_over(to).await
    }

    /// Without a Raft group every peer is unknown, and removing an unknown peer succeeds.
    pub(crate) async fn remove_peer(&self, raft_group: RaftGroup, peer: &PeerId) -> Result<bool> {
        let Some(quorum) = self.quorum(raft_group)? else { return Ok(true) };
        quorum.remove_peer(peer).await
    }

    fn quorum(&self, raft_group: RaftGroup) -> Result<Option<&'a dyn Quorum>> {
        Ok(match raft_group {
            RaftGroup::Orchestrator => self.orchestrator()?.quorum(),
            RaftGroup::Registry => Some(self.registry()?),
        })
    }
}
