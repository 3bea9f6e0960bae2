//! What keeps a node from being released: its allocations, and the volumes and disks of those that have ended.
//!
//! Nomad's list for a node has every ended allocation with its whole job, and takes no filter and no pages. The list
//! for the cluster does, but makes the server scan all allocations at every change to any. So the node's list is read
//! as it arrives. Where it is long, later reads take only its index, and read the running allocations by id.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use muster_http::{Fold, Request};
use muster_planner::{Fault, FaultKind, Node, NodeId, Service, Task};
use muster_reconciler::ports::{Cursor, Result};
use tokio::time::{Instant, sleep};

use crate::{Nomad, access::Proof, client::POLL, listing::Listing, node::NODE_READ, volume};

/// One read to learn the token's rights, one to use them, and one in case they change just then.
const MAX_READS: usize = 3;
/// Added to each poll of a long list, since the server encodes all of it even when we take only the index.
const LONG_LIST_PAUSE: Duration = Duration::from_secs(2);
/// A long list that has changed is read whole again after this long, so that no new allocation stays hidden.
const LONG_LIST_TRUSTED: Duration = Duration::from_secs(30);

/// The nodes whose lists are not quick to read.
#[derive(Default)]
pub(crate) struct Histories(RefCell<HashMap<NodeId, History>>);

#[derive(Clone)]
enum History {
    /// The last read had no answer, perhaps since the list takes the server long to encode.
    Unanswered,
    Long(LongList),
}

#[derive(Clone)]
struct LongList {
    listing: Listing,
    /// The list's index when it was last read whole.
    index: u64,
    /// When that read ended.
    read_at: Instant,
    /// The token's rights then.
    proof: Option<Proof>,
    /// Whether it had more than system tasks then.
    had_work: bool,
}

impl Histories {
    /// Forgets all other nodes. These are sorted by id.
    pub fn retain(&self, nodes: &[Node]) {
        self.0.borrow_mut().retain(|id, _| nodes.binary_search_by(|node| node.id.cmp(id)).is_ok());
    }

    fn get(&self, node: &NodeId) -> Option<History> {
        self.0.borrow().get(node).cloned()
    }

    fn is_long(&self, node: &NodeId) -> bool {
        matches!(self.0.borrow().get(node), Some(History::Long(_)))
    }

    fn set(&self, node: &NodeId, history: Option<History>) {
        match history {
            Some(history) => self.0.borrow_mut().insert(node.clone(), history),
            None => self.0.borrow_mut().remove(node),
        };
    }
}

impl LongList {
    /// Whether its refreshed listing can stand for the list, which now has `index`.
    ///
    /// A new allocation shows as a change that no known one explains, unless a later change hides it. So only the
    /// whole list can show that the work has ended, or that everything has.
    fn stands_for(&self, index: u64, proof: Option<&Proof>, now: Instant) -> bool {
        let is_explained = self.listing.index >= index && now < self.read_at + LONG_LIST_TRUSTED;
        let is_at_same_stage = self.listing.tasks().any(|task| !task.system || !self.had_work);
        let is_proved = self.proof.as_ref() == proof || self.listing.tasks().any(is_movable);
        is_proved && (index == self.index || (is_explained && is_at_same_stage))
    }
}

impl Nomad {
    pub(crate) async fn read_tasks(&self, node: &NodeId, mut after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        if self.histories.is_long(node) && self.access.last_proof().is_none() {
            // Spares a second whole read when the work ends. A failure counts only where the proof is needed, below.
            let _ = self.access.prove(&self.connection).await;
        }
        for _ in 0..MAX_READS {
            let proof_before = self.access.last_proof();
            let (listing, index) = self.listing(node, after.take(), proof_before.as_ref()).await?;
            let (volumes, disks) = futures::try_join!(
                volume::held(&self.connection, &listing.claims),
                self.copies.awaited(&self.connection, node, &listing.disks),
            )?;
            let cursor = if volumes.is_empty() && disks.is_empty() { Cursor(index) } else { POLL };
            let tasks: Vec<_> = listing.tasks().cloned().chain(volumes).chain(disks).collect();
            // Rights widened after the read began prove nothing about it, so they must be the same on both sides.
            if tasks.iter().any(is_movable) || Some(self.access.prove(&self.connection).await?) == proof_before {
                return Ok((tasks, cursor));
            }
        }
        let detail = format!("{}: the token's rights kept changing while it was read", allocations(node));
        Err(Fault::new(Service::Nomad, FaultKind::Unavailable, detail))
    }

    async fn listing(&self, node: &NodeId, after: Option<Cursor>, proof: Option<&Proof>) -> Result<(Listing, u64)> {
        let mut known = match self.histories.get(node) {
            None => return self.whole_listing(node, allocations(node), after, proof).await,
            Some(History::Unanswered) => return self.whole_listing(node, allocations(node).slow(), after, proof).await,
            Some(History::Long(known)) => known,
        };
        if after == Some(POLL) {
            sleep(LONG_LIST_PAUSE).await;
        }
        let index = self.read(allocations(node).slow().headers_only(), after).await?.index();
        known.listing = known.listing.refreshed(&self.connection).await?;
        if !known.stands_for(index, proof, Instant::now()) {
            return self.whole_listing(node, allocations(node).slow(), None, proof).await;
        }
        self.histories.set(node, Some(History::Long(known.clone())));
        Ok((known.listing, index))
    }

    async fn whole_listing(
        &self,
        node: &NodeId,
        request: Request<'_>,
        after: Option<Cursor>,
        proof: Option<&Proof>,
    ) -> Result<(Listing, u64)> {
        let fold = Fold::new(Listing::add);
        let response = self.read(request.fold(&fold), after).await.inspect_err(|fault| {
            if fault.kind == FaultKind::Unavailable {
                self.histories.set(node, Some(History::Unanswered));
            }
        })?;
        let (listing, index) = (fold.take(), response.index());
        let long = listing.is_mostly_history().then(|| LongList {
            listing: listing.clone(),
            index,
            read_at: Instant::now(),
            proof: proof.cloned(),
            had_work: listing.tasks().any(|task| !task.system),
        });
        self.histories.set(node, long.map(History::Long));
        Ok((listing, index))
    }
}

pub(crate) fn allocations(node: &NodeId) -> Request<'_> {
    Request::get(&["node", node.as_str(), "allocations"]).needs(NODE_READ)
}

/// Whether a drain has yet to move it. While any task is so, no decision rests on the list being complete.
fn is_movable(task: &Task) -> bool {
    task.is_unmoved_work() && !task.stays_put
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_that_may_hide_a_new_allocation_is_believed_only_for_a_while() {
        let changed = json!({
            "ID": "a", "Namespace": "default", "Name": "a", "DesiredStatus": "run", "ClientStatus": "running",
            "ModifyIndex": 9,
        });
        let (mut listing, read_at) = (Listing::default(), Instant::now());
        listing.add(serde_json::from_value(changed).unwrap());
        let list = LongList { listing, index: 7, read_at, proof: None, had_work: true };
        let later = read_at + LONG_LIST_TRUSTED;
        assert!(list.stands_for(9, None, read_at));
        assert!(!list.stands_for(9, None, later));
        assert!(LongList { index: 9, ..list }.stands_for(9, None, later));
    }
}
