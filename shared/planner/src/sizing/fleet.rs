//! One group of Nomad clients, as sizing sees it. Sizes are in the units of the group's desired capacity.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    hindrance,
    seat::{Seat, Standing},
    shapes,
};
use crate::{
    Fingerprint, Group, Hindrance, InstanceId, Nodes, RemovalReason, ScalingMode, Shortfall, Spare, Zone,
    pass::Pass,
    placement::Totals,
    workload::{Shape, Workload},
};

pub struct Fleet<'p> {
    pub group: &'p Group,
    pub mode: ScalingMode,
    pub seats: Vec<Seat<'p>>,
    /// Its desired capacity, with those of Muster's changes that the listing may not show yet.
    pub desired: usize,
    /// What its seats count for together.
    pub units: usize,
    /// The same, for each zone that it launches into or has an instance in.
    pub zones: BTreeMap<Zone, usize>,
    pub shortfall: Option<Shortfall>,
    pub hindrance: Option<Hindrance>,
    /// When its last launch failed, while it is backed off for that.
    pub last_failure: Option<Timestamp>,
    /// The shapes of the nodes that it may launch, newest first.
    pub shapes: Vec<Shape>,
    pub is_steady: bool,
}

impl<'p> Fleet<'p> {
    pub fn survey(pass: &'p Pass<'p>, group: &'p Group, workload: &'p Workload, nodes: &'p Nodes) -> Self {
        let record = pass.cluster.groups.record(&group.name);
        let seats = Vec::from_iter(group.instances.keys().filter_map(|id| Seat::of(pass, group, id, workload, nodes)));
        let units = seats.iter().map(|seat| seat.weight).sum();
        let mut zones = BTreeMap::from_iter(group.layout.zones.iter().map(|zone| (zone.clone(), 0)));
        for seat in &seats {
            *zones.entry(seat.location.zone.clone()).or_default() += seat.weight;
        }

        let is_unlisted_removal = |instance: &&InstanceId| {
            let removal = pass.cluster.groups.removal(&group.name, instance);
            removal.is_some_and(|removal| removal.reason == RemovalReason::ScaleIn && removal.is_sent())
        };
        let counted = group.instances.iter().filter(|(_, state)| state.is_counted()).map(|(instance, _)| instance);
        let removed: usize = counted.filter(is_unlisted_removal).map(|instance| group.weight(instance)).sum();
        let raise = record.and_then(|record| record.raise);
        let raised = raise.filter(|raise| raise.accepted || raise.calls.sent.is_some()).map_or(0, |raise| raise.to);
        let desired = group.size().saturating_sub(removed).max(raised);

        let earlier = record.and_then(|record| record.shortfall).filter(|earlier| units <= earlier.units);
        let shortfall =
            (units < desired).then(|| Shortfall { since: earlier.map_or(pass.now, |one| one.since), units });
        // Auto Scaling is about to terminate an instance that the group can do without.
        let has_excess = seats.iter().any(|seat| units - seat.weight >= desired);
        let has_arrivals = seats.iter().any(|seat| seat.standing == Standing::Coming);
        let last_failure = hindrance::last_failure(pass, group, &seats, shortfall);
        Self {
            group,
            last_failure,
            mode: group.scaling(),
            hindrance: hindrance::find(pass, group, &seats, shortfall, last_failure.is_some()),
            shapes: shapes::learn(pass, group, &seats, workload),
            is_steady: raise.is_none() && shortfall.is_none() && !has_excess && !has_arrivals,
            seats,
            desired,
            units,
            zones,
            shortfall,
        }
    }

    /// What a raise starts from. With weights a group can have more than it desires, and a raise to that launches nothing.
    pub fn size(&self) -> usize {
        self.desired.max(self.units)
    }

    /// Whether the instances that it lacks can be expected.
    pub fn can_launch(&self) -> bool {
        matches!(self.hindrance, None | Some(Hindrance::NoRight | Hindrance::Rollout | Hindrance::Damaged))
    }

    /// Whether Muster may raise it, or would if its scaling were on.
    pub fn may_grow(&self) -> bool {
        self.mode != ScalingMode::Off && self.hindrance.is_none()
    }

    /// The shape that new nodes are reckoned by. Nobody can choose the type of a launch, so it is the smallest.
    pub fn smallest_shape(&self) -> Option<&Shape> {
        self.shapes.iter().min_by_key(|shape| (shape.weight, shape.node.resources.memory, shape.node.resources.cpu))
    }

    /// If one node should be launched to learn from, the launch templates that it would come from.
    pub fn unlearnt(&self, pass: &Pass<'_>) -> Option<Fingerprint> {
        shapes::unlearnt(pass, self.group, &self.shapes)
    }

    pub fn keeps_spare(&self) -> bool {
        self.mode != ScalingMode::Off && self.group.capacity.spare != Spare::Nodes(0)
    }

    /// Whether open nodes with these totals have the room that `muster:spare` asks for.
    pub fn has_spare(&self, totals: Totals) -> bool {
        let wanted = match (self.group.capacity.spare, self.smallest_shape()) {
            // The share is of the room that system jobs leave. Of the whole, no number of nodes might have it free.
            (Spare::Percent(percent), shape) => {
                let overhead = shape.map(|shape| shape.overhead).unwrap_or_default();
                let room = [(totals.capacity[0], overhead.cpu), (totals.capacity[1], overhead.memory)];
                room.map(|(has, taken)| (has - totals.nodes * i128::from(taken)) * percent as i128 / 100)
            }
            (Spare::Nodes(nodes), None) => return nodes == 0,
            (Spare::Nodes(nodes), Some(Shape { node, overhead, .. })) => {
                let room = [(node.resources.cpu, overhead.cpu), (node.resources.memory, overhead.memory)];
                let room = room.map(|(has, taken)| i128::from(has.saturating_sub(taken)));
                // Nodes of one type differ by a few megabytes, which must not cost a further node.
                room.map(|room| (room - room / 50) * nodes as i128)
            }
        };
        totals.free.into_iter().zip(wanted).all(|(free, wanted)| free >= wanted)
    }
}
