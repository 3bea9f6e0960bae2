//! What one look at the cluster has found.

use std::collections::BTreeMap;

use super::{fleet::Fleet, growth::Growth};
use crate::{
    Fingerprint, GroupName, Hindrance, InstanceId, Location, NodeId, ScalingMode, Shortfall, Stay, WaitingWork, Zone,
    workload::{Resources, Shape},
};

/// What one look at the cluster has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assessment {
    /// The groups whose scaling is on or observed.
    pub groups: Vec<GroupAssessment>,
    /// The work that waits for room, and the work of leaving nodes that fits on no node that is there.
    pub waiting: Vec<WaitingWork>,
}

/// What one group should gain and lose. Sizes are in the units of its desired capacity.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupAssessment {
    /// The group.
    pub name: GroupName,
    /// Whether Muster acts on this.
    pub mode: ScalingMode,
    /// Its desired capacity, with those of Muster's changes that the listing may not show yet.
    pub desired: usize,
    /// What its instances count for together. With weights that can be more than it desires.
    pub units: usize,
    /// What its desired capacity should be raised to. It is `desired` if the group needs no new node.
    pub target: usize,
    /// Whether it has the instances that it wants, and all of them have arrived. Only then is a node removed.
    pub is_steady: bool,
    /// Why its size is left alone.
    pub hindrance: Option<Hindrance>,
    /// Its instances. Those that are not needed come first, in the order in which they go.
    pub nodes: Vec<NodeAssessment>,
    pub(crate) zones: BTreeMap<Zone, usize>,
    pub(crate) shapes: Vec<Shape>,
    pub(crate) shortfall: Option<Shortfall>,
    pub(crate) probe: Option<Fingerprint>,
}

/// One instance of a group, and whether it is needed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeAssessment {
    /// The instance.
    pub instance: InstanceId,
    /// Its node, unless that is down or has not registered.
    pub node: Option<NodeId>,
    /// Its zone and type.
    pub location: Location,
    /// What it counts for.
    pub weight: usize,
    /// What its node has for work.
    pub capacity: Resources,
    /// How much of that is allocated.
    pub used: Resources,
    /// Whether it is needed.
    pub verdict: NodeVerdict,
}

/// Whether a node is needed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeVerdict {
    /// It is not.
    Unneeded {
        /// How many copies have to move first.
        moves: usize,
        /// Why it cannot go just now.
        waits: Option<Stay>,
    },
    /// It is not, but has work that must not be stopped. It is cordoned, and goes when that has ended.
    Lingers(Stay),
    /// It stays.
    Stays(Stay),
}

impl GroupAssessment {
    /// `verdicts` has each of the fleet's seats, by its index.
    pub(super) fn new(fleet: Fleet<'_>, growth: Growth, verdicts: Vec<(usize, NodeVerdict)>) -> Self {
        let describe = |(at, verdict): (usize, NodeVerdict)| {
            let seat = &fleet.seats[at];
            NodeAssessment {
                instance: seat.instance.clone(),
                node: seat.node.map(|(node, _)| node.id.clone()),
                location: seat.location.clone(),
                weight: seat.weight,
                capacity: seat.node.map(|(node, _)| node.resources).unwrap_or_default(),
                used: seat.node.map(|(_, used)| used.resources).unwrap_or_default(),
                verdict,
            }
        };
        let target = if growth.units == 0 { 0 } else { (fleet.size() + growth.units).min(fleet.group.layout.max) };
        Self {
            name: fleet.group.name.clone(),
            mode: fleet.mode,
            desired: fleet.desired,
            units: fleet.units,
            target: target.max(fleet.desired),
            is_steady: fleet.is_steady && growth.units == 0 && !growth.is_undecided,
            nodes: verdicts.into_iter().map(describe).collect(),
            hindrance: fleet.hindrance,
            zones: fleet.zones,
            shapes: fleet.shapes,
            shortfall: fleet.shortfall,
            probe: growth.probe,
        }
    }
}
