//! What operators and other tools do.

use jiff::SignedDuration;
use muster_planner::{Drain, Notice, Risk, Scope};

use super::{World, trace};

impl World {
    /// Pauses Muster, or lets it go on.
    pub fn set_paused(&mut self, paused: bool) {
        trace!(self, "an operator sets Muster's pause to {paused}");
        self.judge.last_pause = self.now;
        self.table.paused = paused.then_some(self.now);
        self.table.counter += 1;
    }

    /// Moves an instance's deadline to so long from now.
    pub fn extend(&mut self, place: usize, by: SignedDuration) {
        self.judge.extended.insert(place);
        self.order(Notice::Extended { instance: self.instances[place].id.clone(), at: self.now, until: self.now + by });
    }

    /// Asks for an instance to be replaced.
    pub fn ask_to_replace(&mut self, place: usize) {
        self.instances[place].scheduled = true;
        self.order(Notice::Advised { instance: self.instances[place].id.clone(), at: self.now, risk: Risk::Operator });
    }

    fn order(&mut self, notice: Notice) {
        self.table.notices.insert(notice.key(), notice);
        self.table.counter += 1;
    }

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
