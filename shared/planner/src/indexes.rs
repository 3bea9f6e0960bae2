//! Long lists, indexed once when they are read so that no plan has to search them.

use std::{collections::BTreeMap, net::IpAddr};

use crate::{Agent, AgentId, Group, GroupName, Host, InstanceId, LifecycleState, Member, Node, NodeId};

/// The largest cluster that is supported, in instances. Muster goes on past it.
pub const MOST_INSTANCES: usize = 10_000;

/// This cluster's groups.
#[derive(Debug, Clone, Default)]
pub struct Groups {
    by_name: BTreeMap<GroupName, Group>,
    by_instance: BTreeMap<InstanceId, GroupName>,
}

impl Groups {
    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_name.values()
    }

    /// What is wrong, if they have more than [`MOST_INSTANCES`].
    pub fn excess(&self) -> Option<String> {
        let count = self.by_instance.len();
        (count > MOST_INSTANCES)
            .then(|| format!("the cluster has {count} instances, and Muster supports {MOST_INSTANCES}"))
    }

    /// One of them.
    pub fn get(&self, name: &GroupName) -> Option<&Group> {
        self.by_name.get(name)
    }

    /// The group that lists an instance, and the state that it gives.
    pub fn listing(&self, instance: &InstanceId) -> Option<(&Group, LifecycleState)> {
        let group = self.get(self.by_instance.get(instance)?)?;
        Some((group, *group.instances.get(instance)?))
    }
}

impl From<Vec<Group>> for Groups {
    fn from(groups: Vec<Group>) -> Self {
        let instances =
            groups.iter().flat_map(|group| group.instances.keys().map(|id| (id.clone(), group.name.clone())));
        Self {
            by_instance: instances.collect(),
            by_name: groups.into_iter().map(|group| (group.name.clone(), group)).collect(),
        }
    }
}

/// The orchestrator's nodes.
#[derive(Debug, Clone, Default)]
pub struct Nodes {
    by_id: BTreeMap<NodeId, Node>,
    by_instance: Index<InstanceId, NodeId>,
    anonymous: Index<String, NodeId>,
    anonymous_by_address: Index<IpAddr, NodeId>,
}

impl Nodes {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Node> {
        self.by_id.values()
    }

    pub(crate) fn get(&self, id: &NodeId) -> Option<&Node> {
        self.by_id.get(id)
    }

    /// The nodes that say that they run on the instance.
    pub(crate) fn on(&self, instance: &InstanceId) -> &[NodeId] {
        self.by_instance.under(instance)
    }

    /// The nodes that are bound to the member, but for those that went with a replaced root volume.
    pub(crate) fn of<'a>(&'a self, member: &Member) -> impl Iterator<Item = &'a Node> {
        member.nodes.difference(&member.former_nodes).filter_map(|id| self.get(id)).filter(|node| member.owns(node))
    }

    /// Whether any node is known only by its name.
    pub(crate) fn any_anonymous(&self) -> bool {
        !self.anonymous.0.is_empty()
    }

    /// The nodes that name no instance, and have this host's name or address. One may come more than once.
    pub(crate) fn found_at<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a Node> + use<'a> {
        let by_address = host.address.map(|address| self.anonymous_by_address.under(&address)).unwrap_or_default();
        self.anonymous.under_name_of(host).iter().chain(by_address).filter_map(|id| self.get(id))
    }
}

impl From<Vec<Node>> for Nodes {
    fn from(nodes: Vec<Node>) -> Self {
        let mut all = Self::default();
        for node in nodes {
            match &node.instance {
                Some(instance) => all.by_instance.add(instance.clone(), node.id.clone()),
                None => {
                    all.anonymous.add(label(&node.name), node.id.clone());
                    for address in node.address.into_iter().chain(node.interface_address) {
                        all.anonymous_by_address.add(address, node.id.clone());
                    }
                }
            }
            all.by_id.insert(node.id.clone(), node);
        }
        all
    }
}

/// The registry's agents.
#[derive(Debug, Clone, Default)]
pub struct Agents {
    by_id: BTreeMap<AgentId, Agent>,
    by_instance: Index<InstanceId, AgentId>,
    by_name: Index<String, AgentId>,
    by_address: Index<IpAddr, AgentId>,
}

impl Agents {
    pub(crate) fn get(&self, id: &AgentId) -> Option<&Agent> {
        self.by_id.get(id)
    }

    /// The agents that are named after the instance.
    pub(crate) fn on(&self, instance: &InstanceId) -> &[AgentId] {
        self.by_instance.under(instance)
    }

    /// Whether any agent is not named after an instance.
    pub(crate) fn any_anonymous(&self) -> bool {
        !self.by_name.0.is_empty()
    }

    /// The agents not named after an instance that have this host's name or, as a gossip pool has only one agent at
    /// each, its address.
    pub(crate) fn found_at<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a Agent> + use<'a> {
        let by_address = host.address.map(|address| self.by_address.under(&address)).unwrap_or_default();
        self.by_name.under_name_of(host).iter().chain(by_address).filter_map(|id| self.get(id))
    }
}

impl From<Vec<Agent>> for Agents {
    fn from(agents: Vec<Agent>) -> Self {
        let mut all = Self::default();
        for agent in agents {
            if let Ok(instance) = agent.name.parse() {
                all.by_instance.add(instance, agent.id.clone());
            } else {
                all.by_name.add(label(&agent.name), agent.id.clone());
                if let Some(address) = agent.address {
                    all.by_address.add(address, agent.id.clone());
                }
            }
            all.by_id.insert(agent.id.clone(), agent);
        }
        all
    }
}

/// A host name without its domain, which DHCP options replace.
fn label(name: &str) -> String {
    name.split_once('.').map_or(name, |(label, _domain)| label).to_ascii_lowercase()
}

#[derive(Debug, Clone)]
struct Index<K, V>(BTreeMap<K, Vec<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Index<K, V> {
    fn add(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().push(value);
    }

    fn under<'a>(&'a self, key: &K) -> &'a [V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

impl<V> Index<String, V> {
    fn under_name_of<'a>(&'a self, host: &Host) -> &'a [V] {
        let name = host.name.as_deref().filter(|name| !name.is_empty());
        name.map_or(&[], |name| self.under(&label(name)))
    }
}
