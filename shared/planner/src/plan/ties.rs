//! Which nodes, agents and peers are an instance's own.
//!
//! One that names its instance is taken at its word. One known only by host name or address is tied while both are alive, and
//! from then on by its id, because names and addresses pass to later instances.

use jiff::{SignedDuration, Timestamp};

use super::shared_node;
use crate::{
    Agent, DepartureReason, Host, MachineState, Member, Node, NodeStatus, Peer, Phase, RaftGroup, Wait,
    pass::{Blocked, Pass, Step},
    shortened,
    timing::{ABSENCE_TIMEOUT, ANY_AGE, DEAD_AGENT_DETECTION, EC2_STATE_LAG, MACHINE_POLL, MAX_LAG},
};

/// An agent that loses its data directory at each start makes a new node each time. A record holds no more than this.
const MOST_NODES: usize = 50;

/// What EC2 says identifies the instance. It is read once, and stored.
pub fn host(pass: &mut Pass<'_>, member: &mut Member) -> Step<Host> {
    if let Some(host) = &member.host {
        return Ok(host.clone());
    }
    let machine = pass.machine(&member.instance, ANY_AGE, MACHINE_POLL)?.ok_or(Wait::NotDescribed)?;
    if machine.state == MachineState::Running && machine.host.address.is_none() {
        return Err(Wait::NotDescribed.into());
    }
    Ok(member.host.insert(machine.host.clone()).clone())
}

/// As [`host`], or `None` if the instance ended before EC2 was ever asked, and EC2 has forgotten it.
pub fn host_if_ever(pass: &mut Pass<'_>, member: &mut Member) -> Step<Option<Host>> {
    match host(pass, member) {
        Err(Blocked::On(Wait::NotDescribed))
            if member.phase.is_leaving() && pass.has_reached(member.leaving_since() + ABSENCE_TIMEOUT) =>
        {
            Ok(None)
        }
        host => host.map(Some),
    }
}

/// The member's nodes that are known without asking EC2.
pub fn known_nodes<'a>(pass: &mut Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    if !member.takes_work() {
        return Ok(Vec::new());
    }
    let nodes = pass.nodes(as_of)?;
    for node in nodes.on(&member.instance).iter().filter_map(|id| nodes.get(id)) {
        if member.nodes.contains(&node.id) || (node.status == NodeStatus::Silent && member.nodes.len() >= MOST_NODES) {
            continue;
        }
        shared_node::await_owners(pass, member, &node.id)?;
        if shared_node::other_owners(pass, member, &node.id).is_empty() {
            tie(pass, member, node);
        } else {
            first_seen(pass, member, node.id.as_str());
        }
    }
    if member.nodes.len() > MOST_NODES {
        member.nodes.retain(|id| nodes.get(id).is_some_and(|node| node.status != NodeStatus::Silent));
    }
    let mut own = Vec::new();
    for node in member.nodes.iter().filter_map(|id| nodes.get(id)) {
        own.extend(shared_node::is_usable(pass, member, node)?.then_some(node));
    }
    Ok(own)
}

fn tie(pass: &Pass<'_>, member: &mut Member, node: &Node) {
    member.nodes.insert(node.id.clone());
    member.tied = member.candidates.remove(node.id.as_str()).or(Some(pass.now).max(node.registered));
}

/// When a node, agent or peer that may be the member's was first seen.
pub fn first_seen(pass: &Pass<'_>, member: &mut Member, candidate: &str) -> Timestamp {
    if member.candidates.len() >= MOST_NODES && !member.candidates.contains_key(candidate) {
        member.candidates.clear();
    }
    *member.candidates.entry(candidate.to_owned()).or_insert(pass.now)
}

/// Whether a node that is heard from may be the member's, and has yet to be tied.
pub fn has_live_candidate(pass: &Pass<'_>, member: &Member) -> bool {
    let Some(nodes) = pass.observed.nodes.value() else { return false };
    let mut candidates = member.candidates.keys().filter_map(|id| nodes.get(&id.as_str().into()));
    candidates.any(|node| node.status != NodeStatus::Silent)
}

/// Whether the node went with the member's last disk. It looks ready until its heartbeat is missed, and one that still
/// does after that had its data on another volume.
fn is_former(pass: &mut Pass<'_>, member: &mut Member, node: &Node) -> bool {
    if !member.former_nodes.contains(&node.id) {
        return false;
    }
    let has_survived =
        node.status != NodeStatus::Silent && member.returned.is_none_or(|back| pass.has_reached(back.at + MAX_LAG));
    !(has_survived && member.former_nodes.remove(&node.id))
}

/// The member's nodes that are known without asking EC2, less those of a former disk.
pub fn current_nodes<'a>(pass: &mut Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    let mut own = known_nodes(pass, member, as_of)?;
    // The old disk's node may not have been on record when the disk was replaced.
    if member.returned.is_some_and(|back| back.from == DepartureReason::Wiped) {
        let live = own.iter().filter(|node| node.status != NodeStatus::Silent);
        let newest = live.filter_map(|node| node.registered).max();
        let is_older = |node: &&&Node| node.registered.is_some() && node.registered < newest;
        let older = own.iter().filter(is_older).filter(|node| node.status == NodeStatus::Silent);
        member.former_nodes.extend(older.map(|node| node.id.clone()));
    }
    own.retain(|node| !is_former(pass, member, node));
    Ok(own)
}

/// The member's nodes.
pub fn nodes<'a>(pass: &mut Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    let mut own = current_nodes(pass, member, as_of)?;
    if own.iter().all(|node| node.status == NodeStatus::Silent) {
        own.extend(tie_namesake(pass, member)?);
    }
    Ok(own)
}

