//! A cluster that is being scaled to zero or deleted. No room will ever come, so its services wait for none.

use crate::{
    Group, Member, Mode, Node, NodeStatus, ScalingMode,
    checks::tasks::NodeTask,
    pass::Pass,
    timing::{ANY_AGE, DRAIN_DEADLINE_TOLERANCE},
};

/// Whether every group that takes work is being emptied, and no node outside them takes any.
pub fn is_ending(pass: &Pass<'_>) -> bool {
    let is_emptied = |group: &Group| {
        // Servers may be clients too, whatever their tags say.
        let takes_work = || {
            group.roles.iter().any(|role| role.takes_work())
                || pass.cluster.members_of(&group.name).any(Member::takes_work)
        };
        // A halted group grows again once its tag is corrected.
        let may_grow = group.capacity.scaling == ScalingMode::On && group.mode != Mode::Observe && group.layout.max > 0;
        (group.desired == Some(0) && !may_grow) || (group.mode != Mode::Halted && !takes_work())
    };
    let stays = |node: &Node| {
        node.status == NodeStatus::Ready
            && !node.cordoned
            && !pass.cluster.node_owners(&node.id).any(Member::has_departed)
    };
    pass.listed_groups().all(is_emptied) && pass.nodes(ANY_AGE).is_ok_and(|nodes| !nodes.iter().any(stays))
}

/// Whether a drain that Muster has left to the orchestrator, for the sake of batch work say, now only waits for room.
pub fn is_drain_futile(pass: &Pass<'_>, member: &Member, running: &[NodeTask<'_>]) -> bool {
    let is_unhurried = |node: &Node| {
        node.foreign_drain.is_none() && node.drain.is_some_and(|own| own.deadline > pass.now + DRAIN_DEADLINE_TOLERANCE)
    };
    let mut unmoved = running.iter().filter(|(_, task)| task.is_unmoved_work());
    member.moves.has_room && unmoved.all(|(node, task)| !task.stays_put && is_unhurried(node)) && is_ending(pass)
}
