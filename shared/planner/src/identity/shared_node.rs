//! Two instances that register as one node, because the agent's data directory was baked into their image.
//!
//! The node then names whichever instance registered last. It stays with the member that had it on record first, and
//! the other instance's launch fails.

use crate::{
    InstanceId, LifecycleState, Machine, MachineState, Member, Node, NodeId, Phase, Seen,
    pass::{Pass, Step},
    timing::{ANY_AGE, SHARED_NODE_POLL},
};

/// The other members that have the node on record and may be running it.
pub fn other_owners<'p>(pass: &'p Pass<'_>, member: &Member, node: &NodeId) -> impl Iterator<Item = &'p Member> {
    others_on_record(pass, member, node).filter(|other| may_be_running(pass, other))
}

/// Blocks until EC2 has been asked about the node's untracked owners, since no group's listing says when those end.
pub fn await_untracked_owners(pass: &Pass<'_>, member: &Member, node: &NodeId) -> Step {
    let mut untracked = others_on_record(pass, member, node).filter(|other| other.phase == Phase::Untracked);
    untracked.try_for_each(|other| pass.machine(&other.instance, ANY_AGE, SHARED_NODE_POLL).map(drop))
}

/// Whether a node on the member's record may be cordoned and drained on the member's account.
pub fn may_act_on(pass: &Pass<'_>, member: &Member, node: &Node) -> Step<bool> {
    await_untracked_owners(pass, member, &node.id)?;
    // A drain would stop the work of the owner that stays.
    if member.has_departed() && other_owners(pass, member, &node.id).any(|other| !other.has_departed()) {
        return Ok(false);
    }
    let Some(named) = node.instance.as_ref().filter(|named| **named != member.instance) else { return Ok(true) };
    if pass.cluster.member(named).is_some_and(|other| other.managed && other.phase != Phase::Untracked) {
        return Ok(true);
    }
    // The node names an instance that Muster does not manage. That is harmless only if the instance has gone.
    Ok(pass.machine(named, ANY_AGE, SHARED_NODE_POLL)?.is_none_or(|machine| machine.state == MachineState::Terminated))
}

/// If the member has registered as another member's node: that other member, and the node.
pub fn first_owner(pass: &Pass<'_>, member: &Member) -> Option<(InstanceId, NodeId)> {
    let candidates = member.candidates.keys().map(|id| NodeId::from(id.as_str()));
    let names_an_instance = |node: &NodeId| {
        let listed = pass.observed.nodes.value().and_then(|all| all.get(node));
        listed.is_some_and(|node| node.instance.is_some())
    };
    candidates.chain(member.nodes.iter().cloned()).filter(names_an_instance).find_map(|node| {
        let owner = other_owners(pass, member, &node).next()?.instance.clone();
        Some((owner, node))
    })
}

fn others_on_record<'p>(pass: &'p Pass<'_>, member: &Member, node: &NodeId) -> impl Iterator<Item = &'p Member> {
    let owners = pass.cluster.node_owners(node);
    owners.filter(move |other| other.instance != member.instance && !other.former_nodes.contains(node))
}

fn may_be_running(pass: &Pass<'_>, member: &Member) -> bool {
    if member.phase == Phase::Untracked {
        let is_running = |machine: &Machine| matches!(machine.state, MachineState::Running | MachineState::Changing);
        let described = pass.observed.machines.get(&member.instance).and_then(Seen::value);
        return described.is_none_or(|machine| machine.as_ref().is_some_and(is_running));
    }
    let is_stopped = |state| matches!(state, LifecycleState::TerminatingProceed | LifecycleState::WarmStopped);
    !matches!(member.phase, Phase::Released | Phase::CleanedUp)
        && pass.listed_as(member).is_some_and(|state| !is_stopped(state))
}
