//! The parts of a job that decide where its copies can run.

use std::collections::BTreeMap;

use muster_planner::workload::{
    Constraint, DeviceRequest, Distinct, PortRequest, Requirements, Resources, VolumeKind, VolumeRequest,
};
use serde::{Deserialize, de::IgnoredAny};

use super::resources::{Lifecycle, peak};

/// What a job says of all its groups. The server has added its own constraints by the time the job is stored.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobPlacement {
    node_pool: String,
    #[serde(deserialize_with = "crate::or_empty")]
    datacenters: Vec<String>,
    #[serde(deserialize_with = "crate::or_empty")]
    constraints: Vec<StoredConstraint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupPlacement {
    #[serde(deserialize_with = "crate::or_empty")]
    constraints: Vec<StoredConstraint>,
    #[serde(deserialize_with = "crate::or_empty")]
    networks: Vec<Network>,
    #[serde(deserialize_with = "crate::or_empty")]
    pub volumes: BTreeMap<String, Volume>,
    #[serde(deserialize_with = "crate::or_empty")]
    pub ephemeral_disk: Disk,
    #[serde(deserialize_with = "crate::or_empty")]
    pub tasks: Vec<Task>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct StoredConstraint {
    l_target: String,
    operand: String,
    r_target: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Network {
    mode: String,
    #[serde(deserialize_with = "crate::or_empty")]
    reserved_ports: Vec<Port>,
    #[serde(deserialize_with = "crate::or_empty")]
    dynamic_ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Port {
    label: String,
    value: u16,
    host_network: String,
    ignore_collision: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Volume {
    r#type: String,
    pub source: String,
    read_only: bool,
    sticky: bool,
    per_alloc: bool,
    access_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Disk {
    #[serde(rename = "SizeMB")]
    size: u64,
    pub sticky: bool,
    pub migrate: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    driver: String,
    #[serde(deserialize_with = "crate::or_empty")]
    constraints: Vec<StoredConstraint>,
    #[serde(deserialize_with = "crate::or_empty")]
    resources: TaskResources,
    lifecycle: Option<Lifecycle>,
    #[serde(deserialize_with = "crate::or_empty")]
    secrets: Vec<Secret>,
    #[serde(deserialize_with = "crate::or_empty")]
    pub services: Vec<Service>,
    #[serde(rename = "CSIPluginConfig")]
    pub csi_plugin: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Service {
    #[serde(deserialize_with = "crate::or_empty")]
    pub checks: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Secret {
    provider: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskResources {
    #[serde(rename = "CPU")]
    cpu: u64,
    cores: u64,
    #[serde(rename = "MemoryMB")]
    memory: u64,
    #[serde(rename = "SecretsMB")]
    secrets: u64,
    #[serde(deserialize_with = "crate::or_empty")]
    devices: Vec<Device>,
    #[serde(deserialize_with = "crate::or_empty")]
    networks: Vec<IgnoredAny>,
    #[serde(rename = "NUMA")]
    numa: Option<Numa>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Numa {
    affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Device {
    name: String,
    count: usize,
    #[serde(deserialize_with = "crate::or_empty")]
    constraints: Vec<StoredConstraint>,
}

impl GroupPlacement {
    pub fn requirements(&self, job: &JobPlacement) -> Requirements {
        let network = self.networks.first();
        let mode = network.map_or("host", |network| if network.mode.is_empty() { "host" } else { &network.mode });
        let stated = job.constraints.iter().chain(&self.constraints);
        let stated = stated.chain(self.tasks.iter().flat_map(|task| &task.constraints));
        let secrets = self.tasks.iter().flat_map(|task| &task.secrets).map(Secret::constraint);
        let of_job = job.constraints.iter().filter_map(|one| one.distinct(true));
        let sizes = self.tasks.iter().map(|task| (task.resources.size(), task.lifecycle.as_ref()));
        Requirements {
            pool: match job.node_pool.as_str() {
                "all" => None,
                "" => Some("default".into()),
                pool => Some(pool.into()),
            },
            datacenters: job.datacenters.clone(),
            constraints: stated.filter_map(StoredConstraint::comparison).chain(secrets).collect(),
            distinct: of_job.chain(self.constraints.iter().filter_map(|one| one.distinct(false))).collect(),
            drivers: self.tasks.iter().map(|task| task.driver.clone()).collect(),
            network_mode: (mode != "none").then(|| mode.to_owned()),
            resources: peak(sizes, self.ephemeral_disk.size),
            ports: network.map(Network::ports).unwrap_or_default(),
            devices: self.tasks.iter().flat_map(|task| &task.resources.devices).map(Device::request).collect(),
            volumes: self.volumes.values().map(Volume::request).collect(),
            unmodelled: self.tasks.iter().find_map(|task| task.resources.unmodelled()),
        }
    }
}

impl StoredConstraint {
    fn comparison(&self) -> Option<Constraint> {
        let (left, operator, right) = (self.l_target.clone(), self.operand.clone(), self.r_target.clone());
        (!matches!(&*operator, "distinct_hosts" | "distinct_property")).then_some(Constraint { left, operator, right })
    }

    fn distinct(&self, is_job_wide: bool) -> Option<Distinct> {
        let (property, limit) = match (self.operand.as_str(), self.r_target.as_str()) {
            ("distinct_hosts", "0" | "f" | "F" | "false" | "False" | "FALSE") => return None,
            ("distinct_hosts", _) => ("${node.unique.id}", 1),
            ("distinct_property", "") => (self.l_target.as_str(), 1),
            ("distinct_property", limit) => (self.l_target.as_str(), limit.parse().unwrap_or_default()),
            _ => return None,
        };
        Some(Distinct { property: property.into(), limit, is_job_wide })
    }
}

impl Secret {
    fn constraint(&self) -> Constraint {
        let left = format!("${{attr.plugins.secrets.{}.version}}", self.provider);
        Constraint { left, operator: "is_set".into(), right: String::new() }
    }
}

impl Network {
    /// The static ones come first, as they do in the scheduler.
    fn ports(&self) -> Vec<PortRequest> {
        let request = |port: &Port, number| PortRequest {
            label: port.label.clone(),
            network: if port.host_network.is_empty() { "default".into() } else { port.host_network.clone() },
            number,
            is_shared: port.ignore_collision,
        };
        let fixed = self.reserved_ports.iter().map(|port| request(port, Some(port.value)));
        fixed.chain(self.dynamic_ports.iter().map(|port| request(port, None))).collect()
    }
}

impl Volume {
    fn request(&self) -> VolumeRequest {
        let kind = match (self.r#type.as_str(), self.sticky) {
            ("csi", _) => VolumeKind::Csi,
            (_, true) => VolumeKind::StickyHost,
            (_, false) => VolumeKind::Host,
        };
        VolumeRequest { source: self.source.clone(), is_per_copy: self.per_alloc, is_read_only: self.read_only, kind }
    }

    /// Whether an extra copy would get the same data, and could use it while the old copy does.
    pub fn is_shareable(&self) -> bool {
        let is_shared = match self.access_mode.as_str() {
            "multi-node-reader-only" | "multi-node-multi-writer" => true,
            "multi-node-single-writer" => self.read_only,
            // Each node has a host volume of its own, so an ordinary move leaves its data behind as well.
            _ => self.r#type != "csi",
        };
        is_shared && !self.per_alloc && !self.sticky
    }
}

impl TaskResources {
    /// A task with whole cores is given their CPU, whatever it asks for. The secrets directory lies in memory.
    fn size(&self) -> Resources {
        let (cpu, memory) = (if self.cores > 0 { 0 } else { self.cpu }, self.memory.saturating_add(self.secrets));
        Resources { cpu, cores: self.cores, memory, ..Resources::default() }
    }

    fn unmodelled(&self) -> Option<&'static str> {
        if !self.networks.is_empty() {
            return Some("a task has the deprecated network block of its own");
        }
        self.numa.as_ref().filter(|numa| numa.affinity == "require").map(|_| "a task requires one NUMA node")
    }
}

impl Device {
    fn request(&self) -> DeviceRequest {
        let constraints = self.constraints.iter().filter_map(StoredConstraint::comparison).collect();
        DeviceRequest { name: self.name.clone(), count: self.count, constraints }
    }
}
