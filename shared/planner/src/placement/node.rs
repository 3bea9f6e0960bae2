//! Whether one copy fits on one node.

use std::cmp::Reverse;

use super::{
    constraint::{Doubt, Matcher, matches_glob},
    devices, ports, volumes,
};
use crate::{
    Need, Shortage, shortened,
    workload::{Allocation, Copies, NodeSpec, Requirements, Resources, Usage, VolumeKind, Workload},
};

/// A copy that needs a place.
#[derive(Debug, Clone, Copy)]
pub struct Demand<'a> {
    pub(crate) copies: Copies<'a>,
    /// The copy that stops in exchange, if any.
    pub(crate) replaces: Option<&'a Allocation>,
    /// Its index, if it is a copy that waits for room.
    queued: Option<u32>,
}

impl<'a> Demand<'a> {
    /// The replacement of an allocation.
    pub fn replacing(copies: Copies<'a>, allocation: &'a Allocation) -> Self {
        Self { copies, replaces: Some(allocation), queued: None }
    }

    /// One more copy, while all the others stay.
    pub fn extra(copies: Copies<'a>) -> Self {
        Self { copies, replaces: None, queued: None }
    }

    /// A copy that is part of the group's count, and has no node.
    pub(crate) fn queued(copies: Copies<'a>, index: u32) -> Self {
        Self { copies, replaces: None, queued: Some(index) }
    }

    /// Whether the group has to be scaled for it.
    pub(super) fn is_extra(&self) -> bool {
        self.replaces.is_none() && self.queued.is_none()
    }

    fn index(&self) -> u32 {
        self.replaces.map(|old| old.index).or(self.queued).unwrap_or_else(|| self.copies.next_index())
    }

    /// Sorts the largest first, which packs best.
    pub(crate) fn packing_order(&self) -> Reverse<(u64, u64)> {
        let resources = self.requirements().resources;
        Reverse((resources.memory, resources.cpu))
    }

    pub(crate) fn requirements(&self) -> &'a Requirements {
        &self.copies.spec.requirements
    }

    /// The copy to replace, if it runs an earlier version. Until canaries are promoted, Nomad replaces it with that version.
    fn outdated(&self) -> Option<&'a Allocation> {
        self.replaces.filter(|old| old.version < self.copies.job.version)
    }

    /// What it takes, in whichever version it is placed.
    pub(super) fn resources(&self) -> Resources {
        let new = self.requirements().resources;
        let Some(old) = self.outdated().map(|old| old.usage.resources) else { return new };
        // An allocation's CPU includes its whole cores, which a requirement counts apart.
        let cpu = if old.cores > 0 { new.cpu } else { new.cpu.max(old.cpu) };
        let (cores, memory, disk) = (new.cores.max(old.cores), new.memory.max(old.memory), new.disk.max(old.disk));
        Resources { cpu, cores, memory, disk, ..new }
    }

    /// What keeps the model from being sure of any node.
    pub(super) fn doubt(&self) -> Option<Doubt> {
        let outdated =
            self.outdated().map(|_| "it may be replaced from an earlier version of its job, which is not read");
        self.requirements().unmodelled.or(outdated)
    }
}

/// A need that a node does not meet, and which of the copy's requirements of that kind it is. A greater obstacle means
/// that the node passed more checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Obstacle(pub Need, pub usize);

pub const NO_NODE: Obstacle = Obstacle(Need::Node, 0);

impl Obstacle {
    pub fn describe(self, demand: &Demand<'_>) -> Shortage {
        let (Self(need, at), wants) = (self, demand.requirements());
        let size = demand.resources();
        let detail = match need {
            Need::Node | Need::Allocations => None,
            Need::Pool => wants.pool.clone(),
            Need::Datacenter => Some(wants.datacenters.join(", ")),
            Need::Constraint => wants.constraints.get(at).map(ToString::to_string),
            Need::Driver => wants.drivers.iter().nth(at).cloned(),
            Need::Network => match at.checked_sub(1) {
                None => wants.network_mode.clone(),
                Some(port) => wants.ports.get(port).map(|port| port.network.clone()),
            },
            Need::Volume => wants.volumes.get(at).map(|volume| volume.source.clone()),
            Need::Cpu if size.cores > 0 => {
                return Shortage { need: Need::Cores, detail: size.cores.to_string() };
            }
            Need::Cpu => Some(size.cpu.to_string()),
            Need::Cores => Some(size.cores.to_string()),
            Need::Memory => Some(size.memory.to_string()),
            Need::Disk => Some(size.disk.to_string()),
            Need::Device => wants.devices.get(at).map(|device| device.name.clone()),
            Need::Port => wants.ports.get(at).map(|port| match port.number {
                Some(number) => format!("{} ({number})", port.label),
                None => port.label.clone(),
            }),
            Need::Distinct => wants.distinct.get(at).map(|distinct| distinct.property.clone()),
        };
        Shortage { need, detail: shortened(&detail.unwrap_or_default()) }
    }
}

