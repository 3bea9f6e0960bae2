//! The names that earlier releases exported: one trait for all of an orchestrator, and the entry point that takes it.

#![allow(deprecated)]

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{Drain, Fault, FaultKind, Gate, JoinSettings, Node, NodeId, RaftGroup, Service, Settings, Task};

use crate::{
    invocation::{Invocation, run},
    ports::{
        aws::{Balancers, Commands, Compute, Scaling, Stacks},
        call::{Cursor, Result},
        orchestrator::{BalancerExclusion, Joining, OrchestratorCore, ServerVersion, cannot_join},
        quorum::Quorum,
        registry::Registry,
        runtime::{Clock, Metrics},
        set::PortSet,
        store::Store,
    },
};

/// The earlier form of [`run`].
#[deprecated(note = "use `run`")]
pub async fn handle(ports: Ports<'_>, settings: Settings, invocation: Invocation) -> Vec<Result<()>> {
    let Ports { clock, metrics, store, scaling, compute, commands, stacks, balancers, orchestrator, registry } = ports;
    let wrapper = Wrapper { old: orchestrator, service: settings.orchestrator };
    let ports = PortSet {
        clock,
        metrics,
        store,
        scaling,
        compute,
        commands,
        stacks,
        balancers,
        announcer: None,
        orchestrator: Ok(&wrapper),
        registry: Ok(registry),
    };
    run(ports, settings, invocation).await
}

/// The earlier form of [`PortSet`].
#[deprecated(note = "use `PortSet`")]
#[derive(Clone, Copy)]
pub struct Ports<'a> {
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
    /// Nomad, Kubernetes or Swarm.
    pub orchestrator: &'a dyn Orchestrator,
    /// Consul.
    pub registry: &'a dyn Registry,
}

impl<'a> Ports<'a> {
    /// A Raft group's servers.
    pub fn quorum(&self, raft_group: RaftGroup) -> &'a dyn Quorum {
        match raft_group {
            RaftGroup::Orchestrator => self.orchestrator,
            RaftGroup::Registry => self.registry,
        }
    }
}

/// [`OrchestratorCore`] and its optional parts, as one trait. Each type that has a core and a [`Quorum`] implements it.
#[deprecated(note = "use `ports::orchestrator::OrchestratorCore` and its optional parts")]
#[async_trait(?Send)]
pub trait Orchestrator: Quorum {
    /// See [`OrchestratorCore::nodes`].
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)>;

    /// See [`OrchestratorCore::nodes_by_id`].
    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>>;

    /// See [`OrchestratorCore::unplaced`].
    async fn unplaced(&self) -> Result<Option<Timestamp>>;

    /// See [`OrchestratorCore::tasks`].
    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)>;

    /// See [`OrchestratorCore::unhealthy`].
    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>>;

    /// See [`OrchestratorCore::cordon`].
    async fn cordon(&self, node: &NodeId) -> Result<()>;

    /// See [`OrchestratorCore::uncordon`].
    async fn restore(&self, node: &NodeId) -> Result<()>;

    /// See [`OrchestratorCore::drain`].
    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()>;

    /// See [`OrchestratorCore::remove`].
    async fn remove(&self, node: &NodeId) -> Result<()>;

    /// See [`ServerVersion::version`].
    async fn version(&self) -> Result<String>;

    /// See [`Joining::join_script`].
    async fn join_script(&self, _settings: &JoinSettings, _may_found: bool) -> Result<String> {
        Err(cannot_join())
    }

    /// See [`BalancerExclusion::exclude_from_balancers`].
    async fn exclude_from_balancers(&self, _node: &NodeId, _excluded: bool) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl<T: OrchestratorCore + Quorum> Orchestrator for T {
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        OrchestratorCore::nodes(self, after).await
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        OrchestratorCore::nodes_by_id(self, ids).await
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        OrchestratorCore::unplaced(self).await
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        OrchestratorCore::tasks(self, node, after).await
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        OrchestratorCore::unhealthy(self, node, gate).await
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        OrchestratorCore::cordon(self, node).await
    }

    async fn restore(&self, node: &NodeId) -> Result<()> {
        OrchestratorCore::uncordon(self, node).await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        OrchestratorCore::drain(self, node, drain).await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        OrchestratorCore::remove(self, node).await
    }

    async fn version(&self) -> Result<String> {
        <dyn OrchestratorCore>::version(self).await
    }

    async fn join_script(&self, settings: &JoinSettings, may_found: bool) -> Result<String> {
        <dyn OrchestratorCore>::join_script(self, settings, may_found).await
    }

    async fn exclude_from_balancers(&self, node: &NodeId, excluded: bool) -> Result<()> {
        <dyn OrchestratorCore>::exclude_from_balancers(self, node, excluded).await
    }
}

/// Presents an [`Orchestrator`] as a core with each optional part that the old trait has methods for.
struct Wrapper<'a> {
    old: &'a dyn Orchestrator,
    service: Service,
}

#[async_trait(?Send)]
impl OrchestratorCore for Wrapper<'_> {
    fn service(&self) -> Service {
        self.service
    }

    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        self.old.nodes(after).await
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        self.old.nodes_by_id(ids).await
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        self.old.unplaced().await
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        self.old.tasks(node, after).await
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        self.old.unhealthy(node, gate).await
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        self.old.cordon(node).await
    }

    async fn uncordon(&self, node: &NodeId) -> Result<()> {
        self.old.restore(node).await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        self.old.drain(node, drain).await
    }

    async fn cancel_drain(&self, _: &NodeId) -> Result<()> {
        let why = "this adapter cannot end a drain without an uncordon; implement OrchestratorCore instead";
        Err(Fault::new(self.service(), FaultKind::Invalid, why))
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        self.old.remove(node).await
    }

    fn quorum(&self) -> Option<&dyn Quorum> {
        Some(self.old)
    }

    fn joining(&self) -> Option<&dyn Joining> {
        Some(self)
    }

    fn server_version(&self) -> Option<&dyn ServerVersion> {
        Some(self)
    }

    fn balancer_exclusion(&self) -> Option<&dyn BalancerExclusion> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl ServerVersion for Wrapper<'_> {
    async fn version(&self) -> Result<String> {
        self.old.version().await
    }
}

#[async_trait(?Send)]
impl Joining for Wrapper<'_> {
    async fn join_script(&self, settings: &JoinSettings, may_found: bool) -> Result<String> {
        self.old.join_script(settings, may_found).await
    }
}

#[async_trait(?Send)]
impl BalancerExclusion for Wrapper<'_> {
    async fn exclude_from_balancers(&self, node: &NodeId, excluded: bool) -> Result<()> {
        self.old.exclude_from_balancers(node, excluded).await
    }
}
