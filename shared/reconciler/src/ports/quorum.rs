//! The port for a Raft group, which the registry has and an orchestrator may have.

use async_trait::async_trait;
use muster_planner::{Peer, PeerId};

use super::call::Result;

/// Servers that decide by majority. What is said of their health may lag by seconds.
#[async_trait(?Send)]
pub trait Quorum {
    /// The peer set, as the leader sees it. Without a leader, this is a fault.
    async fn peers(&self) -> Result<Vec<Peer>>;

    /// The servers that gossip knows. It needs neither a leader nor the right to read their health, so it tells which
    /// instances are servers also where no tag says so. Only each one's id, name, address and `alive` are meaningful.
    async fn servers(&self) -> Result<Vec<Peer>> {
        self.peers().await
    }

    /// Makes a voter the leader. Says whether that was done: the version, or our token, may not allow it.
    async fn hand_over(&self, to: &PeerId) -> Result<bool>;

    /// Takes a server that [resigns](Peer::resigns), or whose agent has stopped, out of the peer set, and says whether
    /// our token may. An unknown peer is success.
    async fn remove_peer(&self, peer: &PeerId) -> Result<bool>;
}