/// Ties a live node that has the member's host name or address, and holds while one may be its own.
pub fn tie_namesake<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Option<&'a Node>> {
    let alive = namesakes(pass, member)?.into_iter().find(|node| node.status != NodeStatus::Silent);
    let Some(node) = alive else { return Ok(None) };
    if !is_own(pass, member, &node.name, node.id.as_str())? {
        return Ok(None);
    }
    tie(pass, member, node);
    Ok(Some(node))
}

/// The nodes that have the member's host name or address and belong to nobody.
pub fn namesakes<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    if member.takes_work() { namesakes_of_any_role(pass, member) } else { Ok(Vec::new()) }
}

pub fn namesakes_of_any_role<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    let nodes = pass.nodes(ANY_AGE)?;
    if !nodes.any_anonymous() {
        return Ok(Vec::new());
    }
    let Some(host) = host_if_ever(pass, member)? else { return Ok(Vec::new()) };
    let is_free = |node: &&Node| {
        // A node that outlives its instance has had its data directory passed on.
        let has_outlived = |owner: &Member| owner.phase == Phase::CleanedUp && node.status != NodeStatus::Silent;
        !member.nodes.contains(&node.id) && pass.cluster.node_owners(&node.id).all(has_outlived)
    };
    Ok(nodes.found_at(&host).filter(is_free).collect())
}

/// The member's agents that are known without asking EC2, or `None` in a cluster without a registry.
pub fn known_agents<'a>(pass: &mut Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Option<Vec<&'a Agent>>> {
    let Some(agents) = pass.agents(as_of)? else { return Ok(None) };
    member.agents.extend(agents.on(&member.instance).iter().cloned());
    let is_still_ours = |agent: &&Agent| agent.name.parse().ok().is_none_or(|instance| member.instance == instance);
    Ok(Some(member.agents.iter().filter_map(|id| agents.get(id)).filter(is_still_ours).collect()))
}

/// Whether the member has a live agent, or needs none.
pub fn agent_is_alive(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp) -> Step<bool> {
    let (Some(own), Some(agents)) = (known_agents(pass, member, as_of)?, pass.agents(as_of)?) else { return Ok(true) };
    if own.iter().any(|agent| agent.alive) {
        return Ok(true);
    }
    if !agents.any_anonymous() {
        return Ok(false);
    }
    let host = host(pass, member)?;
    let Some(agent) = agents.found_at(&host).find(|agent| agent.alive && !pass.cluster.is_agent_bound(&agent.id))
    else {
        return Ok(false);
    };
    if !is_own(pass, member, &agent.name, agent.id.as_str())? {
        return Ok(false);
    }
    // The agent must have looked alive after a predecessor's would have been found dead.
    pass.agents(predecessor_noticed(member))?;
    member.candidates.remove(agent.id.as_str());
    member.agents.insert(agent.id.clone());
    Ok(true)
}

/// Whether the peer is named after the member, or has been tied to it.
pub fn is_tied(member: &Member, peer: &Peer) -> bool {
    peer.instance().map_or(member.peers.contains(&peer.id), |instance| instance == member.instance)
}

/// The member's peers in a Raft group. One that is not named after an instance is found by its address.
pub fn peers<'a>(
    pass: &mut Pass<'a>,
    member: &mut Member,
    raft_group: RaftGroup,
    as_of: Timestamp,
    poll: SignedDuration,
) -> Step<Vec<&'a Peer>> {
    let all = pass.peers(raft_group, as_of, poll)?;
    let mut own: Vec<_> = all.iter().filter(|peer| is_tied(member, peer)).collect();
    if own.iter().all(|peer| !peer.alive)
        && all.iter().any(|peer| peer.instance().is_none())
        && let Some(host) = host_if_ever(pass, member)?
    {
        let is_free = |peer: &&Peer| peer.instance().is_none() && !pass.cluster.is_peer_bound(&peer.id);
        let found = all.iter().filter(is_free).find(|peer| peer.alive && peer.healthy && peer.address == host.address);
        if let Some(peer) = found.filter(|_| host.address.is_some())
            && is_own(pass, member, &peer.name, peer.id.as_str())?
        {
            pass.peers(raft_group, predecessor_noticed(member), poll)?;
            member.candidates.remove(peer.id.as_str());
            own.push(peer);
        }
    }
    member.peers.extend(own.iter().map(|peer| peer.id.clone()));
    Ok(own)
}

/// When the agents of an earlier instance at the member's address have been found dead.
pub fn predecessor_noticed(member: &Member) -> Timestamp {
    member.host.as_ref().map_or(ANY_AGE, |host| host.launched + DEAD_AGENT_DETECTION)
}

/// Whether `candidate`, which is alive under the member's host name, is the member's own. It is if the member still
/// ran well after the candidate was first seen, so that it is no successor's, and is old enough for a predecessor's to
/// have been missed.
pub fn is_own(pass: &mut Pass<'_>, member: &mut Member, name: &str, candidate: &str) -> Step<bool> {
    let launched = host(pass, member)?.launched;
    let seen = first_seen(pass, member, candidate);
    let settled = (seen + EC2_STATE_LAG).max(launched + DEAD_AGENT_DETECTION);
    if !pass.has_reached(settled) {
        return Err(Wait::Namesake(shortened(name)).into());
    }
    match pass.machine(&member.instance, settled, MACHINE_POLL)? {
        Some(machine) => Ok(machine.state == MachineState::Running),
        None if pass.has_reached(seen + ABSENCE_TIMEOUT) => Ok(false),
        None => Err(Wait::NotDescribed.into()),
    }
}
