//! Finding the nodes that the work does not need.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    assessment::NodeVerdict,
    fleet::Fleet,
    load::{Candidate, Load},
    supply::Supply,
};
use crate::{
    Outlook, Stay, Unfit, Zone,
    checks::zones,
    placement::{Packing, Totals},
};

/// A try that fails may search every node. This bound keeps the cost of a full cluster in proportion to its size.
const MAX_FAILED_TRIES: usize = 200;

/// Returns each fleet's seats, by their index, with their verdicts. Those that can go come first, in order.
pub fn run<'p>(
    fleets: &[Fleet<'p>],
    supply: &mut Supply<'p>,
    candidates: Vec<Candidate<'p>>,
) -> Vec<Vec<(usize, NodeVerdict)>> {
    // Work is moved only onto nodes that are there, and that stay.
    let lasting = BTreeSet::from_iter(&supply.lasting);
    (0..supply.packing.bins().len()).filter(|bin| !lasting.contains(bin)).for_each(|bin| supply.packing.close(bin));

    let mut verdicts = vec![Vec::new(); fleets.len()];
    let mut queues = BTreeMap::<(usize, &Zone), VecDeque<_>>::new();
    for (rank, Candidate { fleet, seat, load }) in candidates.into_iter().enumerate() {
        match load {
            Ok(load) => queues
                .entry((fleet, &fleets[fleet].seats[seat].location.zone))
                .or_default()
                .push_back((rank, seat, load)),
            Err(why) => verdicts[fleet].push((seat, NodeVerdict::Stays(why))),
        }
    }

    let mut remaining = Vec::from_iter(fleets.iter().map(|fleet| fleet.zones.clone()));
    let mut least_free = Vec::from_iter((0..fleets.len()).map(|at| supply.packing.totals(at)));
    let mut failed_tries = 0;
    loop {
        let allowed =
            queues.iter_mut().filter(|((at, zone), _)| zones::may_shrink(fleets[*at].group, &remaining[*at], zone));
        let next = allowed.filter(|(_, queue)| !queue.is_empty()).min_by_key(|(_, queue)| queue[0].0);
        let Some((at, (_, own, load))) = next.and_then(|((at, _), queue)| Some((*at, queue.pop_front()?))) else {
            break;
        };
        let (seat, bin) = (&fleets[at].seats[own], supply.seat_bins.get(&(at, own)).copied());
        let is_reopened = bin.is_some_and(|bin| supply.outlooks[bin] == Outlook::Reopen);
        let removal = if remaining[at].values().sum::<usize>() < fleets[at].group.layout.min + seat.weight {
            Err(Stay::AtMinimum)
        } else if bin.is_some_and(|bin| supply.packing.bins()[bin].packed > 0) {
            Err(Stay::TakesWork)
        } else if is_reopened {
            Err(Stay::Spare)
        } else if failed_tries >= MAX_FAILED_TRIES && !load.demands.is_empty() {
            Err(Stay::NotTried)
        } else {
            let attempt = supply.packing.attempt(|packing| {
                let after = spare_after(packing, fleets, &least_free, bin.map(|bin| (at, bin)), &load);
                empty(packing, bin, &load).and(after)
            });
            attempt.map(|after| least_free = after).inspect_err(|_| failed_tries += 1)
        };
        if removal.is_ok() {
            remaining[at].entry(seat.location.zone.clone()).and_modify(|units| *units -= seat.weight);
        }
        verdicts[at].push((own, removal.map_or_else(NodeVerdict::Stays, |()| unneeded(load))));
    }
    for ((at, _), queue) in queues {
        verdicts[at].extend(queue.into_iter().map(|(_, own, _)| (own, NodeVerdict::Stays(Stay::ZoneBalance))));
    }
    fleets.iter().zip(&mut verdicts).for_each(|(fleet, verdicts)| hold_behind_lingerers(fleet, verdicts));
    verdicts.iter_mut().for_each(|all| all.sort_by_key(|(_, verdict)| matches!(verdict, NodeVerdict::Stays(_))));
    verdicts
}

/// A node that lingers still counts for its zone, so those that could only follow it have to wait.
fn hold_behind_lingerers(fleet: &Fleet<'_>, verdicts: &mut [(usize, NodeVerdict)]) {
    let mut remaining = fleet.zones.clone();
    for (own, verdict) in verdicts {
        let (NodeVerdict::Unneeded { waits, .. }, seat) = (verdict, &fleet.seats[*own]) else { continue };
        if zones::may_shrink(fleet.group, &remaining, &seat.location.zone) {
            remaining.entry(seat.location.zone.clone()).and_modify(|units| *units -= seat.weight);
        } else {
            *waits = Some(Stay::ZoneBalance);
        }
    }
}

/// Closes the node, if it is in the packing, and packs its work onto the others.
fn empty<'p>(packing: &mut Packing<'p>, bin: Option<usize>, load: &Load<'p>) -> Result<(), Stay> {
    bin.into_iter().for_each(|bin| packing.close(bin));
    for demand in &load.demands {
        match packing.pack(*demand) {
            Ok(packed) if packed.is_sure => {}
            Ok(_) => return Err(Stay::MayNotFit(demand.copies.label())),
            Err(shortage) => return Err(Stay::NoRoom(Unfit { job: demand.copies.label(), shortage })),
        }
    }
    Ok(())
}

/// The least that each group would have free without a node, given by its fleet and bin, unless that is less than its
/// spare room. The scheduler chooses where the work goes, so each group must be able to take all that suits it.
/// Otherwise removing one node could lead to launching another.
fn spare_after<'p>(
    packing: &mut Packing<'p>,
    fleets: &[Fleet<'p>],
    before: &[Totals],
    node: Option<(usize, usize)>,
    load: &Load<'p>,
) -> Result<Vec<Totals>, Stay> {
    let mut after = before.to_vec();
    for (at, fleet) in fleets.iter().enumerate().filter(|(_, fleet)| fleet.keeps_spare()) {
        if let Some((_, bin)) = node.filter(|(owner, _)| *owner == at) {
            after[at].count(&packing.bins()[bin], -1);
        }
        for demand in &load.demands {
            let mut suited = fleet.shapes.iter().filter(|shape| packing.is_of_suitable_class(*demand, &shape.node));
            suited.next().into_iter().for_each(|shape| after[at].take(*demand, &shape.node));
        }
        if after[at] != before[at] && !fleet.has_spare(after[at]) {
            return Err(Stay::Spare);
        }
    }
    Ok(after)
}

fn unneeded(load: Load<'_>) -> NodeVerdict {
    match load.pinned {
        Some(why) => NodeVerdict::Lingers(why),
        None => NodeVerdict::Unneeded { moves: load.moves, waits: load.unsettled },
    }
}
