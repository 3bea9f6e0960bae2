//! Which copies can be stopped together, given that Nomad and not Muster chooses their new nodes.
//!
//! That they can be packed is not enough: Nomad may put a small copy on the only node that a large one fits. So copies
//! go together only if each finds room wherever the others land. The rest wait for the next read of the cluster.

use super::{node::Demand, room::Room};
use crate::workload::Usage;

/// The reconciler sends no more calls than this at once.
const MAX_SIZE: usize = 128;

/// The copies that are about to be placed.
#[derive(Clone)]
pub struct Round<'a> {
    demands: Vec<Demand<'a>>,
    /// The fewest nodes that any of them fits on. Each other copy can spoil only one of those.
    fewest_nodes: usize,
    /// A node that can take all of them at once, and what would then be used on it.
    shared_node: Option<(usize, Usage)>,
}

impl<'a> Round<'a> {
    pub fn new() -> Self {
        Self { demands: Vec::new(), fewest_nodes: MAX_SIZE, shared_node: None }
    }

    /// Adds a copy that is on its way already. One that fits nowhere takes no room.
    pub fn include(&mut self, room: &mut Room<'a>, demand: Demand<'a>) {
        self.add(room, demand, true);
    }

    /// Adds the copy if it fits, and neither it nor any other could lose its room by that. Returns whether it did.
    pub fn admit(&mut self, room: &mut Room<'a>, demand: Demand<'a>) -> bool {
        // One placement can rule out many nodes for another copy of such a job, and no node may take both.
        let is_rival = |other: &Demand<'_>| {
            let is_spread = |demand: &Demand<'_>| !demand.requirements().distinct.is_empty();
            other.copies.job.id == demand.copies.job.id && (is_spread(other) || is_spread(&demand))
        };
        self.demands.len() < MAX_SIZE && !self.demands.iter().any(is_rival) && self.add(room, demand, false)
    }

    fn add(&mut self, room: &mut Room<'a>, demand: Demand<'a>, is_forced: bool) -> bool {
        let Ok(places) = room.search(demand, self.fewest_nodes) else { return false };
        let shared_node = if self.demands.is_empty() {
            let emptiest = places.iter().map(|place| place.node).max_by_key(|node| room.free_memory(*node));
            emptiest.map(|node| (node, room.used(node).clone()))
        } else {
            self.shared_node.clone()
        };
        let shared_node = shared_node.and_then(|(node, mut used)| {
            room.check_class(demand, node).ok()?;
            used.add(&room.check_node(demand, node, Some(&used)).ok()?.usage);
            Some((node, used))
        });
        let is_added = is_forced || shared_node.is_some() || places.len() > self.demands.len();
        if is_added {
            (self.fewest_nodes, self.shared_node) = (places.len(), shared_node);
            self.demands.push(demand);
        }
        is_added
    }

    /// Takes the round's copies out of the room, for whatever is decided next.
    pub fn reserve(self, room: &mut Room<'a>) {
        for demand in self.demands {
            room.reserve(demand);
        }
    }
}
