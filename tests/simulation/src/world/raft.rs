//! The servers' peer sets, and autopilot.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Peer, PeerId, RaftGroup};

use super::{World, trace};
use crate::secs;

const UNHEALTHY_AFTER: SignedDuration = secs(10);
const FAILED_AFTER: SignedDuration = secs(30);
const CLEANED_AFTER: SignedDuration = secs(50);
const STABLE_AFTER: SignedDuration = secs(15);

/// Who may take a dead server out of its peer set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removers {
    /// Autopilot: Muster's token may neither remove a peer nor move the leadership.
    Autopilot,
    /// Muster: autopilot is told not to.
    Muster,
    /// Either.
    Both,
}

#[derive(Default)]
pub(crate) struct Raft {
    pub seats: Vec<Seat>,
    /// The leader's instance.
    leader: Option<usize>,
    last_leaderless: Timestamp,
}

pub(crate) struct Seat {
    pub id: PeerId,
    pub instance: usize,
    pub voter: bool,
    disk: usize,
    pub joined: Timestamp,
    heard: Timestamp,
}

impl Seat {
    /// Since when its server has not been heard from, if that is so.
    pub fn silent_since(&self, now: Timestamp) -> Option<Timestamp> {
        (self.heard + secs(1) < now).then_some(self.heard)
    }
}

impl Raft {
    pub fn lacked_leader_since(&self, time: Timestamp) -> bool {
        self.last_leaderless >= time
    }

    /// Whether the voters that pass the test are a majority.
    pub fn has_majority(&self, counts: impl Fn(&Seat) -> bool) -> bool {
        let voters = || self.seats.iter().filter(|seat| seat.voter);
        voters().filter(|seat| counts(seat)).count() * 2 > voters().count()
    }
}

impl World {
    /// The instances that have a vote in a council.
    pub fn voters(&self, council: RaftGroup) -> Vec<usize> {
        self.rafts[council as usize].seats.iter().filter(|seat| seat.voter).map(|seat| seat.instance).collect()
    }

    pub(super) fn advance_rafts(&mut self) {
        self.advance_raft(RaftGroup::Orchestrator);
        self.advance_raft(RaftGroup::Registry);
    }

    fn advance_raft(&mut self, council: RaftGroup) {
        let (now, instances, raft) = (self.now, &self.instances, &mut self.rafts[council as usize]);
        let exists = |seat: &Seat| instances[seat.instance].is_alive() && instances[seat.instance].disk == seat.disk;
        for seat in raft.seats.iter_mut().filter(|seat| exists(seat) && instances[seat.instance].is_heard(now)) {
            seat.heard = now;
        }
        // The operators recover from a majority that the story's own faults have destroyed.
        let is_founding = !raft.has_majority(exists);
        if is_founding {
            raft.seats.clear();
        } else if !raft.has_majority(|seat| seat.heard == now) {
            (raft.leader, raft.last_leaderless) = (None, now);
            return;
        }

        let is_server = |place: &usize| self.groups[instances[*place].group].councils.contains(&council);
        for place in (0..instances.len()).filter(is_server).filter(|&place| instances[place].is_heard(now)) {
            let (instance, id) = (&instances[place], || format!("{council}-{place}-{}", instances[place].disk).into());
            if !raft.seats.iter().any(|seat| seat.instance == place && seat.disk == instance.disk) {
                trace!(self, "{} joins the servers of {council}", instance.id);
                raft.seats.retain(|seat| instances[seat.instance].host.address != instance.host.address);
                let (id, disk) = (id(), instance.disk);
                raft.seats.push(Seat { id, instance: place, voter: is_founding, disk, joined: now, heard: now });
            }
        }
        raft.seats.iter_mut().for_each(|seat| seat.voter |= seat.heard >= seat.joined + STABLE_AFTER);
        raft.seats.retain(|seat| self.removers == Removers::Muster || now < seat.heard + CLEANED_AFTER);
        let able = || raft.seats.iter().filter(|seat| seat.voter && seat.heard == now).map(|seat| seat.instance);
        raft.leader = able().find(|place| Some(*place) == raft.leader).or(able().next());
    }

    /// The peer set, unless there is no leader to ask.
    pub(crate) fn list_peers(&self, council: RaftGroup) -> Option<Vec<Peer>> {
        self.rafts[council as usize].leader.map(|_| self.list_servers(council))
    }

    /// The servers, as gossip knows them with or without a leader.
    pub(crate) fn list_servers(&self, council: RaftGroup) -> Vec<Peer> {
        let raft = &self.rafts[council as usize];
        let list = |seat: &Seat| Peer {
            id: seat.id.clone(),
            name: self.instances[seat.instance].agent_name(self.group_of(seat.instance).anonymous) + ".global",
            address: self.instances[seat.instance].host.address,
            alive: self.now < seat.heard + FAILED_AFTER,
            healthy: self.now < seat.heard + UNHEALTHY_AFTER,
            voter: seat.voter,
            leader: Some(seat.instance) == raft.leader,
            resigns: false,
        };
        raft.seats.iter().map(list).collect()
    }

    pub(crate) fn hand_over(&mut self, council: RaftGroup, to: &PeerId) -> bool {
        let raft = &mut self.rafts[council as usize];
        let heir = raft.seats.iter().find(|seat| seat.id == *to && self.removers != Removers::Autopilot);
        heir.inspect(|heir| raft.leader = Some(heir.instance)).is_some()
    }

    pub(crate) fn remove_peer(&mut self, council: RaftGroup, id: &PeerId) -> bool {
        let seats = &mut self.rafts[council as usize].seats;
        if let Some(index) = seats.iter().position(|seat| seat.id == *id && self.removers != Removers::Autopilot) {
            let place = seats.remove(index).instance;
            self.judge_removal(place);
        }
        self.removers != Removers::Autopilot
    }
}
