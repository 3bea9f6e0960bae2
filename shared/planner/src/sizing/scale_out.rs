//! Finding room for the work that waits: on free room, on nodes that are on their way, on nodes that were about to be
//! removed, and only then on new ones.

use std::collections::BTreeMap;

use super::{
    fleet::Fleet,
    growth::{Growth, Source},
    seat::Standing,
    supply::Supply,
};
use crate::{
    Member, Outlook, Phase, ScalingMode, Setback, WaitingWork,
    pass::Pass,
    placement::{Bin, Demand, Packed, Packing, Totals},
    timing::SURGE_ATTENTION,
    workload::{Copies, Desired, JobKind, Workload},
};

/// A job's count has no limit, and packing takes time. What is left out gets its turn once the rest has been placed.
const MAX_QUEUED: usize = 20_000;

/// Copies of one task group.
type Lot<'p> = Vec<Demand<'p>>;

pub struct ScaleOut<'s, 'p> {
    fleets: &'s [Fleet<'p>],
    supply: &'s mut Supply<'p>,
    sources: Vec<Source<'s>>,
    growths: Vec<Growth>,
    waiting: Vec<WaitingWork>,
}

impl<'s, 'p> ScaleOut<'s, 'p> {
    pub fn new(fleets: &'s [Fleet<'p>], supply: &'s mut Supply<'p>) -> Self {
        let each = fleets.iter().enumerate().map(|(at, fleet)| Source::new(fleet, at, &mut supply.packing));
        let (sources, growths) = each.unzip();
        supply.label(Outlook::Coming);
        Self { fleets, supply, sources, growths, waiting: Vec::new() }
    }

    /// Returns what each fleet is to gain, and what is to become of the work.
    pub fn run(mut self, pass: &'p Pass<'p>, workload: &'p Workload) -> (Vec<Growth>, Vec<WaitingWork>) {
        // Work that few groups suit goes first, so that the rest can fill the nodes that it needs in any case.
        let mut by_options = BTreeMap::<_, Vec<_>>::new();
        for lot in demand(pass, workload) {
            let suits = |at: &usize| {
                self.fleets[*at].mode != ScalingMode::Off
                    && matches!(self.sources[*at].zones_for(&mut self.supply.packing, lot[0]), Some(Ok(_)))
            };
            let options = Vec::from_iter((0..self.fleets.len()).filter(suits));
            by_options.entry((options.len(), options)).or_default().push(lot);
        }
        for ((_, options), lots) in by_options {
            let rest = lots.into_iter().map(|lot| self.pack_onto_existing(lot)).filter(|lot| !lot.is_empty()).collect();
            for lot in self.launch(options, rest) {
                let outlook = self.explain(lot[0]);
                lot.into_iter().for_each(|demand| self.note(demand, outlook.clone()));
            }
        }
        let is_surging = pass.cluster.surges().any(|surge| pass.now < surge.since + SURGE_ATTENTION);
        (0..self.fleets.len()).for_each(|at| self.keep_spare(at, workload, is_surging));
        self.probe(pass);
        (self.growths, self.waiting)
    }

    /// Returns the copies that found no room.
    fn pack_onto_existing(&mut self, mut lot: Lot<'p>) -> Lot<'p> {
        let mut is_full = false;
        lot.retain(|demand| {
            let packed =
                (!is_full).then(|| self.supply.packing.pack(*demand).ok().or_else(|| self.reopen_for(*demand)));
            // Where one copy finds no room, the next finds none either, unless each has a volume of its own.
            is_full = packed.flatten().is_none() && demand.requirements().volumes.is_empty();
            packed.flatten().inspect(|packed| self.note(*demand, self.supply.outlooks[packed.bin].clone())).is_none()
        });
        lot
    }

    fn reopen_for(&mut self, demand: Demand<'p>) -> Option<Packed> {
        let Supply { packing, reopenable, .. } = &mut *self.supply;
        let fits = |(fleet, seat): &(usize, usize)| {
            let node = self.fleets[*fleet].seats[*seat].node;
            node.is_some_and(|(node, used)| packing.try_on(demand, node, used).is_ok())
        };
        let chosen = reopenable.iter().position(fits)?;
        self.reopen(chosen);
        self.supply.packing.pack(demand).ok()
    }

    fn reopen(&mut self, chosen: usize) {
        let seat = self.supply.reopenable.remove(chosen);
        self.supply.open(self.fleets, seat);
        self.supply.label(Outlook::Reopen);
    }

    /// Grows the group that wastes least, and then the next best for what is left. Returns what is left at the end.
    fn launch(&mut self, mut options: Vec<usize>, mut lots: Vec<Lot<'p>>) -> Vec<Lot<'p>> {
        options.retain(|at| self.fleets[*at].may_grow());
        while !lots.is_empty()
            && let Some(best) = self.choose(&options, &lots)
        {
            options.retain(|at| *at != best);
            let (source, growth, first) = (&self.sources[best], &mut self.growths[best], self.supply.outlooks.len());
            let packed = fill(source, &mut self.supply.packing, growth, &mut lots);
            self.label_new_nodes(best);
            packed.into_iter().for_each(|(demand, bin)| self.note(demand, self.supply.outlooks[bin].clone()));
            // A node that will not come must not keep any work from one that would.
            if self.fleets[best].mode != ScalingMode::On && self.fleets.iter().any(|one| one.mode == ScalingMode::On) {
                (first..self.supply.outlooks.len()).for_each(|bin| self.supply.packing.close(bin));
            }
        }
        lots
    }

    fn choose(&mut self, options: &[usize], lots: &[Lot<'p>]) -> Option<usize> {
        if let [only] = options {
            return Some(*only);
        }
        let rehearse = |at: &usize| {
            let waste = self.supply.packing.rehearse(|packing| {
                let first = packing.bins().len();
                fill(&self.sources[*at], packing, &mut self.growths[*at].clone(), &mut lots.to_vec());
                waste(&packing.bins()[first..])
            });
            Some((self.fleets[*at].mode != ScalingMode::On, waste?, *at))
        };
        options.iter().filter_map(rehearse).min().map(|(.., at)| at)
    }

    fn label_new_nodes(&mut self, at: usize) {
        let Fleet { group, mode, .. } = &self.fleets[at];
        let outlook = if *mode == ScalingMode::On { Outlook::Launch } else { Outlook::WouldLaunch };
        self.supply.label(outlook(group.name.clone()));
    }

    /// Why no group launches a node for the copy. A group that suits it says more than one that does not.
    fn explain(&mut self, demand: Demand<'p>) -> Outlook {
        let sized = self.sources.iter().zip(&self.growths).filter(|(source, _)| source.fleet.mode != ScalingMode::Off);
        let each = sized.filter_map(|(source, growth)| {
            let launch = |packing: &mut Packing<'p>| source.launch_for(packing, &mut growth.clone(), demand).err();
            match (self.supply.packing.rehearse(launch), source.fleet.hindrance.clone()) {
                (Some(outlook @ (Outlook::Unsuited(_) | Outlook::NoGroup)), _) => Some(outlook),
                (_, Some(hindrance)) => {
                    Some(Outlook::Hindered(Setback { group: source.fleet.group.name.clone(), hindrance }))
                }
                (outlook, None) => outlook,
            }
        });
        let relevance = |outlook: &Outlook| match outlook {
            Outlook::NoGroup => (0, None),
            Outlook::Unsuited(mismatch) => (1, Some(mismatch.shortage.need)),
            _ => (2, None),
        };
        each.max_by_key(relevance).unwrap_or(Outlook::NoGroup)
    }

    /// The room of copies that are stopping counts as free, or a deployment or a surge would cause a launch.
    fn keep_spare(&mut self, at: usize, workload: &Workload, is_surging: bool) {
        let fleet = &self.fleets[at];
        if !fleet.may_grow() || !fleet.keeps_spare() {
            return;
        }
        let open = fleet.seats.iter().filter(|seat| seat.standing == Standing::Open).filter_map(|seat| seat.node);
        let stopping =
            open.flat_map(|(node, _)| workload.all_on(&node.id)).map(|(_, one)| one).filter(|one| one.is_stopping());
        let stopping = Vec::from_iter(stopping.map(|one| one.usage.resources));
        while !fleet.has_spare(stopping.iter().fold(self.supply.packing.totals(at), Totals::without)) {
            // An extra copy gives its room back sooner than a node could come.
            if is_surging {
                self.growths[at].is_undecided = true;
                return;
            }
            match self.supply.reopenable.iter().position(|(fleet, _)| *fleet == at) {
                Some(chosen) => self.reopen(chosen),
                None if self.sources[at].launch(&mut self.supply.packing, &mut self.growths[at]) => {
                    self.label_new_nodes(at)
                }
                None => break,
            }
        }
    }

    /// Launches one node of a group whose shape is not known, if work is stuck or the group is to keep spare room.
    fn probe(&mut self, pass: &Pass<'_>) {
        let mut order = Vec::from_iter((0..self.fleets.len()).filter(|at| self.fleets[*at].mode != ScalingMode::Off));
        order.sort_by_key(|at| (self.fleets[*at].mode != ScalingMode::On, !self.has_arrivals(*at)));
        for at in order {
            let (fleet, is_coming) = (&self.fleets[at], self.has_arrivals(at));
            let needs_spare = fleet.shapes.is_empty() && !fleet.has_spare(self.supply.packing.totals(at));
            let is_stuck = self.waiting.iter().any(|work| work.outlook.is_stuck());
            let Some(unlearnt) = (is_stuck || needs_spare).then(|| fleet.unlearnt(pass)).flatten() else { continue };
            let name = fleet.group.name.clone();
            let outlook = match fleet.hindrance.clone() {
                Some(hindrance) => Outlook::Hindered(Setback { group: name, hindrance }),
                None if is_coming => Outlook::Learning(name),
                None if !self.sources[at].has_headroom(&self.growths[at]) => Outlook::AtMaximum(name),
                None => {
                    self.growths[at].units = self.growths[at].units.max(1);
                    self.growths[at].probe = Some(unlearnt);
                    if fleet.mode == ScalingMode::On { Outlook::Learning(name) } else { Outlook::WouldLaunch(name) }
                }
            };
            let is_news = |known: &Outlook| *known == Outlook::NoGroup || (known.is_stuck() && !outlook.is_stuck());
            self.waiting
                .iter_mut()
                .filter(|work| is_news(&work.outlook))
                .for_each(|work| work.outlook = outlook.clone());
        }
    }

    fn has_arrivals(&self, at: usize) -> bool {
        self.fleets[at].shortfall.is_some()
            || self.fleets[at].seats.iter().any(|seat| seat.standing == Standing::Coming)
    }

    fn note(&mut self, demand: Demand<'p>, outlook: Outlook) {
        // The work of a leaving node waits only if it fits nowhere.
        if demand.replaces.is_some() && outlook == Outlook::HasRoom {
            return;
        }
        let job = demand.copies.label();
        match self.waiting.last_mut().filter(|last| last.job == job && last.outlook == outlook) {
            Some(last) => last.copies += 1,
            None => self.waiting.push(WaitingWork { job, copies: 1, outlook }),
        }
    }
}

/// The copies that wait for room, and the services that have yet to move off leaving nodes. The largest come first.
fn demand<'p>(pass: &'p Pass<'p>, workload: &'p Workload) -> Vec<Lot<'p>> {
    let queued = workload.queued().flat_map(|copies| {
        copies.free_indexes().take(copies.spec.queued).map(move |index| Demand::queued(copies, index))
    });
    let leaving = pass.cluster.members().filter(|member| matches!(member.phase, Phase::Cordoned | Phase::Draining));
    let unmoved =
        leaving.flat_map(|member| &member.nodes).flat_map(|node| workload.on(node)).filter(|(copies, one)| {
            copies.job.kind == JobKind::Service
                && one.holds_room()
                && matches!(one.desired, Desired::Run | Desired::Move)
        });
    let mut lots = BTreeMap::<_, Lot<'p>>::new();
    for demand in queued.take(MAX_QUEUED).chain(unmoved.map(|(copies, one)| Demand::replacing(copies, one))) {
        lots.entry((demand.packing_order(), &demand.copies.job.id, demand.copies.name)).or_default().push(demand);
    }
    for lot in lots.values_mut() {
        lot.truncate(lacking_in_surge(pass, lot[0].copies).unwrap_or(usize::MAX));
    }
    lots.into_values().filter(|lot| !lot.is_empty()).collect()
}

