//! Whether an instance is gone, and what is removed once it is.

use super::removal;
use crate::{
    Cause, Effect, Machine, MachineState, Member, Node, NodeStatus, Phase, Wait,
    actions::cordon,
    checks::presence::{self, Presence},
    identity::{agents, nodes, roles},
    pass::{Pass, Step},
    timing::{ABSENCE_TIMEOUT, AGENT_REMOVAL_POLL, AGENTS_MAX_AGE, ANY_AGE, CLEAN_UP_RECHECK_DELAY, MACHINE_POLL},
};

/// Asks EC2 about a member that no group lists, and finishes its record if it lives on elsewhere.
pub fn untrack(pass: &mut Pass<'_>, member: &mut Member) -> bool {
    let Some(since) = member.unlisted else { return false };
    let machine = pass.machine(&member.instance, ANY_AGE, MACHINE_POLL);
    let lives_on = matches!(machine, Ok(Some(Machine { state: MachineState::Running | MachineState::Stopped, .. })));
    if lives_on && pass.listing_fault(member).is_none() && pass.listed_at() >= since + ABSENCE_TIMEOUT {
        // It was in service, so a cordon that Muster chose to make would now never end.
        if !member.has_departed()
            && cordon::undo(pass, member).is_err()
            && !pass.has_reached(since + ABSENCE_TIMEOUT * 2)
        {
            (member.advice, member.shielded) = (None, None);
            return false;
        }
        finish(pass, member, Phase::Untracked, Cause::LeftCluster);
    }
    member.phase == Phase::Untracked
}

pub fn finish(pass: &Pass<'_>, member: &mut Member, phase: Phase, cause: Cause) {
    member.enter(phase, cause, pass.now);
    member.expires_at = Some(pass.now + pass.settings.retention);
}

/// A node or an agent that still lives would come straight back, open to work. So nothing is removed before then.
pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if presence::current(pass, member)? != Presence::Gone {
        return Err(Wait::NotYetGone.into());
    }
    let peers = if member.managed { remove_peers(pass, member) } else { Ok(()) };
    remove(pass, member).and(peers)?;
    finish(pass, member, Phase::CleanedUp, Cause::Gone);
    member.deadline = member.managed.then(|| pass.now + CLEAN_UP_RECHECK_DELAY);
    Ok(())
}

/// Removes what gossip has brought back, or had yet to show at the first look.
pub fn look_again(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.deadline.is_some_and(|due| pass.has_reached(due)) {
        remove(pass, member)?;
        member.deadline = None;
    }
    Ok(())
}

fn remove_peers(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    roles::await_server_check(pass, member, member.leaving_since())?;
    removal::remove_peers(pass, member)
}

fn remove(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if !member.managed {
        return Ok(());
    }
    let (nodes, agents) = (remove_nodes(pass, member), remove_agents(pass, member));
    nodes.and(agents)
}

fn remove_nodes(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    roles::await_node_check(pass, member)?;
    let nodes = nodes::bind_by_id(pass, member, ANY_AGE)?;
    // A node that is still heard from at the second look, or that names another instance, runs somewhere else.
    let is_dead =
        |node: &&&Node| node.status == NodeStatus::Silent || (member.owns(node) && member.phase != Phase::CleanedUp);
    pass.perform_all(nodes.iter().filter(is_dead).map(|node| Effect::RemoveNode(node.id.clone())))
}

fn remove_agents(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // An older list may be from before the agent joined.
    let as_of = member.since.max(pass.now - AGENTS_MAX_AGE);
    let mut step = Ok(());
    for agent in agents::bind_by_id(pass, member, as_of)? {
        pass.poll_agents(AGENT_REMOVAL_POLL);
        // Peers that have yet to miss it would gossip it back in.
        step = Err(if agent.alive {
            Wait::AgentStillAlive.into()
        } else {
            pass.perform(Effect::RemoveAgent(agent.clone()))
        });
    }
    step
}
