//! What earlier releases exported.

use async_trait::async_trait;
use muster_planner::{Peer, PeerId};
use muster_reconciler::ports::{Quorum, Result};

use crate::client::Kubernetes;

/// Only for callers of the deprecated `Orchestrator` trait, which requires it. Muster manages no instance of a
/// Kubernetes control plane, so the client offers no quorum to the reconciler.
#[async_trait(?Send)]
impl Quorum for Kubernetes {
    async fn peers(&self) -> Result<Vec<Peer>> {
        Ok(Vec::new())
    }

    async fn hand_over(&self, _: &PeerId) -> Result<bool> {
        Ok(false)
    }

    async fn remove_peer(&self, _: &PeerId) -> Result<bool> {
        Ok(true)
    }
}
