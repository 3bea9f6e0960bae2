//! What one copy of a task group asks of a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::node::Resources;

/// All that decides whether a copy can be placed on a node. Affinities and spreads only rank nodes, and are left out.
#[derive(Debug, Clone, Default)]
pub struct Requirements {
    /// Its node pool, or `None` for every pool.
    pub pool: Option<String>,
    /// The datacenters that it may run in. `*` is a wildcard.
    pub datacenters: Vec<String>,
    /// The constraints of its job, its group and its tasks.
    pub constraints: Vec<Constraint>,
    /// Its `distinct_hosts` and `distinct_property` constraints.
    pub distinct: Vec<Distinct>,
    /// Its tasks' drivers.
    pub drivers: BTreeSet<String>,
    /// Its network mode, if it needs one.
    pub network_mode: Option<String>,
    /// The most that its tasks take at once.
    pub resources: Resources,
    /// Its ports.
    pub ports: Vec<PortRequest>,
    /// Its tasks' devices.
    pub devices: Vec<DeviceRequest>,
    /// Its volumes.
    pub volumes: Vec<VolumeRequest>,
    /// Something that it asks for and that the model does not cover. It then never gets a plain yes.
    pub unmodelled: Option<&'static str>,
}

/// A comparison, as a job file states it. Either side is a literal, or a property such as `${attr.cpu.arch}`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Constraint {
    /// The left side.
    pub left: String,
    /// Such as `=`, `regexp` or `version`.
    pub operator: String,
    /// The right side.
    pub right: String,
}

impl Constraint {
    /// The names of the properties that it refers to.
    pub(crate) fn properties(&self) -> impl Iterator<Item = &str> {
        [&self.left, &self.right].into_iter().filter_map(|side| property_name(side))
    }

    /// Whether it refers to something in which every node differs, such as its name.
    pub(crate) fn is_about_one_node(&self) -> bool {
        self.properties().any(|name| name.contains("unique."))
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {} {}", self.left, self.operator, self.right).trim_end())
    }
}

/// The property that a side of a constraint names, unless it is a literal.
pub(crate) fn property_name(side: &str) -> Option<&str> {
    side.strip_prefix("${").map(|name| name.strip_suffix('}').unwrap_or(name))
}

/// A limit on the copies that may share one value of a node's property.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Distinct {
    /// The property, written as in a constraint. For distinct hosts it is `${node.unique.id}`.
    pub property: String,
    /// How many copies may share a value.
    pub limit: usize,
    /// Whether the copies of all the job's groups count, and not only this group's.
    pub is_job_wide: bool,
}

/// A port that a group asks for.
#[derive(Debug, Clone)]
pub struct PortRequest {
    /// Its label.
    pub label: String,
    /// Its host network, which may be a node's property.
    pub network: String,
    /// Its number, or `None` for a dynamic port.
    pub number: Option<u16>,
    /// Whether it may be in use already.
    pub is_shared: bool,
}

/// Devices that a task asks for.
#[derive(Debug, Clone)]
pub struct DeviceRequest {
    /// `type`, `vendor/type` or `vendor/type/model`.
    pub name: String,
    /// How many, all of one model.
    pub count: usize,
    /// Constraints on properties such as `${device.attr.memory}`.
    pub constraints: Vec<Constraint>,
}

/// A volume that a group mounts.
#[derive(Debug, Clone)]
pub struct VolumeRequest {
    /// The volume's name or id.
    pub source: String,
    /// Whether each copy has a volume of its own, named `source[index]`.
    pub is_per_copy: bool,
    /// Whether the group only reads it.
    pub is_read_only: bool,
    /// What kind of volume it is.
    pub kind: VolumeKind,
}

impl VolumeRequest {
    /// The volume of the copy with this index.
    pub fn name(&self, index: u32) -> String {
        if self.is_per_copy { format!("{}[{index}]", self.source) } else { self.source.clone() }
    }
}

/// Where a volume comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VolumeKind {
    /// A directory of the node.
    Host,
    /// A directory of the node. If it is a dynamic volume, a replacement must get the very same one.
    StickyHost,
    /// A storage plugin.
    Csi,
}

/// A CSI volume.
#[derive(Debug, Clone, Default)]
pub struct CsiVolume {
    /// The id of its plugin.
    pub plugin: String,
    /// Where it can be attached. If this is empty, that is anywhere.
    pub topologies: Vec<BTreeMap<String, String>>,
    /// Whether its plugin is healthy enough for new claims.
    pub is_schedulable: bool,
}
