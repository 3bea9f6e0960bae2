//! Finding the nodes that the work does not need.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    assessment::NodeVerdict,
    fleet::Fleet,
    load::{Candidate, Load},
    supply::Supply,
};
use crate::{Outlook, ScalingMode, Stay, Unfit, Zone, checks::zones, placement::Packing};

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
            supply.packing.attempt(|packing| empty(packing, fleets, bin, &load)).inspect_err(|_| failed_tries += 1)
        };
        if removal.is_ok() {
            remaining[at].entry(seat.location.zone.clone()).and_modify(|units| *units -= seat.weight);
        }
        verdicts[at].push((own, removal.map_or_else(NodeVerdict::Stays, |()| unneeded(load))));
    }
    for ((at, _), queue) in queues {
        verdicts[at].extend(queue.into_iter().map(|(_, own, _)| (own, NodeVerdict::Stays(Stay::ZoneBalance))));
    }
    verdicts.iter_mut().for_each(|all| all.sort_by_key(|(_, verdict)| matches!(verdict, NodeVerdict::Stays(_))));
    verdicts
}

/// Closes the node, if it is in the packing, and packs its work onto the others.
fn empty<'p>(packing: &mut Packing<'p>, fleets: &[Fleet<'p>], bin: Option<usize>, load: &Load<'p>) -> Result<(), Stay> {
    let before = Vec::from_iter((0..fleets.len()).map(|at| packing.totals(at)));
    bin.into_iter().for_each(|bin| packing.close(bin));
    for demand in &load.demands {
        match packing.pack(*demand) {
            Ok(packed) if packed.is_sure => {}
            Ok(_) => return Err(Stay::MayNotFit(demand.copies.label())),
            Err(shortage) => return Err(Stay::NoRoom(Unfit { job: demand.copies.label(), shortage })),
        }
    }
    // The work may have moved to another group, which would then launch a node to get its spare room back.
    let loses_spare = |(at, fleet): (usize, &Fleet<'_>)| {
        fleet.mode != ScalingMode::Off && packing.totals(at) != before[at] && !fleet.has_spare(packing.totals(at))
    };
    if fleets.iter().enumerate().any(loses_spare) { Err(Stay::Spare) } else { Ok(()) }
}

fn unneeded(load: Load<'_>) -> NodeVerdict {
    match load.pinned {
        Some(why) => NodeVerdict::Lingers(why),
        None => NodeVerdict::Unneeded { moves: load.moves, waits: load.unsettled },
    }
}
