//! Promise 3.

use jiff::{SignedDuration, Timestamp};

use super::STRAY;
use crate::{secs, world::World};

/// Autopilot calls a dead server healthy for a while, and Muster's read of that may be some seconds old.
const UNNOTICED: SignedDuration = secs(30);

impl World {
    /// Muster lets a server go that may still run.
    pub(super) fn judge_loss(&mut self, place: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[place], self.group_of(place));
        let votes = group.councils.iter().any(|council| self.voters(*council).contains(&place));
        if !votes || !instance.is_alive() || self.is_wound_up(place) {
            return;
        }
        let is_released = |other: usize| {
            let instance = &self.instances[other];
            self.judge.released_voters.contains(&(other, instance.returned)) && instance.is_alive()
        };
        let is_lost = |other: usize, silent_since: Option<Timestamp>| {
            other == place || is_released(other) || silent_since.is_some_and(|since| since + UNNOTICED < sent)
        };
        let rafts = || group.councils.iter().map(|council| &self.rafts[*council as usize]);
        let keeps_majority =
            rafts().all(|raft| raft.has_majority(|seat| !is_lost(seat.instance, seat.silent_since(self.now))));
        let goes_alone = (0..self.instances.len()).all(|other| other == place || !is_released(other));
        // One whose launch had failed may have joined since the last look.
        let is_known = instance.joins.is_some_and(|joins| joins + UNNOTICED < sent) && instance.cut_off.is_none();
        if is_known {
            self.judge.released_voters.insert((place, instance.returned));
        }
        match (keeps_majority, goes_alone) {
            _ if self.now > sent + STRAY || !is_known => {}
            (false, _) => self.convict(3, place, "was let go, and the other servers are no majority"),
            (_, false) => self.convict(3, place, "was let go while another server was going"),
            _ => {}
        }
    }

    /// Whether its group's desired capacity is 0, or was lately.
    fn is_wound_up(&self, place: usize) -> bool {
        let capacity = &self.capacities[self.instances[place].group];
        (0..=40).any(|ago| capacity.desired.at(self.now - secs(ago)) == 0)
    }

    /// Whether the quorum may be what holds a server.
    pub(super) fn is_needed(&self, place: usize) -> bool {
        let group = self.group_of(place);
        let is_short = |raft: &crate::world::Raft| {
            let others = raft.seats.iter().filter(|seat| seat.instance != place && seat.voter);
            let heard = others.clone().filter(|seat| seat.silent_since(self.now).is_none()).count();
            heard * 2 <= others.count() + 1
        };
        !self.is_wound_up(place) && group.councils.iter().any(|council| is_short(&self.rafts[*council as usize]))
    }
}
