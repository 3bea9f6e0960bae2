//! Checks promise 3: no release of a server costs its Raft group the quorum.

use jiff::{SignedDuration, Timestamp};

use super::Excuse;
use crate::{secs, world::World};

/// Autopilot calls a dead server healthy for a while, and Muster's read of that may be some seconds old.
const DEAD_SERVER_DETECTION: SignedDuration = secs(30);

impl World {
    /// Checks the release of an instance that may be a live voter.
    pub(super) fn check_server_release(&mut self, index: usize, sent: Timestamp) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        let votes = group.councils.iter().any(|raft_group| self.voters(*raft_group).contains(&index));
        if !votes || !instance.is_alive() || self.is_scaled_to_zero(index) {
            return;
        }
        let is_released = |other: usize| {
            let instance = &self.instances[other];
            self.checker.released_voters.contains(&(other, instance.returned)) && instance.is_alive()
        };
        let is_lost = |other: usize, silent_since: Option<Timestamp>| {
            other == index
                || is_released(other)
                || silent_since.is_some_and(|since| since + DEAD_SERVER_DETECTION < sent)
        };
        let rafts = || group.councils.iter().map(|raft_group| &self.rafts[*raft_group as usize]);
        let keeps_majority =
            rafts().all(|raft| raft.has_majority(|peer| !is_lost(peer.instance, peer.silent_since(self.now))));
        let goes_alone = (0..self.instances.len()).all(|other| other == index || !is_released(other));
        let broken = match (keeps_majority, goes_alone) {
            (false, _) => Some("was let go, and the other servers are no majority"),
            (_, false) => Some("was let go while another server was going"),
            _ => None,
        };

        let peers = || rafts().flat_map(|raft| &raft.peers).filter(|peer| peer.instance == index);
        let is_new = peers().all(|peer| peer.joined + DEAD_SERVER_DETECTION >= sent);
        // With no role tag, only gossip shows that it is a server, and a name can be bound only while its agent is
        // connected.
        let is_hidden = group.has_mistyped_role_key && group.anonymous && instance.was_cut_off(sent);
        let excuses = [self.is_late(sent), (Excuse::NewServer, is_new), (Excuse::HiddenServer, is_hidden)];
        if !is_new && !is_hidden {
            self.checker.released_voters.insert((index, instance.returned));
        }
        self.check(3, index, broken, &excuses);
    }

    /// Whether the desired capacity of the instance's group is 0, or was in the last 40 s.
    fn is_scaled_to_zero(&self, index: usize) -> bool {
        let capacity = &self.capacities[self.instances[index].group];
        (0..=40).any(|ago| capacity.desired.at(self.now - secs(ago)) == 0)
    }

    /// Whether the quorum may be unable to spare this server.
    pub(super) fn is_needed_for_quorum(&self, index: usize) -> bool {
        let group = self.group_of(index);
        let is_short = |raft: &crate::world::Raft| {
            let others = raft.peers.iter().filter(|peer| peer.instance != index && peer.voter);
            let heard = others.clone().filter(|peer| peer.silent_since(self.now).is_none()).count();
            heard * 2 <= others.count() + 1
        };
        !self.is_scaled_to_zero(index)
            && group.councils.iter().any(|raft_group| is_short(&self.rafts[*raft_group as usize]))
    }
}
