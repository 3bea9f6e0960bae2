//! Two instances that register as one node, because the agent's data directory was baked into their image.
//!
//! The node then names whichever registered last. It stays with the instance that had it on record first, and the
//! other's launch fails.

use crate::{
    InstanceId, LifecycleState, MachineState, Member, Node, NodeId, Phase, Seen,
    pass::{Pass, Step},
    timing::{ANY_AGE, SHARED_NODE_POLL},
};

/// The other members that have the node on record and may be running it.
pub fn other_owners<'a>(pass: &'a Pass<'_>, member: &Member, node: &NodeId) -> Vec<&'a Member> {
    let may_run = |other: &&Member| match other.phase {
        Phase::Released | Phase::CleanedUp => false,
        Phase::Untracked => {
            let described = pass.observed.machines.get(&other.instance).and_then(Seen::value);
            described.is_none_or(|machine| {
                machine.as_ref().is_some_and(|one| matches!(one.state, MachineState::Running | MachineState::Changing))
            })
        }
        _ => pass
            .listed_as(other)
            .is_some_and(|state| !matches!(state, LifecycleState::TerminatingProceed | LifecycleState::WarmStopped)),
    };
    others_on_record(pass, member, node).filter(may_run).collect()
}

fn others_on_record<'a>(pass: &'a Pass<'_>, member: &Member, node: &NodeId) -> impl Iterator<Item = &'a Member> {
    let all = pass.cluster.node_owners(node);
    all.filter(move |other| other.instance != member.instance && !other.former_nodes.contains(node))
}

/// Holds until EC2 has been asked about the node's untracked owners. No group's listing says when those end.
pub fn await_owners(pass: &Pass<'_>, member: &Member, node: &NodeId) -> Step {
    let mut untracked = others_on_record(pass, member, node).filter(|one| one.phase == Phase::Untracked);
    untracked.try_for_each(|other| pass.machine(&other.instance, ANY_AGE, SHARED_NODE_POLL).map(drop))
}

/// Whether a node on the member's record is the member's to cordon and drain.
pub fn is_usable(pass: &mut Pass<'_>, member: &Member, node: &Node) -> Step<bool> {
    await_owners(pass, member, &node.id)?;
    if member.departure.is_some() && other_owners(pass, member, &node.id).iter().any(|other| other.departure.is_none())
    {
        return Ok(false);
    }
    let Some(named) = node.instance.as_ref().filter(|named| **named != member.instance) else { return Ok(true) };
    if pass.cluster.member(named).is_some_and(|other| other.managed && other.phase != Phase::Untracked) {
        return Ok(true);
    }
    // The node keeps the name of a copy long after that has gone, but a stranger that runs is not ours to drain.
    Ok(pass.machine(named, ANY_AGE, SHARED_NODE_POLL)?.is_none_or(|machine| machine.state == MachineState::Terminated))
}

/// The member whose node this one has registered as, and that node.
pub fn first_owner(pass: &Pass<'_>, member: &Member) -> Option<(InstanceId, NodeId)> {
    let refused = member.candidates.keys().map(|id| NodeId::from(id.as_str()));
    let mut nodes = refused.chain(member.nodes.iter().cloned());
    let names_an_instance = |node: &NodeId| {
        let listed = pass.observed.nodes.value().and_then(|nodes| nodes.get(node));
        listed.is_some_and(|node| node.instance.is_some())
    };
    nodes.find_map(|node| {
        let owner = other_owners(pass, member, &node).first().filter(|_| names_an_instance(&node))?.instance.clone();
        Some((owner, node))
    })
}
