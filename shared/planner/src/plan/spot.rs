//! A Spot warning: two minutes that no hook can lengthen.

use jiff::{SignedDuration, Timestamp};

use crate::{Drain, Member, Node, NodeId, Scope};

/// When each stage's tasks are stopped, ahead of the reclaim. Work gets 45 s to move and 45 s to stop, and system
/// tasks the 30 s that Nomad allows a task by default.
pub fn deadline(reclaim: Timestamp, scope: Scope) -> Timestamp {
    reclaim
        - SignedDuration::from_secs(match scope {
            Scope::Work => 75,
            Scope::Everything => 30,
        })
}

/// The drains to send on a first warning, before any plan. None ends later, or spares more, than one under way.
pub fn first_drains(member: &Member, nodes: &[Node], reclaim: Timestamp) -> Vec<(NodeId, Drain)> {
    let is_own =
        |node: &&Node| node.instance.as_ref().map_or(member.nodes.contains(&node.id), |id| *id == member.instance);
    let deadline = deadline(reclaim, Scope::Work);
    let shorten = |node: &Node| match node.drain {
        Some(drain) if drain.deadline <= deadline => None,
        drain => Some((node.id.clone(), Drain { deadline, scope: drain.map_or(Scope::Work, |drain| drain.scope) })),
    };
    nodes.iter().filter(is_own).filter_map(shorten).collect()
}
