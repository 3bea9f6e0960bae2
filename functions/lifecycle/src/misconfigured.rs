//! Stands in for the orchestrator or Consul when its settings cannot be used.
//!
//! To the reconciler that is an outage: it keeps hooks alive, and puts the fault into each waiting instance's record.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{Agent, Drain, Fault, Gate, JoinSettings, Node, NodeId, Peer, PeerId, Task, Traffic};
use muster_reconciler::ports::{Cursor, Orchestrator, Quorum, Registry, Result};

/// Answers every call with what is wrong.
pub struct Misconfigured(pub Fault);

#[async_trait(?Send)]
impl Orchestrator for Misconfigured {
    async fn nodes(&self, _: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        Err(self.0.clone())
    }

    async fn nodes_by_id(&self, _: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        Err(self.0.clone())
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        Err(self.0.clone())
    }

    async fn tasks(&self, _: &NodeId, _: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        Err(self.0.clone())
    }

    async fn unhealthy(&self, _: &NodeId, _: &Gate) -> Result<Vec<String>> {
        Err(self.0.clone())
    }

    async fn version(&self) -> Result<String> {
        Err(self.0.clone())
    }

    async fn join_script(&self, _: &JoinSettings, _: bool) -> Result<String> {
        Err(self.0.clone())
    }

    async fn cordon(&self, _: &NodeId) -> Result<()> {
        Err(self.0.clone())
    }

    async fn restore(&self, _: &NodeId) -> Result<()> {
        Err(self.0.clone())
    }

    async fn drain(&self, _: &NodeId, _: Drain) -> Result<()> {
        Err(self.0.clone())
    }

    async fn remove(&self, _: &NodeId) -> Result<()> {
        Err(self.0.clone())
    }
}

#[async_trait(?Send)]
impl Registry for Misconfigured {
    async fn agents(&self) -> Result<Option<Vec<Agent>>> {
        Err(self.0.clone())
    }

    async fn version(&self) -> Result<String> {
        Err(self.0.clone())
    }

    async fn traffic(&self, _: &str) -> Result<Traffic> {
        Err(self.0.clone())
    }

    async fn maintain(&self, _: &Agent, _: bool) -> Result<()> {
        Err(self.0.clone())
    }

    async fn remove(&self, _: &Agent) -> Result<()> {
        Err(self.0.clone())
    }
}

#[async_trait(?Send)]
impl Quorum for Misconfigured {
    async fn peers(&self) -> Result<Vec<Peer>> {
        Err(self.0.clone())
    }

    async fn hand_over(&self, _: &PeerId) -> Result<bool> {
        Err(self.0.clone())
    }

    async fn remove_peer(&self, _: &PeerId) -> Result<bool> {
        Err(self.0.clone())
    }
}