/// If Muster has raised the group's count, how many copies it lacks on the nodes that stay, going by its own count. The
/// old copy's replacement is queued until that count is restored, and needs no node.
fn lacking_in_surge(pass: &Pass<'_>, copies: Copies<'_>) -> Option<usize> {
    let surge = pass.cluster.surge(&copies.job.id).filter(|surge| surge.group == copies.name)?;
    let is_leaving = |member: &Member| member.has_departed() || pass.cluster.groups.is_emptying(member);
    let staying = copies.counted().filter(|(one, _)| !pass.cluster.node_owners(&one.node).any(is_leaving));
    (copies.spec.count == surge.count + 1).then(|| surge.count.saturating_sub(staying.count()))
}

/// Packs what it can of the lots onto new nodes of one group, takes that out of them, and returns it with its bins.
fn fill<'p>(
    source: &Source<'_>,
    packing: &mut Packing<'p>,
    growth: &mut Growth,
    lots: &mut Vec<Lot<'p>>,
) -> Vec<(Demand<'p>, usize)> {
    let mut packed = Vec::new();
    for lot in &mut *lots {
        let places = lot.iter().map_while(|demand| {
            let place = packing.pack(*demand).or_else(|_| source.launch_for(packing, growth, *demand));
            Some((*demand, place.ok()?.bin))
        });
        let places = Vec::from_iter(places);
        lot.drain(..places.len());
        packed.extend(places);
    }
    lots.retain(|lot| !lot.is_empty());
    packed
}

/// How much of these nodes goes unused: the thousandths of their CPU, of their memory and of their devices, added up.
/// Of two equal wastes the smaller in megabytes wins. `None` if there is no node.
fn waste(bins: &[Bin]) -> Option<(u128, u128)> {
    let devices = |bin: &Bin| bin.node.devices.iter().map(|model| model.ids.len() as u64).sum();
    let amounts = |bin: &Bin| {
        let (has, used) = (bin.node.resources, bin.used.resources);
        [(has.cpu, used.cpu), (has.memory, used.memory), (devices(bin), bin.used.devices.len() as u64)]
    };
    let mut totals = [(0, 0); 3];
    for (kind, (has, used)) in bins.iter().flat_map(|bin| amounts(bin).into_iter().enumerate()) {
        totals[kind] = (totals[kind].0 + u128::from(has), totals[kind].1 + u128::from(has.saturating_sub(used)));
    }
    let shares = totals.iter().filter_map(|(has, unused)| (unused * 1000).checked_div(*has));
    (!bins.is_empty()).then(|| (shares.sum(), totals[1].0))
}
