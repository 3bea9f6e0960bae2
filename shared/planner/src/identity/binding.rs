//! Completing a member's identity. Nodes, agents and peers can be bound only while they and the instance are alive.

use super::{agents, host, nodes, peers, roles, shared_node};
use crate::{
    Member, Wait,
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, IDLE_POLL},
};

/// Whether [`complete`] has nothing to do.
pub fn is_complete(pass: &Pass<'_>, member: &Member) -> bool {
    let has_no_consul = pass.observed.agents.value().is_some_and(Option::is_none);
    member.host.is_some()
        && (!member.nodes.is_empty() || !member.takes_work())
        && (!member.agents.is_empty() || has_no_consul)
        && member.peers.len() >= member.raft_groups().len()
        && !roles::may_be_untagged_server(pass, member)
}

/// Binds whichever of its host, node, agent and peers the member's record lacks. Blocked while any is missing.
pub fn complete(pass: &Pass<'_>, member: &mut Member) -> Step {
    let host = host::record(pass, member).map(drop);
    roles::detect_server(pass, member);
    // Each is evaluated, so that all their reads start at once.
    host.and(bind_node(pass, member)).and(bind_agent(pass, member)).and(bind_peers(pass, member))
}

/// What a member that takes work and has no node is waiting for. An untagged server waits for nothing.
pub fn missing_node_reason(pass: &Pass<'_>, member: &Member) -> Option<Wait> {
    let shared = shared_node::first_owner(pass, member).map(|(owner, _)| Wait::SharedNode(owner));
    shared.or((!roles::is_untagged_server(pass, member)).then_some(Wait::NodeMissing))
}

fn bind_node(pass: &Pass<'_>, member: &mut Member) -> Step {
    if !member.nodes.is_empty() || !member.takes_work() || !nodes::bind(pass, member, ANY_AGE)?.is_empty() {
        return Ok(());
    }
    missing_node_reason(pass, member).map_or(Ok(()), |wait| Err(wait.into()))
}

fn bind_agent(pass: &Pass<'_>, member: &mut Member) -> Step {
    if !member.agents.is_empty() {
        return Ok(());
    }
    match agents::bind_live(pass, member, ANY_AGE) {
        Ok(false) if member.needs_agent() => {
            pass.poll_agents(IDLE_POLL);
            Err(Wait::AgentNotAlive.into())
        }
        // Without Consul no member has an agent, so storing a failed search for Consul would rewrite every record.
        Err(Blocked::On(Wait::Unreadable(_))) => Err(Blocked::Briefly),
        step => step.map(drop),
    }
}

fn bind_peers(pass: &Pass<'_>, member: &mut Member) -> Step {
    if member.peers.len() >= member.raft_groups().len() {
        return Ok(());
    }
    peers::bind_voters(pass, member, ANY_AGE, IDLE_POLL)?.map_or(Ok(()), |wait| Err(wait.into()))
}
