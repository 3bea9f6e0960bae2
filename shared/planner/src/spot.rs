//! The first answer to a Spot warning, which cannot wait for the lease or for a plan.

use jiff::Timestamp;

use crate::{Drain, Member, Node, NodeId, Scope, checks::deadlines};

/// The drains to send on a first warning. None ends later, or spares more tasks, than a drain that is under way.
pub fn first_drains(member: &Member, nodes: &[Node], reclaim: Timestamp) -> Vec<(NodeId, Drain)> {
    let deadline = deadlines::before_reclaim(reclaim, Scope::Work);
    let shorten = |node: &Node| match node.drain {
        Some(drain) if drain.deadline <= deadline => None,
        drain => Some((node.id.clone(), Drain { deadline, scope: drain.map_or(Scope::Work, |drain| drain.scope) })),
    };
    nodes.iter().filter(|node| member.owns(node)).filter_map(shorten).collect()
}
