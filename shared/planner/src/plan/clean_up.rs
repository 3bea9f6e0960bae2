//! Stage: removes the nodes, agents and Raft peers of instances that are gone.
//!
//! Nothing is removed sooner, since an agent that still runs would register again, uncordoned.

use jiff::Timestamp;

use crate::{
    Cause, Effect, Member, Node, NodeStatus, Outcome, Peer, Phase, RaftGroup, Wait,
    actions::answer,
    checks::presence::{self, Presence},
    identity::{agents, nodes, peers, roles},
    pass::{Leave, Next, Pass, State, Step, is_recheck_due},
    timing::{
        AGENT_REMOVAL_POLL, AGENTS_MAX_AGE, ANY_AGE, CLEAN_UP_RECHECK_DELAY, HEALTH_POLL, PEER_REMOVAL_TIMEOUT,
        PEERS_MAX_AGE,
    },
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    let is_terminating = member.phase == Phase::Released && member.managed && !member.is_expected_back();
    is_terminating || is_recheck_due(member, pass.now) || (member.phase.is_finished() && member.has_open_hook())
}

fn step(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    match state {
        State::Leaving(Leave::Released { peer_removal_by }) => {
            if presence::current(pass, member)? != Presence::Gone {
                return Err(Wait::NotYetGone.into());
            }
            let peers_removed = remove_peers(pass, member, peer_removal_by);
            remove_nodes(pass, member).and(remove_agents(pass, member)).and(peers_removed)?;
            Ok(Next::Enter(State::CleanedUp { recheck_at: Some(pass.now + CLEAN_UP_RECHECK_DELAY) }, Cause::Gone))
        }
        State::CleanedUp { recheck_at } => answer::open_hooks(pass, member).and(recheck(pass, member, recheck_at)),
        State::Untracked => answer::open_hooks(pass, member).map(|()| Next::Stay),
        State::Launching(_)
        | State::Failed
        | State::InService
        | State::Updating(_)
        | State::Leaving(Leave::Cordoned(_) | Leave::Draining(_) | Leave::Drained)
        | State::Parked
        | State::Unknown => Ok(Next::Stay),
    }
}

/// Removes what gossip has brought back, or had yet to show the first time.
fn recheck(pass: &mut Pass<'_>, member: &mut Member, recheck_at: &mut Option<Timestamp>) -> Step<Next> {
    if recheck_at.is_some_and(|due| pass.now >= due) {
        if member.managed {
            remove_nodes(pass, member).and(remove_agents(pass, member))?;
        }
        *recheck_at = None;
    }
    Ok(Next::Stay)
}

fn remove_nodes(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    roles::await_node_check(pass, member)?;
    let own = nodes::bind_by_id(pass, member, ANY_AGE)?;
    // A node that is still heard from at the recheck, or that names another instance, runs somewhere else.
    let is_dead =
        |node: &Node| node.status == NodeStatus::Silent || (member.owns(node) && member.phase != Phase::CleanedUp);
    pass.perform_all(own.iter().filter(|node| is_dead(node)).map(|node| Effect::RemoveNode(node.id.clone())))
}

fn remove_agents(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let mut step = Ok(());
    for agent in agents::bind_by_id(pass, member, member.since.max(pass.now - AGENTS_MAX_AGE))? {
        pass.poll_agents(AGENT_REMOVAL_POLL);
        // Agents that have not yet noticed its death would gossip it back in.
        step = Err(if agent.alive {
            Wait::AgentStillAlive.into()
        } else {
            pass.perform(Effect::RemoveAgent(agent.clone()))
        });
    }
    step
}

/// Removes a server's peers, or gives autopilot the time to. After that the server no longer counts as lost.
fn remove_peers(pass: &mut Pass<'_>, member: &mut Member, removal_by: &mut Option<Timestamp>) -> Step {
    roles::await_server_check(pass, member, member.leaving_since())?;
    if !member.unseated && member.is_server() {
        let steps = member.raft_groups().into_iter().map(|one| remove_peer(pass, member, one, removal_by));
        steps.fold(Ok(()), Result::and)?;
        member.unseated = true;
    }
    Ok(())
}

fn remove_peer(
    pass: &mut Pass<'_>,
    member: &Member,
    raft_group: RaftGroup,
    removal_by: &mut Option<Timestamp>,
) -> Step {
    let all = pass.peers(raft_group, member.since.max(pass.now - PEERS_MAX_AGE), HEALTH_POLL)?;
    let removal_by = *removal_by.get_or_insert(pass.now + PEER_REMOVAL_TIMEOUT);
    // A server may have died before its peer could be bound. A peer that was dead all along is a predecessor's.
    let may_be_own = |peer: &Peer| {
        let was_seen_alive = peer.alive || member.candidates.contains_key(peer.id.as_str());
        member.peers.is_empty() && was_seen_alive && peers::matches_address(pass, member, peer)
    };
    let Some(peer) = all.iter().find(|peer| peers::is_own(member, peer) || may_be_own(peer)) else { return Ok(()) };
    let effect = Effect::RemovePeer(raft_group, peer.id.clone());
    let is_overdue = pass.has_reached(removal_by);
    // The leader would add back a peer that gossip still calls alive. A token that may not remove peers is declined.
    match pass.last_attempt(&effect).map(|attempt| &attempt.outcome) {
        None if !peer.alive => Err(pass.perform(effect)),
        _ if is_overdue => Ok(()),
        Some(Outcome::Done | Outcome::Failed(_)) if !peer.alive => Err(pass.perform(effect)),
        _ => Err(Wait::PeerRemains(member.name_of(raft_group)).into()),
    }
}
