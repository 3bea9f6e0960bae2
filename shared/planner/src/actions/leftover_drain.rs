//! Muster's drain on a node that is back in service under someone else's cordon.
//!
//! An uncordon ends a drain too, but such a node gets none. Its drain would go on, and stop its work at the deadline.

use crate::{
    Effect, Member, Node,
    pass::{Pass, Step},
};

/// Whether the record allows for such a drain. One that has work left keeps the departure's outcome open. One that has
/// finished stays on a Swarm or Kubernetes node, and is found by the check after a return.
pub fn is_possible(member: &Member) -> bool {
    let is_unchecked = member.returned.is_some_and(|back| back.unchecked);
    member.cordoned_by_other && !member.has_departed() && (member.has_open_outcome() || is_unchecked)
}

/// Whether the member's node has such a drain.
pub fn is_on(member: &Member, node: &Node) -> bool {
    member.cordoned_by_other && node.drain.is_some() && node.foreign_drain.is_none()
}

/// Whether a read shows that there is none, and that none can still arrive.
pub fn is_ruled_out(pass: &Pass<'_>, member: &Member) -> bool {
    !is_possible(member)
        || (drained_nodes(pass, member).is_ok_and(|nodes| nodes.is_empty())
            && member.closing.has_landed_by(pass.observed.nodes.asked()))
}

/// Cancels it, and blocks until a read shows that.
pub fn cancel(pass: &mut Pass<'_>, member: &Member) -> Step {
    if !is_possible(member) || !member.managed {
        return Ok(());
    }
    let drained = drained_nodes(pass, member)?;
    pass.perform_all(drained.into_iter().map(|node| Effect::CancelDrain(node.id.clone())))
}

fn drained_nodes<'a>(pass: &Pass<'a>, member: &Member) -> Step<Vec<&'a Node>> {
    Ok(pass.nodes(member.since)?.of(member).filter(|node| is_on(member, node)).collect())
}
