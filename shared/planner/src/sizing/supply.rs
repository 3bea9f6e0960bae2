//! The room that the cluster has, or has coming, before anything is decided.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    fleet::Fleet,
    load::Candidate,
    seat::{Seat, Standing},
};
use crate::{
    Member, NodeId, Outlook, Removal, Zone,
    pass::Pass,
    placement::Packing,
    workload::{Shape, Usage, Workload},
};

/// The packing's owners are the indexes of the fleets.
pub struct Supply<'p> {
    pub packing: Packing<'p>,
    /// What it means for work to be packed into each bin.
    pub outlooks: Vec<Outlook>,
    /// The bin of each seat that is open or has been reopened, by its fleet's index and its own.
    pub seat_bins: HashMap<(usize, usize), usize>,
    /// The bins of the nodes that are there to stay, as far as is known.
    pub lasting: Vec<usize>,
    /// The seats that Muster has cordoned for scale-in, in the order in which it would rather have them back.
    pub reopenable: Vec<(usize, usize)>,
}

impl<'p> Supply<'p> {
    /// Nodes are added from those most likely to stay to those most likely to go, so that the latter stay empty.
    pub fn new(pass: &'p Pass<'p>, workload: &'p Workload, fleets: &[Fleet<'p>], candidates: &[Candidate<'p>]) -> Self {
        let (outlooks, seat_bins, lasting, reopenable) = Default::default();
        let mut supply = Self { packing: Packing::new(workload), outlooks, seat_bins, lasting, reopenable };
        let candidates = Vec::from_iter(candidates.iter().rev().map(|candidate| (candidate.fleet, candidate.seat)));
        let seat = |(fleet, own): (usize, usize)| &fleets[fleet].seats[own];
        let ranks: HashMap<_, _> = candidates.iter().enumerate().map(|(rank, at)| (*at, rank)).collect();
        let all = fleets.iter().enumerate().flat_map(|(at, fleet)| (0..fleet.seats.len()).map(move |own| (at, own)));
        let mut seats = Vec::from_iter(all);
        seats.sort_by_key(|at| ranks.get(at));

        let seated: HashSet<_> = seats.iter().filter_map(|at| Some(&seat(*at).node?.0.id)).collect();
        let others = workload.nodes.iter().filter(|(node, _)| !seated.contains(&node.id));
        for (node, used) in others.filter(|(node, _)| node.takes_work && !is_leaving(pass, &node.id)) {
            supply.lasting.push(supply.packing.add(node.clone(), used.clone(), None));
        }
        for at in seats {
            match seat(at).standing {
                Standing::Open => supply.open(fleets, at),
                Standing::Provisional => _ = add_seat(&mut supply.packing, at.0, &fleets[at.0], seat(at)),
                Standing::Removing => supply.reopenable.push(at),
                Standing::Coming | Standing::NeverJoined | Standing::Closed(_) => {}
            }
        }
        supply.label(Outlook::HasRoom);
        supply
    }

    /// Adds a seat's node.
    pub fn open(&mut self, fleets: &[Fleet<'p>], at: (usize, usize)) {
        let bin = add_seat(&mut self.packing, at.0, &fleets[at.0], &fleets[at.0].seats[at.1]);
        self.seat_bins.extend(bin.map(|bin| (at, bin)));
        self.lasting.extend(bin);
    }

    /// Gives this outlook to the bins that have none yet.
    pub fn label(&mut self, outlook: Outlook) {
        self.outlooks.resize(self.packing.bins().len(), outlook);
    }
}

/// A node that is warming up counts with what its shape says it will have, or its work would get a second node.
fn add_seat(packing: &mut Packing<'_>, owner: usize, fleet: &Fleet<'_>, seat: &Seat<'_>) -> Option<usize> {
    let (node, used) = seat.node?;
    let shape = fleet.shapes.iter().find(|shape| shape.instance_type == seat.location.instance_type);
    let model = shape.filter(|_| seat.is_warming_up).map(|shape| shape.instantiate(&seat.location.zone, 0));
    let node = model.map_or_else(|| node.clone(), |model| Arc::new(node.matured(&model)));
    Some(packing.add(node, used.clone(), Some(owner)))
}

/// Adds a node that does not exist yet.
pub fn add_new(packing: &mut Packing<'_>, owner: usize, shape: &Shape, zone: &Zone) {
    let node = shape.instantiate(zone, packing.bins().len());
    packing.add(Arc::new(node), Usage { resources: shape.overhead, ..Usage::default() }, Some(owner));
}

fn is_leaving(pass: &Pass<'_>, node: &NodeId) -> bool {
    let is_removed = |one: &Member| pass.cluster.groups.removal_of(one).is_some_and(Removal::is_sent);
    pass.cluster.node_owners(node).any(|member| member.has_departed() || is_removed(member))
}
