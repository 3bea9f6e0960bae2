//! Letting servers go: one at a time, and only while the others are a majority.
//!
//! A server counts as lost from the commit of its leave to go until it is gone and out of its peer sets. The peer sets
//! alone would not do, since they call a server healthy until seconds after it has died.

use crate::{
    DepartureReason, Effect, Member, Outcome, Peer, Phase, RaftGroup, Target, Wait,
    checks::{deadlines, quorum},
    identity::{host, peers, servers},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, HEALTH_POLL, PEER_REMOVAL_TIMEOUT, PEERS_MAX_AGE},
};

/// Gives a server leave to go. No deadline overrides this, and it is asked again until the server has gone.
pub fn clear(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.is_server() && servers::are_scaled_to_zero(pass, member) {
        return await_drains(pass, member);
    }
    if member.is_server() {
        drop(host::record(pass, member));
    }
    if !member.is_server() || has_no_peer(pass, member)? {
        return Ok(());
    }
    if !member.cleared
        && member.departure_reason() != Some(DepartureReason::Abandoned)
        && !deadlines::is_short_of_time(pass, member)
    {
        pass.groups(member.leaving_since())?;
        quorum::await_launches(pass, member)?;
        // A peer that is not tied while it lives can never be removed.
        peers::bind_voters(pass, member, ANY_AGE, HEALTH_POLL)?;
    }
    quorum::await_can_spare(pass, member)?;
    member.cleared = true;
    let steps: Vec<_> =
        member.raft_groups().into_iter().map(|raft_group| step_down(pass, member, raft_group)).collect();
    steps.into_iter().collect()
}

/// Servers that run work need each other's votes to see it end, even when all of them go.
fn await_drains(pass: &mut Pass<'_>, member: &Member) -> Step {
    let has_work = |other: &&Member| {
        other.takes_work() && matches!(other.phase, Phase::InService | Phase::Cordoned | Phase::Draining)
    };
    match servers::others(pass, member).find(has_work) {
        Some(other) if !pass.is_near_hook_timeout(member) => Err(Wait::ServerDraining(other.instance.clone()).into()),
        _ => Ok(()),
    }
}

/// Holds what Muster would do to a server by choice, until nothing else is happening to any.
pub fn await_calm(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let has_turn = member.is_being_disrupted();
    let goes_first =
        |other: &&Member| (other.phase.is_leaving() && !other.unseated) || (other.is_being_disrupted() && !has_turn);
    if let Some(other) = servers::others(pass, member).find(goes_first) {
        return Err(Wait::ServerLeaving(other.instance.clone()).into());
    }
    quorum::await_launches(pass, member)?;
    quorum::await_can_spare(pass, member)
}

/// A server may advertise another address than EC2 knows. So each live peer must be known to be another's.
fn has_no_peer(pass: &mut Pass<'_>, member: &mut Member) -> Step<bool> {
    member.raft_groups().into_iter().try_fold(true, |has_none, raft_group| {
        let (own, others) = quorum::partition_peers(pass, member, raft_group)?;
        let is_anothers = |peer: &&Peer| peer.instance().is_some() || pass.cluster.is_peer_bound(&peer.id);
        let has_resigned = member.cleared && !member.peers.is_empty() && others.iter().any(|peer| peer.resigns);
        let is_certain = has_resigned || others.iter().filter(|peer| peer.alive).all(is_anothers);
        Ok(has_none && own.is_empty() && is_certain)
    })
}

/// Passes on the lead, and then the seat too if that can be done, unless the server will be back for it.
fn step_down(pass: &mut Pass<'_>, member: &mut Member, raft_group: RaftGroup) -> Step {
    hand_over(pass, member, raft_group)?;
    let keeps_seat = matches!(member.departure_reason(), Some(DepartureReason::Warmed | DepartureReason::Standby));
    let (own, _) = quorum::partition_peers(pass, member, raft_group)?;
    let resigning = own.into_iter().filter(|peer| peer.resigns && !keeps_seat && peers::is_own(member, peer));
    let effects: Vec<_> = resigning.map(|peer| Effect::RemovePeer(raft_group, peer.id.clone())).collect();
    pass.perform_all(effects).map_err(|hold| match hold {
        Blocked::Briefly => Wait::PeerRemains(member.name_of(raft_group)).into(),
        refused => refused,
    })
}

/// Spares the cluster the seconds in which it would miss its leader. One try is made, since an election does as well.
fn hand_over(pass: &mut Pass<'_>, member: &mut Member, raft_group: RaftGroup) -> Step {
    let (own, others) = quorum::partition_peers(pass, member, raft_group)?;
    let is_own = |effect: &Effect| own.iter().any(|peer| *effect == Effect::HandOver(raft_group, peer.id.clone()));
    let attempt = pass.observed.attempts.get(&Target::Leadership(raft_group));
    if let Some(attempt) = attempt.filter(|attempt| !is_own(&attempt.effect)) {
        return pass.peers(raft_group, attempt.ended, HEALTH_POLL).map(drop);
    }
    let stays =
        |peer: &Peer| !servers::others(pass, member).any(|other| other.has_departed() && peers::is_own(other, peer));
    let heir = others.into_iter().filter(|peer| peer.is_healthy_voter()).max_by_key(|peer| stays(peer));
    let heir = heir.filter(|_| own.iter().any(|peer| peer.leader));
    pass.perform_all(heir.map(|heir| Effect::HandOver(raft_group, heir.id.clone())))
}

/// Takes the peers of a server that is gone out of their sets, or gives autopilot the time to.
pub fn remove_peers(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if !member.unseated && member.is_server() {
        let steps: Vec<_> =
            member.raft_groups().into_iter().map(|raft_group| remove_peer(pass, member, raft_group)).collect();
        steps.into_iter().collect::<Step>()?;
        member.unseated = true;
    }
    Ok(())
}

fn remove_peer(pass: &mut Pass<'_>, member: &mut Member, raft_group: RaftGroup) -> Step {
    let peers = pass.peers(raft_group, member.since.max(pass.now - PEERS_MAX_AGE), HEALTH_POLL)?;
    let deadline = *member.deadline.get_or_insert(pass.now + PEER_REMOVAL_TIMEOUT);
    let address = member.host.as_ref().and_then(|host| host.address).filter(|_| member.peers.is_empty());
    let may_be_own = |peer: &Peer| {
        address.is_some()
            && peer.address == address
            && peer.instance().is_none()
            && !pass.cluster.is_peer_bound(&peer.id)
    };
    let Some(peer) = peers.iter().find(|peer| {
        peers::is_own(member, peer)
            || (may_be_own(peer) && (peer.alive || member.candidates.contains_key(peer.id.as_str())))
    }) else {
        return Ok(());
    };
    // The leader would add back a server that gossip still calls alive.
    let effect = Effect::RemovePeer(raft_group, peer.id.clone());
    let attempt = pass.observed.attempts.get(&effect.target());
    let is_overdue = pass.has_reached(deadline);
    match attempt.map(|attempt| &attempt.outcome) {
        None if !peer.alive => Err(pass.perform(effect)),
        _ if is_overdue => Ok(()),
        Some(Outcome::Done | Outcome::Failed(_)) if !peer.alive => Err(pass.perform(effect)),
        _ => Err(Wait::PeerRemains(member.name_of(raft_group)).into()),
    }
}