/// The checks of one copy against one node. A check that is in doubt passes, and the doubt is kept.
pub struct Check<'c, 'a> {
    pub matcher: &'c mut Matcher,
    pub demand: Demand<'a>,
    pub node: &'a NodeSpec,
    pub doubt: Option<Doubt>,
}

impl Check<'_, '_> {
    /// What all the nodes of a [class](Workload::classes) have in common.
    pub fn class(&mut self) -> Result<(), Obstacle> {
        let (wants, node) = (self.demand.requirements(), self.node);
        let property = |name| node.properties.get(name).map_or("", String::as_str);
        require(wants.pool.as_ref().is_none_or(|pool| pool == property("node.pool")), Need::Pool, 0)?;
        let datacenter = property("node.datacenter");
        require(wants.datacenters.iter().any(|pattern| matches_glob(pattern, datacenter)), Need::Datacenter, 0)?;
        self.constraints(false)?;
        for (at, driver) in wants.drivers.iter().enumerate() {
            require(node.drivers.contains(driver), Need::Driver, at)?;
        }
        require(wants.network_mode.as_ref().is_none_or(|mode| node.network_modes.contains(mode)), Need::Network, 0)
    }

    /// What sets the node apart from its class, whatever runs on it.
    pub fn own_traits(&mut self, workload: &Workload) -> Result<(), Obstacle> {
        let wants = self.demand.requirements();
        self.constraints(true)?;
        for (at, port) in wants.ports.iter().enumerate() {
            require(ports::addresses(self.node, port).next().is_some(), Need::Network, at + 1)?;
        }
        for (at, request) in wants.volumes.iter().enumerate() {
            let (copies, name) = (self.demand.copies, request.name(self.demand.index()));
            let verdict = match request.kind {
                VolumeKind::Host | VolumeKind::StickyHost => volumes::has_host_volume(self.node, &name, request),
                VolumeKind::Csi => {
                    volumes::can_attach(self.node, workload.volumes.get(&(copies.job.id.namespace.clone(), name)))
                }
            };
            self.require(verdict, Need::Volume, at)?;
        }
        Ok(())
    }

    /// What the copy would hold on the node, beside what is `used`.
    pub fn assign(&mut self, used: &Usage) -> Result<Usage, Obstacle> {
        let wants = self.demand.requirements();
        let mut own = Usage { resources: resources(self.node, used, self.demand.resources())?, ..Usage::default() };
        for (at, request) in wants.devices.iter().enumerate() {
            let is_taken = |id: &String| used.devices.contains(id) || own.devices.contains(id);
            let ids = devices::assign(self.matcher, self.node, is_taken, request);
            self.require(ids.as_ref().map(Option::is_some).map_err(|doubt| *doubt), Need::Device, at)?;
            own.devices.extend(ids.into_iter().flatten().flatten());
        }
        if wants.devices.len() > 1 && self.node.devices.len() > 1 {
            self.doubt = Some("Nomad may give one request the model of device that another needs");
        }
        for (at, request) in wants.ports.iter().enumerate() {
            let port = ports::assign(self.node, |port| used.ports.contains(port) || own.ports.contains(port), request);
            own.ports.push(port.ok_or(Obstacle(Need::Port, at))?);
        }
        Ok(own)
    }

    fn constraints(&mut self, about_one_node: bool) -> Result<(), Obstacle> {
        for (at, constraint) in self.demand.requirements().constraints.iter().enumerate() {
            if constraint.is_about_one_node() == about_one_node {
                let verdict = self.matcher.meets(self.node, constraint);
                self.require(verdict, Need::Constraint, at)?;
            }
        }
        Ok(())
    }

    fn require(&mut self, verdict: Result<bool, Doubt>, need: Need, at: usize) -> Result<(), Obstacle> {
        self.doubt = self.doubt.or(verdict.err());
        require(verdict.unwrap_or(true), need, at)
    }
}

/// The quantities that `wanted` comes to on this node, if it has them free.
pub fn resources(node: &NodeSpec, used: &Usage, wanted: Resources) -> Result<Resources, Obstacle> {
    let own = Resources { cpu: wanted.cpu.saturating_add(wanted.cores.saturating_mul(node.core_speed)), ..wanted };
    let (mut total, limit) = (used.resources, node.resources);
    total += own;
    require(total.allocations <= limit.allocations, Need::Allocations, 0)?;
    require(total.cpu <= limit.cpu, Need::Cpu, 0)?;
    require(own.cores == 0 || total.cores <= limit.cores, Need::Cores, 0)?;
    require(total.memory <= limit.memory, Need::Memory, 0)?;
    require(total.disk <= limit.disk, Need::Disk, 0)?;
    Ok(own)
}

fn require(is_met: bool, need: Need, at: usize) -> Result<(), Obstacle> {
    if is_met { Ok(()) } else { Err(Obstacle(need, at)) }
}
