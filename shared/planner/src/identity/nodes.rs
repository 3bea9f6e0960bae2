//! Binding the orchestrator's nodes to a member.

use jiff::Timestamp;

use super::{
    host::{self, MAX_IDS},
    shared_node,
};
use crate::{
    DepartureReason, Member, Node, NodeStatus, Phase,
    pass::{Pass, Step},
    timing::{ANY_AGE, MAX_LAG},
};

/// Binds and returns the member's current nodes, by any means. Most steps want this one.
pub fn bind<'a>(pass: &Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    let mut own = bind_current(pass, member, as_of)?;
    if own.iter().all(|node| node.status == NodeStatus::Silent) {
        own.extend(bind_by_host(pass, member)?);
    }
    Ok(own)
}

/// Like [`bind_by_id`], but leaves out the nodes that went with a replaced root volume.
pub fn bind_current<'a>(pass: &Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    let mut own = bind_by_id(pass, member, as_of)?;
    update_former_nodes(pass, member, &own);
    own.retain(|node| !member.former_nodes.contains(&node.id));
    Ok(own)
}

/// Binds the nodes that name the member's instance, and returns them with those bound earlier. It needs no host name.
pub fn bind_by_id<'a>(pass: &Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Node>> {
    if !member.takes_work() {
        return Ok(Vec::new());
    }
    let all = pass.nodes(as_of)?;
    for node in all.on(&member.instance).iter().filter_map(|id| all.get(id)) {
        if member.nodes.contains(&node.id) || (node.status == NodeStatus::Silent && member.nodes.len() >= MAX_IDS) {
            continue;
        }
        shared_node::await_untracked_owners(pass, member, &node.id)?;
        if shared_node::other_owners(pass, member, &node.id).next().is_none() {
            add(pass, member, node);
        } else {
            host::record_candidate(pass, member, node.id.as_str());
        }
    }
    if member.nodes.len() > MAX_IDS {
        member.nodes.retain(|id| all.get(id).is_some_and(|node| node.status != NodeStatus::Silent));
    }
    let mut own = Vec::new();
    for node in member.nodes.iter().filter_map(|id| all.get(id)) {
        own.extend(shared_node::may_act_on(pass, member, node)?.then_some(node));
    }
    Ok(own)
}

/// Binds a live node that has the member's host name or address. Blocked while such a node may be the member's.
pub fn bind_by_host<'a>(pass: &Pass<'a>, member: &mut Member) -> Step<Option<&'a Node>> {
    if !member.takes_work() {
        return Ok(None);
    }
    let alive = match_host(pass, member)?.into_iter().find(|node| node.status != NodeStatus::Silent);
    let Some(node) = alive else { return Ok(None) };
    if !host::confirm_match(pass, member, &node.name, node.id.as_str())? {
        return Ok(None);
    }
    add(pass, member, node);
    Ok(Some(node))
}

/// Records the member's host, and returns the nodes that have its name or address and are bound to no member.
pub fn match_host<'a>(pass: &Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    let all = pass.nodes(ANY_AGE)?;
    if !all.any_anonymous() {
        return Ok(Vec::new());
    }
    let Some(host) = host::record_unless_forgotten(pass, member)? else { return Ok(Vec::new()) };
    let is_unbound = |node: &&Node| {
        // A node that outlives its instance has had its data directory passed on to another.
        let has_outlived = |owner: &Member| owner.phase == Phase::CleanedUp && node.status != NodeStatus::Silent;
        !member.nodes.contains(&node.id) && pass.cluster.node_owners(&node.id).all(has_outlived)
    };
    Ok(all.found_at(&host).filter(is_unbound).collect())
}

/// Whether a live node may be the member's and is not bound yet, going by the last read that succeeded.
pub fn has_live_candidate(pass: &Pass<'_>, member: &Member) -> bool {
    let Some(all) = pass.observed.nodes.value() else { return false };
    let mut candidates = member.candidates.keys().filter_map(|id| all.get(&id.as_str().into()));
    candidates.any(|node| node.status != NodeStatus::Silent)
}

fn add(pass: &Pass<'_>, member: &mut Member, node: &Node) {
    member.nodes.insert(node.id.clone());
    member.tied = member.candidates.remove(node.id.as_str()).or(Some(pass.now).max(node.registered));
}

/// Corrects the record of which nodes went with a replaced root volume.
fn update_former_nodes(pass: &Pass<'_>, member: &mut Member, own: &[&Node]) {
    let (silent, live): (Vec<&Node>, Vec<_>) = own.iter().partition(|node| node.status == NodeStatus::Silent);
    // The old volume's node may not have been on record when the volume was replaced.
    if member.returned.is_some_and(|back| back.from == DepartureReason::Wiped) {
        let newest = live.iter().filter_map(|node| node.registered).max();
        let older = silent.iter().filter(|node| node.registered.is_some() && node.registered < newest);
        member.former_nodes.extend(older.map(|node| node.id.clone()));
    }
    // A dead node looks ready until its heartbeat is missed. One that still does later had its data on another volume.
    let has_survived = || member.returned.is_none_or(|back| pass.has_reached(back.at + MAX_LAG));
    member.former_nodes.retain(|id| !(live.iter().any(|node| node.id == *id) && has_survived()));
}
