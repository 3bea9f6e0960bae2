//! Stage: records which instances are in service although their node takes no work. It changes nothing else, so it also
//! runs during a pause, and in groups that are only observed.

use crate::{ConditionKind, Member, NodeCondition, NodeStatus, Nodes, Phase, pass::Pass, timing::ANY_AGE};

pub fn run(pass: &mut Pass<'_>) {
    // While the nodes cannot be read, what is on record stays.
    let nodes = pass.cluster.members().any(is_serving).then(|| pass.nodes(ANY_AGE).ok()).flatten();
    let current = |pass: &Pass<'_>, member: &Member| match nodes {
        _ if !is_serving(member) => None,
        Some(nodes) => condition(pass, member, nodes),
        None => member.condition,
    };
    for instance in pass.select(|pass, member| current(pass, member) != member.condition) {
        pass.update(&instance, |pass, member| member.condition = current(pass, member));
    }
}

/// One that has never had a node has a reason to wait instead.
fn is_serving(member: &Member) -> bool {
    matches!(member.phase, Phase::InService | Phase::Updating)
        && member.unlisted.is_none()
        && !member.nodes.is_subset(&member.former_nodes)
}

fn condition(pass: &Pass<'_>, member: &Member, nodes: &Nodes) -> Option<NodeCondition> {
    // An agent that has lost its data directory registers anew, and that node is bound only when the instance leaves.
    let named = nodes.on(&member.instance).iter().filter_map(|id| nodes.get(id));
    let namesakes = member.host.iter().flat_map(|host| nodes.found_at(host));
    let mut own = nodes.of(member).chain(named).chain(namesakes);
    let kind = match own.find(|node| node.status != NodeStatus::Silent) {
        None => ConditionKind::Down,
        // A cordon that is left from an absence is Muster's to find and to lift.
        Some(_) if member.returned.is_some_and(|back| back.unchecked) => return None,
        // Muster lifts no cordon in a group that it does not manage, not even its own.
        Some(node) if node.cordoned && !(member.managed && member.cordoned.contains(&node.id)) => {
            ConditionKind::Cordoned
        }
        Some(_) => return None,
    };
    // It may have been back between two passes.
    let reconnected = nodes.of(member).filter_map(|node| node.reconnected).max();
    let known = member.condition.filter(|known| known.kind == kind && Some(known.since) >= reconnected);
    Some(known.unwrap_or(NodeCondition { kind, since: pass.now.max(reconnected.unwrap_or(pass.now)) }))
}
