//! The port for a Raft group, which the registry has and an orchestrator may have.

use async_trait::async_trait;
use muster_planner::{Peer, PeerId};

use super::call::Result;

/// The servers of one Raft group. Their reported health may lag by some seconds.
#[async_trait(?Send)]
pub trait Quorum {
    /// The Raft peers, as the leader sees them. Without a leader, this is a fault.
    async fn peers(&self) -> Result<Vec<Peer>>;

    /// The servers that gossip knows. This read needs neither a leader nor the right to read their health, so it can
    /// show which instances are servers even where no tag says so. Only each one's id, name, address and `alive` are
    /// meaningful.
    async fn servers(&self) -> Result<Vec<Peer>> {
        self.peers().await
    }

    /// Transfers leadership to a voter. Returns `false` if the servers' version or Muster's token does not allow that.
    async fn hand_over(&self, to: &PeerId) -> Result<bool>;

    /// Removes the Raft peer of a server that [resigns](Peer::resigns) or whose agent has stopped. Returns `false` if
    /// Muster's token does not allow that. Succeeds for an unknown peer.
    async fn remove_peer(&self, peer: &PeerId) -> Result<bool>;
}
