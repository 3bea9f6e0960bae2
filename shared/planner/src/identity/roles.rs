//! Finding what an instance runs although its group's tags do not say so.
//!
//! A mistyped tag must not cost a quorum or a node's work. So the cluster itself is asked, when a member is first seen
//! and again before it is released, and a role that is found stays on record.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{host, nodes, peers, servers};
use crate::{
    Group, Member, NodeStatus, Peer, RaftGroup, Read, Role, Service, Wait,
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, IDLE_POLL, SERVER_CHECK_TIMEOUT},
};

const RAFT_GROUPS: [RaftGroup; 2] = [RaftGroup::Orchestrator, RaftGroup::Registry];

/// The roles of the member's group, and those that the member has been seen in.
pub fn of(member: &Member, group: &Group) -> BTreeSet<Role> {
    let was_seen = |role: &&Role| match role.raft_group() {
        Some(_) => !member.peers.is_empty(),
        None => role.takes_work() && !member.nodes.is_empty(),
    };
    group.roles.iter().chain(member.roles.iter().filter(was_seen)).copied().collect()
}

/// Whether the member is a server although its group's tags describe clients.
pub fn is_untagged_server(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_server()
        && pass.group(member).is_some_and(|group| group.roles.iter().all(|role| role.raft_group().is_none()))
}

/// Whether a list of servers that has already been read suggests a role that the member's record lacks.
pub fn may_be_untagged_server(pass: &Pass<'_>, member: &Member) -> bool {
    pass.observed.servers.iter().any(|(raft_group, seen)| {
        seen.value().into_iter().flatten().any(|peer| may_be_own(pass, member, peer))
            && !member.raft_groups().contains(raft_group)
    })
}

/// Whether any group has a role in an orchestrator. A cluster may consist of Consul alone.
pub fn has_orchestrator(pass: &Pass<'_>) -> bool {
    pass.listed_groups().flat_map(|group| &group.roles).any(|role| role.orchestrator().is_some())
}

/// Adds a server role if the member is found among the servers. It never blocks.
pub fn detect_server(pass: &Pass<'_>, member: &mut Member) {
    let as_of = member.leaving_since();
    for raft_group in RAFT_GROUPS {
        drop(add_server_role(pass, member, raft_group, as_of));
    }
}

/// Like [`detect_server`], and keeps reading the servers, since the member may be about to join them.
pub fn poll_for_server(pass: &Pass<'_>, member: &mut Member) {
    for (raft_group, seen) in &pass.observed.servers {
        pass.request(Read::Servers(*raft_group), seen.asked().map_or(ANY_AGE, |asked| asked + IDLE_POLL));
    }
    detect_server(pass, member);
}

/// Blocks until a read that began at `as_of` or later has shown whether the member is a server.
pub fn await_server_check(pass: &Pass<'_>, member: &mut Member, as_of: Timestamp) -> Step {
    let checks = RAFT_GROUPS.map(|raft_group| {
        let check = add_server_role(pass, member, raft_group, as_of);
        skip_if_unanswerable(pass, member, raft_group, check)
    });
    checks.into_iter().collect()
}

/// Blocks until it is known whether a member that should take no work has a node, as a server that is also a client has.
pub fn await_node_check(pass: &Pass<'_>, member: &mut Member) -> Step {
    let check = add_client_role(pass, member);
    skip_if_unanswerable(pass, member, RaftGroup::Orchestrator, check)
}

fn may_be_own(pass: &Pass<'_>, member: &Member, peer: &Peer) -> bool {
    peers::is_own(member, peer) || (peer.alive && peers::matches_address(pass, member, peer))
}

fn add_server_role(pass: &Pass<'_>, member: &mut Member, raft_group: RaftGroup, as_of: Timestamp) -> Step {
    let service = if raft_group == RaftGroup::Registry { Service::Consul } else { pass.settings.orchestrator };
    let role = Role::ALL.into_iter().find(|role| role.service() == service && role.raft_group().is_some());
    let Some(role) = role.filter(|role| !member.roles.contains(role)) else { return Ok(()) };
    let all = pass.servers(raft_group, as_of)?;
    if all.iter().any(|peer| peers::is_unbound(pass, peer)) {
        host::record_unless_forgotten(pass, member)?;
    }
    let Some(peer) = all.iter().find(|peer| may_be_own(pass, member, peer)) else { return Ok(()) };
    if !peers::is_own(member, peer) {
        if !host::confirm_match(pass, member, &peer.name, peer.id.as_str())? {
            return Ok(());
        }
        pass.servers(raft_group, host::predecessor_dead_by(member))?;
        member.candidates.remove(peer.id.as_str());
    }
    member.roles.insert(role);
    member.peers.insert(peer.id.clone());
    Ok(())
}

fn add_client_role(pass: &Pass<'_>, member: &mut Member) -> Step {
    let role = Role::ALL.into_iter().find(|role| role.service() == pass.settings.orchestrator && role.takes_work());
    let Some(role) = role.filter(|_| !member.takes_work()) else { return Ok(()) };
    let has_node = !pass.nodes(ANY_AGE)?.on(&member.instance).is_empty()
        || nodes::match_host(pass, member)?.iter().any(|node| node.status != NodeStatus::Silent);
    if has_node {
        member.roles.insert(role);
    }
    Ok(())
}

/// Lets a check pass whose read fails, where no answer can be expected or the tags are good enough.
fn skip_if_unanswerable(pass: &Pass<'_>, member: &Member, raft_group: RaftGroup, check: Step) -> Step {
    let Err(Blocked::On(Wait::Unreadable(_))) = &check else { return check };
    let does_not_exist = raft_group == RaftGroup::Orchestrator && !has_orchestrator(pass);
    let is_shutting_down = member.is_server() && servers::are_scaled_to_zero(pass, member);
    // An instance that lacks the node that its tags promise is the likeliest to be a server.
    let lacks_its_node = member.takes_work() && member.nodes.is_empty();
    let fits_its_tags = !lacks_its_node && !may_be_untagged_server(pass, member);
    let consul_is_unreadable = raft_group == RaftGroup::Registry
        && pass.observed.servers.get(&raft_group).is_some_and(|seen| seen.fault.is_some());
    let has_timed_out = consul_is_unreadable && fits_its_tags && pass.has_reached(member.since + SERVER_CHECK_TIMEOUT);
    if does_not_exist || is_shutting_down || has_timed_out { Ok(()) } else { check }
}
