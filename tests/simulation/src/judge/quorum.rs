//! Promise 3.

use jiff::{SignedDuration, Timestamp};

use super::Excuse;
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
        let broken = match (keeps_majority, goes_alone) {
            (false, _) => Some("was let go, and the other servers are no majority"),
            (_, false) => Some("was let go while another server was going"),
            _ => None,
        };

        let seats = || rafts().flat_map(|raft| &raft.seats).filter(|seat| seat.instance == place);
        let is_new = seats().all(|seat| seat.joined + UNNOTICED >= sent);
        // With no tag, only gossip shows a server, and a name can be tied only while it is heard.
        let is_hidden = group.has_mistyped_role_key && group.anonymous && instance.was_cut_off(sent);
        let excuses = [self.is_late(sent), (Excuse::NewServer, is_new), (Excuse::HiddenServer, is_hidden)];
        if !is_new && !is_hidden {
            self.judge.released_voters.insert((place, instance.returned));
        }
        self.check(3, place, broken, &excuses);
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
