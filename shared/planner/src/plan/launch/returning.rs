//! Undoing a departure, for an instance that is back from the warm pool, from standby or from a new root volume.

use crate::{
    Balancing, DepartureReason, Effect, Member, Node, NodeStatus, Return, Wait,
    actions::{balancers, leftover_drain, maintenance},
    identity::{nodes, roles},
    pass::{Pass, Step},
    timing::ANY_AGE,
};

/// Whether anything in this file may be left to do for a member in service.
pub fn has_leftovers(member: &Member) -> bool {
    member.returned.is_some_and(|back| back.unchecked)
        || member.maintenance.is_some()
        || member.excluded
        || leftover_drain::is_possible(member)
        || !member.former_nodes.is_empty()
}

/// Muster may have missed a whole stay in the warm pool, and taken this launch for the first. A node that drained
/// itself as it was stopped shows that.
pub fn detect_missed_stay(pass: &Pass<'_>, member: &mut Member) -> Step {
    if member.returned.is_none()
        && nodes::bind_current(pass, member, ANY_AGE)?.iter().any(|node| has_cordoned_itself(node))
    {
        member.returned = Some(Return { from: DepartureReason::Warmed, at: member.since, unchecked: true });
    }
    Ok(())
}

/// Records what nobody else would undo on a node that is back, so that Muster undoes it. A client with
/// `drain_on_shutdown` cordons itself when the warm pool stops it, perhaps before Muster could. And a record that an
/// operator has cleared no longer says that Muster excluded the node from the load balancers.
pub fn record_leftovers(pass: &Pass<'_>, member: &mut Member) -> Step {
    if member.returned.is_none_or(|back| !back.unchecked) {
        return Ok(());
    }
    roles::await_node_check(pass, member)?;
    let own = nodes::bind_current(pass, member, member.since)?;
    if !member.cordoned_by_other {
        member.cordoned.extend(own.iter().filter(|node| has_cordoned_itself(node)).map(|node| node.id.clone()));
    }
    member.excluded |= own.iter().any(|node| matches!(node.balancing, Balancing::ExcludedSince(_)));
    let unchecked =
        (own.is_empty() && member.takes_work()) || own.iter().any(|node| leftover_drain::is_on(member, node));
    member.returned = member.returned.map(|back| Return { unchecked, ..back });
    Ok(())
}

pub fn resume_traffic(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    maintenance::disable(pass, member).and(balancers::include(pass, member))
}

/// Removes the nodes of a replaced root volume, once the new node is ready. Their ids went with that volume, so they
/// cannot register again.
pub fn remove_former_nodes(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.former_nodes.is_empty() || !member.managed {
        return Ok(());
    }
    if nodes::bind(pass, member, member.since)?.iter().all(|node| node.status != NodeStatus::Ready) {
        return Err(Wait::NodeNotReady.into());
    }
    let all = nodes::bind_by_id(pass, member, member.since)?;
    member.former_nodes.retain(|id| all.iter().any(|node| node.id == *id));
    let former = all.iter().filter(|node| node.status == NodeStatus::Silent && member.former_nodes.contains(&node.id));
    pass.perform_all(former.map(|node| Effect::RemoveNode(node.id.clone())))
}

fn has_cordoned_itself(node: &Node) -> bool {
    node.cordoned && node.drained_itself
}
