//! What runs on a member's nodes.

use crate::{
    Member, Node, NodeStatus, Task, Wait,
    pass::{Pass, Step},
};

pub type NodeTask<'a> = (&'a Node, &'a Task);

/// The tasks on the nodes.
pub fn on<'a>(pass: &Pass<'a>, nodes: &[&'a Node]) -> Step<Vec<NodeTask<'a>>> {
    // Collected first, so that every node is watched even while an earlier one's answer is missing.
    let reads: Vec<_> = nodes.iter().map(|node| (*node, pass.tasks(&node.id))).collect();
    let mut all = Vec::new();
    for (node, tasks) in reads {
        all.extend(tasks?.iter().map(|task| (node, task)));
    }
    Ok(all)
}

/// The wait for these tasks to end.
pub fn wait_reason(tasks: &[NodeTask<'_>]) -> Wait {
    let names = tasks.iter().map(|(_, task)| &task.name).collect();
    match tasks.iter().all(|(node, _)| node.status == NodeStatus::Silent) {
        true => Wait::NodeSilent(names),
        false => Wait::TasksRunning(names),
    }
}

/// Why the nodes may run tasks that are not listed. The servers forget the lost tasks of a node that is down, while
/// its agent stops them only once it has reconnected.
pub fn may_be_hidden(pass: &Pass<'_>, member: &Member, nodes: &[&Node]) -> Option<Wait> {
    if member.seen_empty || nodes.is_empty() {
        return None;
    }
    if nodes.iter().all(|node| node.status == NodeStatus::Silent) {
        return Some(Wait::NodeDown);
    }
    let reconnected = nodes.iter().filter_map(|node| member.reconnection(node)).max()?;
    (!pass.has_reached(reconnected + pass.settings.stop_grace)).then_some(Wait::NodeReconnected)
}
