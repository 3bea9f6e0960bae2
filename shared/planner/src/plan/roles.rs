//! What an instance runs although its group's tags do not say so.
//!
//! A mistyped tag must not cost a quorum or a node's work. So the cluster itself is asked, when a member is first seen
//! and again before it goes, and a role that is found stays on record.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{quorum, ties};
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

/// Whether the member is a server that its group's tags take for a client.
pub fn is_untagged_server(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_server()
        && pass.group(member).is_some_and(|group| group.roles.iter().all(|role| role.raft_group().is_none()))
}

/// Whether what has been read already suggests that the member is a server of a Raft group that its roles lack.
pub fn may_be_server(pass: &Pass<'_>, member: &Member) -> bool {
    pass.observed.servers.iter().any(|(raft_group, seen)| {
        seen.value().into_iter().flatten().any(|peer| may_be_own(pass, member, peer))
            && !member.raft_groups().contains(raft_group)
    })
}

fn may_be_own(pass: &Pass<'_>, member: &Member, peer: &Peer) -> bool {
    let has_its_address =
        || peer.address.is_some() && peer.address == member.host.as_ref().and_then(|host| host.address);
    ties::is_tied(member, peer)
        || (peer.instance().is_none() && peer.alive && has_its_address() && !pass.cluster.is_peer_bound(&peer.id))
}

/// Looks for the member among the servers, and holds nothing up.
pub fn look_for_server(pass: &mut Pass<'_>, member: &mut Member) {
    let as_of = member.leaving_since();
    for raft_group in RAFT_GROUPS {
        drop(find_server(pass, member, raft_group, as_of));
    }
}

/// As [`look_for_server`], again and again: the member may be about to join as a server.
pub fn watch_for_server(pass: &mut Pass<'_>, member: &mut Member) {
    for (raft_group, seen) in &pass.observed.servers {
        pass.request(Read::Servers(*raft_group), seen.asked().map_or(ANY_AGE, |asked| asked + IDLE_POLL));
    }
    look_for_server(pass, member);
}

/// Holds until it is known whether the member is a server, by a read that began at `as_of` or later.
pub fn await_server_check(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp) -> Step {
    let checks = RAFT_GROUPS.map(|raft_group| {
        let check = find_server(pass, member, raft_group, as_of);
        unless_hopeless(pass, member, raft_group, check)
    });
    checks.into_iter().collect()
}

fn find_server(pass: &mut Pass<'_>, member: &mut Member, raft_group: RaftGroup, as_of: Timestamp) -> Step {
    let service = if raft_group == RaftGroup::Registry { Service::Consul } else { pass.settings.orchestrator };
    let role = Role::ALL.into_iter().find(|role| role.service() == service && role.raft_group().is_some());
    let Some(role) = role.filter(|role| !member.roles.contains(role)) else { return Ok(()) };
    let servers = pass.servers(raft_group, as_of)?;
    if servers.iter().any(|peer| peer.instance().is_none() && !pass.cluster.is_peer_bound(&peer.id)) {
        ties::host_if_ever(pass, member)?;
    }
    let Some(peer) = servers.iter().find(|peer| may_be_own(pass, member, peer)) else { return Ok(()) };
    if !ties::is_tied(member, peer) {
        if !ties::is_own(pass, member, &peer.name, peer.id.as_str())? {
            return Ok(());
        }
        pass.servers(raft_group, ties::predecessor_noticed(member))?;
        member.candidates.remove(peer.id.as_str());
    }
    member.roles.insert(role);
    member.peers.insert(peer.id.clone());
    Ok(())
}

/// Holds until it is known whether a member that should take no work has a node all the same, as a server that is also
/// a client has.
pub fn await_node_check(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let check = find_node(pass, member);
    unless_hopeless(pass, member, RaftGroup::Orchestrator, check)
}

fn find_node(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let orchestrator = pass.settings.orchestrator;
    let role = Role::ALL.into_iter().find(|role| role.service() == orchestrator && role.takes_work());
    let Some(role) = role.filter(|_| !member.takes_work()) else { return Ok(()) };
    let nodes = pass.nodes(ANY_AGE)?;
    let has_node = !nodes.on(&member.instance).is_empty()
        || ties::namesakes_of_any_role(pass, member)?.iter().any(|node| node.status != NodeStatus::Silent);
    if has_node {
        member.roles.insert(role);
    }
    Ok(())
}

/// Whether any group has a role in an orchestrator. A cluster may be Consul's alone.
pub fn has_orchestrator(pass: &Pass<'_>) -> bool {
    let groups = pass.listed_groups();
    groups.flat_map(|group| &group.roles).any(|role| role.orchestrator().is_some())
}

/// Ends the wait for a read that fails, where no answer is to be expected.
fn unless_hopeless(pass: &mut Pass<'_>, member: &Member, raft_group: RaftGroup, check: Step) -> Step {
    let Err(Blocked::On(Wait::Unreadable(_))) = &check else { return check };
    let is_absent = raft_group == RaftGroup::Orchestrator && !has_orchestrator(pass);
    let is_ending = member.is_server() && quorum::is_wound_up(pass, member);
    // An instance that lacks the node that its tags promise is the likeliest to be a server.
    let lacks_its_node = member.takes_work() && member.nodes.is_empty();
    let fits_its_tags = !lacks_its_node && !may_be_server(pass, member);
    let consul_is_unread = raft_group == RaftGroup::Registry
        && pass.observed.servers.get(&raft_group).is_some_and(|seen| seen.fault.is_some());
    let is_overdue = consul_is_unread && fits_its_tags && pass.has_reached(member.since + SERVER_CHECK_TIMEOUT);
    if is_absent || is_ending || is_overdue { Ok(()) } else { check }
}
