//! Two instances that register as one node, because the agent's data directory was baked into their image.
//!
//! The node then names whichever registered last. It stays with the instance that had it on record first, and the
//! other's launch fails.

use jiff::SignedDuration;

use super::pass::{EVER, Pass, Step};
use crate::{InstanceId, LifecycleState, MachineState, Member, Node, NodeId, Phase};

const DESCRIBE_POLL: SignedDuration = SignedDuration::from_secs(30);

/// The other members that have the node on record and may be running it.
pub fn other_owners<'a>(pass: &Pass<'a>, member: &Member, node: &NodeId) -> Vec<&'a Member> {
    let may_run = |other: &&Member| {
        let is_over = |state| matches!(state, LifecycleState::TerminatingProceed | LifecycleState::WarmStopped);
        other.instance != member.instance
            && !matches!(other.phase, Phase::Released | Phase::CleanedUp)
            && !other.former_nodes.contains(node)
            && (other.phase == Phase::Untracked || pass.state(other).is_some_and(|state| !is_over(state)))
    };
    pass.claimed().nodes.get(node).into_iter().flatten().copied().filter(may_run).collect()
}

/// Whether a node on the member's record is the member's to cordon and drain.
pub fn is_usable(pass: &mut Pass<'_>, member: &Member, node: &Node) -> Step<bool> {
    if member.departure.is_some() && other_owners(pass, member, &node.id).iter().any(|other| other.departure.is_none())
    {
        return Ok(false);
    }
    let Some(named) = node.instance.as_ref().filter(|named| **named != member.instance) else { return Ok(true) };
    if pass.facts.records.members.get(named).is_some_and(|other| other.managed && other.phase != Phase::Untracked) {
        return Ok(true);
    }
    // The node keeps the name of a copy long after that has gone, but a stranger that runs is not ours to drain.
    Ok(pass.machine(named, EVER, DESCRIBE_POLL)?.is_none_or(|machine| machine.state == MachineState::Terminated))
}

/// The member whose node this one has registered as, and that node.
pub fn first_owner(pass: &Pass<'_>, member: &Member) -> Option<(InstanceId, NodeId)> {
    let refused = member.candidates.keys().map(|id| NodeId::from(id.as_str()));
    let mut nodes = refused.chain(member.nodes.iter().cloned());
    let names_an_instance = |node: &NodeId| {
        let listed = pass.facts.observed.nodes.value().and_then(|nodes| nodes.get(node));
        listed.is_some_and(|node| node.instance.is_some())
    };
    nodes.find_map(|node| {
        let owner = other_owners(pass, member, &node).first().filter(|_| names_an_instance(&node))?.instance.clone();
        Some((owner, node))
    })
}
