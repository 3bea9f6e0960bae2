//! Which nodes and agents the planner would bind to an instance, judged from one read. `muster preview` shows it.

use crate::{Agent, Agents, InstanceId, Machine, Node, NodeStatus, Nodes};

/// What would be bound to an instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Preview<'a> {
    /// Its nodes.
    pub nodes: Vec<&'a Node>,
    /// Its agents.
    pub agents: Vec<&'a Agent>,
    /// Whether any is known only by host name or address, and so would be watched for a while first.
    pub is_by_name: bool,
}

/// Matches an instance as the planner would, if nothing changed meanwhile.
pub fn preview_instance<'a>(
    instance: &InstanceId,
    machine: Option<&Machine>,
    nodes: &'a Nodes,
    agents: Option<&'a Agents>,
) -> Preview<'a> {
    let mut found = Preview {
        nodes: nodes.on(instance).iter().filter_map(|id| nodes.get(id)).collect(),
        agents: agents.iter().flat_map(|all| all.on(instance).iter().filter_map(|id| all.get(id))).collect(),
        is_by_name: false,
    };
    let Some(Machine { host, .. }) = machine else { return found };
    if found.nodes.is_empty() {
        found.nodes.extend(nodes.found_at(host).find(|node| node.status != NodeStatus::Silent));
        found.is_by_name |= !found.nodes.is_empty();
    }
    if found.agents.is_empty() {
        found.agents.extend(agents.and_then(|all| all.found_at(host).find(|agent| agent.alive)));
        found.is_by_name |= !found.agents.is_empty();
    }
    found
}
