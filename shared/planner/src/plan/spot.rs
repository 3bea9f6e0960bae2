//! A Spot warning: two minutes that no hook can lengthen.

use jiff::Timestamp;

use crate::{Drain, Effect, Member, Node, NodeId, Scope, checks::deadlines, pass::Pass};

/// The drains to send on a first warning, before any plan. None ends later, or spares more, than one under way.
pub fn first_drains(member: &Member, nodes: &[Node], reclaim: Timestamp) -> Vec<(NodeId, Drain)> {
    let deadline = deadlines::before_reclaim(reclaim, Scope::Work);
    let shorten = |node: &Node| match node.drain {
        Some(drain) if drain.deadline <= deadline => None,
        drain => Some((node.id.clone(), Drain { deadline, scope: drain.map_or(Scope::Work, |drain| drain.scope) })),
    };
    nodes.iter().filter(|node| member.owns(node)).filter_map(shorten).collect()
}

/// Auto Scaling would take the instance out of its target groups only after it has died.
pub fn deregister(pass: &mut Pass<'_>, member: &mut Member) {
    let is_due = !member.deregistered && member.reclaim.is_some_and(|reclaim| pass.now < reclaim);
    let Some(group) = pass.group(member).filter(|group| is_due && !group.target_groups.is_empty()) else { return };
    let effects =
        group.target_groups.iter().map(|targets| Effect::Deregister(member.instance.clone(), targets.clone()));
    let undone: Vec<_> = effects.filter(|effect| !pass.has_succeeded(effect)).collect();
    member.deregistered = pass.perform_all(undone).is_ok();
}
