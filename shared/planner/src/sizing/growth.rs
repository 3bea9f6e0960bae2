//! The nodes that one group would launch next.
//!
//! Auto Scaling chooses their types and zones. So work gets a new node only if it fits on every type that the group has
//! been seen to launch, and work that needs a certain zone also gets the nodes that the group launches ahead of that one.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    fleet::Fleet,
    seat::{Seat, Standing},
    supply::add_new,
};
use crate::{
    Fingerprint, Mismatch, Outlook, Zone,
    placement::{Demand, Packed, Packing},
    workload::{NodeSpec, Shape, Usage},
};

/// What a group is to gain.
#[derive(Debug, Clone, Default)]
pub struct Growth {
    /// In the units of its desired capacity.
    pub units: usize,
    /// Set if that is one node to learn from.
    pub probe: Option<Fingerprint>,
    /// Whether it lacks spare room that the end of a surge may give back. It then neither gains nor loses a node.
    pub is_undecided: bool,
    /// What each zone that it launches into would then have.
    zones: BTreeMap<Zone, usize>,
}

/// A group as a source of new nodes.
pub struct Source<'f> {
    pub fleet: &'f Fleet<'f>,
    owner: usize,
    /// An empty node of each shape in each zone.
    samples: Vec<(Zone, &'f Shape, NodeSpec)>,
    /// How many of its nodes run nothing but system jobs.
    idle: usize,
}

impl<'f> Source<'f> {
    /// Adds the group's nodes that are on their way to the packing.
    pub fn new(fleet: &'f Fleet<'f>, owner: usize, packing: &mut Packing<'_>) -> (Self, Growth) {
        let mut zones = fleet.zones.clone();
        zones.retain(|zone, _| fleet.group.layout.zones.contains(zone));
        if zones.is_empty() {
            zones.insert(Zone::default(), 0);
        }
        let in_zone = |zone: &Zone| {
            Vec::from_iter(fleet.shapes.iter().map(|shape| (zone.clone(), shape, shape.instantiate(zone, usize::MAX))))
        };
        let overhead = fleet.shapes.iter().map(|shape| shape.overhead.allocations).max().unwrap_or_default();
        let is_idle = |seat: &&Seat<'_>| seat.node.is_some_and(|(_, used)| used.resources.allocations <= overhead);
        let (samples, idle) = (zones.keys().flat_map(in_zone).collect(), fleet.seats.iter().filter(is_idle).count());
        let (source, mut growth) = (Self { fleet, owner, samples, idle }, Growth { zones, ..Growth::default() });
        source.add_coming(packing, &mut growth);
        (source, Growth { units: 0, ..growth })
    }

    fn add_coming(&self, packing: &mut Packing<'_>, growth: &mut Growth) {
        let Some(smallest) = self.fleet.smallest_shape() else { return };
        for seat in self.fleet.seats.iter().filter(|seat| seat.standing == Standing::Coming && self.expects(seat)) {
            let own = self.fleet.shapes.iter().find(|shape| shape.instance_type == seat.location.instance_type);
            let nodes = if own.is_some() { 1 } else { (seat.weight / smallest.weight).max(1) };
            (0..nodes).for_each(|_| add_new(packing, self.owner, own.unwrap_or(smallest), &seat.location.zone));
        }
        while self.fleet.can_launch() && self.fleet.units + growth.units < self.fleet.desired {
            let zone = growth.advance(smallest, |_| true);
            add_new(packing, self.owner, smallest, &zone);
        }
    }

    /// After a failed launch, only those that were under way by then are still counted on.
    fn expects(&self, seat: &Seat<'_>) -> bool {
        self.fleet.last_failure.is_none_or(|failed| seat.arrived < failed)
    }

    /// Whether it may add to this growth.
    pub fn has_headroom(&self, growth: &Growth) -> bool {
        self.fleet.size() + growth.units < self.fleet.group.layout.max
    }

    /// The zones in which a new node is sure to suit the copy, or what comes closest. `None` if no shape is known.
    pub fn zones_for<'p>(
        &self,
        packing: &mut Packing<'p>,
        demand: Demand<'p>,
    ) -> Option<Result<BTreeSet<&Zone>, Mismatch>> {
        let mut zones = BTreeSet::from_iter(self.samples.iter().map(|(zone, ..)| zone));
        let mut closest = None::<Mismatch>;
        for (zone, shape, node) in &self.samples {
            let used = Usage { resources: shape.overhead, ..Usage::default() };
            let Err(shortage) = packing.try_on(demand, node, &used) else { continue };
            zones.remove(zone);
            if closest.as_ref().is_none_or(|known| known.shortage.need < shortage.need) {
                let (group, instance_type) = (self.fleet.group.name.clone(), shape.instance_type.clone());
                closest = Some(Mismatch { group, instance_type, shortage });
            }
        }
        if zones.is_empty() { closest.map(Err) } else { Some(Ok(zones)) }
    }

    /// Adds the nodes that it takes for the copy to fit, and packs it.
    pub fn launch_for<'p>(
        &self,
        packing: &mut Packing<'p>,
        growth: &mut Growth,
        demand: Demand<'p>,
    ) -> Result<Packed, Outlook> {
        let name = || self.fleet.group.name.clone();
        let (suitable, shape) =
            self.zones_for(packing, demand).zip(self.fleet.smallest_shape()).ok_or(Outlook::NoGroup)?;
        let (suitable, zones) = (suitable.map_err(Outlook::Unsuited)?, growth.zones.len());
        // A zone with no capacity falls behind, and each try would leave an idle node in another.
        let fullest = growth.zones.values().max().copied().unwrap_or_default();
        let is_behind = |zone: &&Zone| growth.zones.get(*zone).is_some_and(|units| units + shape.weight < fullest);
        // While the zones are balanced, each of the others gets at most two nodes first.
        let tries = if self.idle >= zones && suitable.iter().all(is_behind) { 0 } else { zones * 2 - 1 };
        let mut grown = growth.clone();
        let packed = packing.attempt(|packing| {
            for _ in 0..tries {
                if !self.has_headroom(&grown) {
                    return Err(Outlook::AtMaximum(name()));
                }
                let zone = grown.advance(shape, |zone| suitable.contains(zone));
                add_new(packing, self.owner, shape, &zone);
                if let Some(packed) = suitable.contains(&zone).then(|| packing.pack(demand).ok()).flatten() {
                    return Ok(packed);
                }
            }
            Err(Outlook::ZoneMissed(name()))
        })?;
        *growth = grown;
        Ok(packed)
    }

    /// Adds a node for no copy in particular, and returns whether it could.
    pub fn launch(&self, packing: &mut Packing<'_>, growth: &mut Growth) -> bool {
        let shape = self.fleet.smallest_shape().filter(|_| self.has_headroom(growth));
        shape.inspect(|shape| add_new(packing, self.owner, shape, &growth.advance(shape, |_| true))).is_some()
    }
}

impl Growth {
    /// Counts one more node, and returns its zone: the emptiest, and among equals one that does not suit.
    fn advance(&mut self, shape: &Shape, suits: impl Fn(&Zone) -> bool) -> Zone {
        self.units += shape.weight;
        let Some((zone, units)) = self.zones.iter_mut().min_by_key(|(zone, units)| (**units, suits(zone))) else {
            return Zone::default();
        };
        *units += shape.weight;
        zone.clone()
    }
}
