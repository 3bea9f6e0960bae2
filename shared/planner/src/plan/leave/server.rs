//! Approving a server's removal, and passing on its duties.

use crate::{
    DepartureReason, Effect, Member, Peer, Phase, RaftGroup, Target, Wait,
    checks::{deadlines, quorum},
    identity::{host, nodes, peers, roles, servers},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, HEALTH_POLL, SERVERS_MAX_AGE},
};

/// Blocks until the quorum can spare the member, if it is a server. No deadline overrides that, and it is checked again
/// in every plan until the hook has been answered.
pub fn approve_removal(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let check = roles::await_server_check(pass, member, member.leaving_since().max(pass.now - SERVERS_MAX_AGE));
    if !pass.is_near_hook_timeout(member) {
        check?;
    }
    if !member.is_server() {
        return Ok(());
    }
    if servers::are_scaled_to_zero(pass, member) {
        return await_other_drains(pass, member);
    }
    drop(host::record(pass, member));
    if has_no_peer(pass, member)? {
        return Ok(());
    }
    let is_abandoned = member.departure_reason() == Some(DepartureReason::Abandoned);
    if !member.cleared && !is_abandoned && !deadlines::is_short_of_time(pass, member) {
        pass.groups(member.leaving_since())?;
        quorum::await_launches(pass, member)?;
        // A peer that is not bound while it lives can never be removed.
        peers::bind_voters(pass, member, ANY_AGE, HEALTH_POLL)?;
    }
    quorum::await_can_spare(pass, member)?;
    member.cleared = true;
    member.raft_groups().into_iter().map(|raft_group| step_down(pass, member, raft_group)).fold(Ok(()), Result::and)
}

/// Servers that also run work need each other's votes to see that work end, even when all of them are leaving.
fn await_other_drains(pass: &Pass<'_>, member: &Member) -> Step {
    match servers::others(pass, member).find(|other| may_run_tasks(pass, other)) {
        Some(other) if !pass.is_near_hook_timeout(member) => Err(Wait::ServerDraining(other.instance.clone()).into()),
        _ => Ok(()),
    }
}

/// A server in service may never leave, if it is protected from scale-in. So its tags alone do not make the others
/// wait: it must have a node, or one that may be its own.
fn may_run_tasks(pass: &Pass<'_>, server: &Member) -> bool {
    let may_have_node = || {
        !server.nodes.is_empty()
            || nodes::has_live_candidate(pass, server)
            || matches!(pass.nodes(ANY_AGE), Err(Blocked::Briefly))
    };
    let is_leaving = matches!(server.phase, Phase::Cordoned | Phase::Draining);
    server.takes_work() && (is_leaving || (server.phase == Phase::InService && may_have_node()))
}

/// Whether the member is certainly in none of its Raft groups. A server may advertise another address than EC2 knows,
/// so each live peer must be known to be another instance's.
fn has_no_peer(pass: &Pass<'_>, member: &Member) -> Step<bool> {
    member.raft_groups().into_iter().try_fold(true, |has_none, raft_group| {
        let (own, others) = quorum::partition_peers(pass, member, raft_group)?;
        let was_demoted = member.cleared && !member.peers.is_empty() && others.iter().any(|peer| peer.resigns);
        let is_certain = was_demoted || !others.iter().any(|peer| peer.alive && peers::is_unbound(pass, peer));
        Ok(has_none && own.is_empty() && is_certain)
    })
}

/// Transfers the leadership. Then demotes the peer where that is possible, unless the server will be back.
fn step_down(pass: &mut Pass<'_>, member: &Member, raft_group: RaftGroup) -> Step {
    let (own, others) = quorum::partition_peers(pass, member, raft_group)?;
    transfer_leadership(pass, member, raft_group, &own, &others)?;
    let will_be_back = matches!(member.departure_reason(), Some(DepartureReason::Warmed | DepartureReason::Standby));
    let to_demote = own.into_iter().filter(|peer| peer.resigns && !will_be_back && peers::is_own(member, peer));
    pass.perform_all(to_demote.map(|peer| Effect::RemovePeer(raft_group, peer.id.clone()))).map_err(|blocked| {
        match blocked {
            Blocked::Briefly => Wait::PeerRemains(member.name_of(raft_group)).into(),
            failed => failed,
        }
    })
}

/// Spares the cluster the seconds in which it would miss its leader. It is tried once, since an election does as well.
fn transfer_leadership(
    pass: &mut Pass<'_>,
    member: &Member,
    raft_group: RaftGroup,
    own: &[&Peer],
    others: &[&Peer],
) -> Step {
    let is_to_member =
        |effect: &Effect| own.iter().any(|peer| *effect == Effect::HandOver(raft_group, peer.id.clone()));
    let attempt = pass.observed.attempts.get(&Target::Leadership(raft_group));
    if let Some(attempt) = attempt.filter(|attempt| !is_to_member(&attempt.effect)) {
        return pass.peers(raft_group, attempt.ended, HEALTH_POLL).map(drop);
    }
    let is_staying =
        |peer: &Peer| !servers::others(pass, member).any(|other| other.has_departed() && peers::is_own(other, peer));
    let next_leader = others.iter().filter(|peer| peer.is_healthy_voter()).max_by_key(|peer| is_staying(peer));
    let next_leader = next_leader.filter(|_| own.iter().any(|peer| peer.leader));
    pass.perform_all(next_leader.map(|peer| Effect::HandOver(raft_group, peer.id.clone())))
}
