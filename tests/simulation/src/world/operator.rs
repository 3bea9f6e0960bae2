//! What operators and other tools do to nodes.

use jiff::SignedDuration;
use muster_planner::{Drain, Scope};

use super::{World, trace};

impl World {
    /// Closes an instance's node, and drains it within so long if that is given.
    pub fn take_over_node(&mut self, place: usize, drain_within: Option<SignedDuration>) {
        let Some(id) = self.node_of(place).map(|node| node.listed.id.clone()) else { return };
        trace!(self, "an operator closes {id}, and drains it within {drain_within:?}");
        let now = self.now;
        self.instances[place].meddled = true;
        self.cordon(&id);
        if let Some(within) = drain_within {
            self.drain(&id, Drain { deadline: now + within, scope: Scope::Everything }, within);
        }
        self.change_node(&id, |node| {
            (node.taken_over, node.listed.foreign_drain) = (Some(now), drain_within.map(|_| now))
        });
    }
}
