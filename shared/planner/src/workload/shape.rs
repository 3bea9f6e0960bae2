//! What a group's next node will be like, going by one that it has had. No call to AWS tells a node's pool, its drivers
//! or the room that its agent leaves for work.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::node::{HostVolume, NodeSpec, Resources};
use crate::{GroupName, InstanceType, Template, Zone};

/// The shapes of a group's nodes, newest first. They are kept for when the group has no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupShapes {
    /// The group.
    pub group: GroupName,
    /// One for each instance type.
    pub shapes: Vec<Shape>,
    /// When DynamoDB may delete the item of a group that is gone, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "jiff::fmt::serde::timestamp::second::optional")]
    pub expires_at: Option<Timestamp>,
}

/// The newest node of one instance type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Its instance type.
    pub instance_type: InstanceType,
    /// How many units of the desired capacity it counts for.
    pub weight: usize,
    /// Its zone.
    pub zone: Zone,
    /// What it was launched from.
    pub template: Option<Template>,
    /// When it was launched.
    pub launched: Timestamp,
    /// The node, less the devices and static ports of system jobs.
    pub node: NodeSpec,
    /// What system jobs take on it.
    pub overhead: Resources,
}

impl Shape {
    /// A node of this shape that does not exist yet. Each `number` gives another.
    pub(crate) fn instantiate(&self, zone: &Zone, number: usize) -> NodeSpec {
        let mut node = NodeSpec { id: format!("new-{number}").into(), takes_work: true, ..self.node.clone() };
        node.host_volumes.retain(|_, volume| *volume != HostVolume::Dynamic);
        // It equals no other node's, but keeps any prefix that a constraint may look for.
        let unique = node.properties.iter_mut().filter(|(name, _)| name.contains("unique."));
        unique.for_each(|(_, value)| *value = format!("{value}-new-{number}"));
        let segments = node.storage_plugins.values_mut().flat_map(|plugin| plugin.topology.values_mut());
        let zonal = node.properties.values_mut().chain(segments).filter(|value| *value == self.zone.as_str());
        zonal.for_each(|value| *value = zone.to_string());
        node
    }
}

impl NodeSpec {
    /// This node once it has the drivers, devices and plugins of `model`, which come up after a node has registered.
    pub(crate) fn matured(&self, model: &Self) -> Self {
        let mut node = self.clone();
        node.drivers.extend(model.drivers.iter().cloned());
        if node.devices.is_empty() {
            node.devices.clone_from(&model.devices);
        }
        for (id, plugin) in &model.storage_plugins {
            node.storage_plugins.entry(id.clone()).or_insert_with(|| plugin.clone());
        }
        node
    }
}
