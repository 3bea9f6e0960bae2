//! What it would take to empty each node that might be removed.

use std::collections::HashMap;

use super::{
    fleet::Fleet,
    seat::{Seat, Standing},
};
use crate::{
    JobId, RemovalStage, ScalingMode, Stay,
    checks::conditions,
    pass::Pass,
    placement::Demand,
    timing::SPARED_FOR,
    workload::{Copies, Desired, Health, JobKind, Workload},
};

/// A seat, by the index of its fleet and its own index there.
pub struct Candidate<'p> {
    pub fleet: usize,
    pub seat: usize,
    /// Its work, or why it stays whether or not that fits elsewhere.
    pub load: Result<Load<'p>, Stay>,
}

#[derive(Default)]
pub struct Load<'p> {
    /// What must fit elsewhere for the node to be unneeded, largest first. That includes work that will not be moved.
    pub demands: Vec<Demand<'p>>,
    /// How many copies would move.
    pub moves: usize,
    /// Work that must end by itself.
    pub pinned: Option<Stay>,
    /// Work that cannot move just now.
    pub unsettled: Option<Stay>,
}

/// Every seat of the groups that Muster sizes, in the order in which it would rather remove them.
pub fn candidates<'p>(pass: &'p Pass<'p>, workload: &'p Workload, fleets: &[Fleet<'p>]) -> Vec<Candidate<'p>> {
    let (mut weigher, mut all) = (Weigher { pass, workload, services: HashMap::new() }, Vec::new());
    for (at, fleet) in fleets.iter().enumerate().filter(|(_, fleet)| fleet.mode != ScalingMode::Off) {
        let many_down = conditions::are_many_down(pass, fleet.group).then_some(Stay::ManyDown);
        let of_group = fleet.hindrance.clone().map(Stay::Hindered).or(many_down);
        let record = pass.cluster.groups.record(&fleet.group.name);
        for (own, seat) in fleet.seats.iter().enumerate() {
            let stage = pass.cluster.groups.removal(&fleet.group.name, seat.instance).map(|removal| removal.stage);
            let is_emptying = stage == Some(RemovalStage::Emptying);
            let load = reason_to_stay(pass, fleet, seat).or(of_group.clone());
            let load = load.map_or_else(|| weigher.weigh(seat, is_emptying), Err);
            // A node that was chosen before goes ahead of a cheaper one, or the choice might never last long enough.
            let is_new = record.is_none_or(|record| !record.unneeded.contains_key(seat.instance));
            let memory = seat.node.map(|(_, used)| used.resources.memory);
            let cost =
                load.as_ref().ok().map(|load| (load.pinned.is_some(), load.moves > 0, is_new, load.moves, memory));
            let order = (cost.is_none(), fleet.mode != ScalingMode::On, !is_emptying, cost, seat.arrived);
            all.push((order, Candidate { fleet: at, seat: own, load }));
        }
    }
    all.sort_by_key(|(order, _)| *order);
    all.into_iter().map(|(_, candidate)| candidate).collect()
}

fn reason_to_stay(pass: &Pass<'_>, fleet: &Fleet<'_>, seat: &Seat<'_>) -> Option<Stay> {
    let member = match (&seat.standing, seat.member) {
        (Standing::Open | Standing::Removing, Some(member)) => member,
        (Standing::Closed(why), _) => return Some(why.clone()),
        (Standing::NeverJoined, _) => return Some(Stay::NoNode),
        (_, Some(member)) if !member.cordoned.is_empty() => return Some(Stay::Cordoned),
        _ => return Some(Stay::NotInService),
    };
    let spared = pass.cluster.groups.record(&fleet.group.name).and_then(|record| record.spared.get(seat.instance));
    let has_failed_surge = seat.standing == Standing::Removing && !member.moves.failed_surges.is_empty();
    (member.may_be_server().then_some(Stay::Server))
        .or(seat.location.is_protected.then_some(Stay::Protected))
        .or(member.advice.map(|_| Stay::Requested))
        .or(spared.filter(|spared| pass.now < spared.at + SPARED_FOR).map(|spared| spared.why.clone()))
        .or(has_failed_surge.then_some(Stay::MoveFailed))
}

/// How a service stands, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Whole,
    /// It is deploying, or a copy is starting.
    Unsettled,
    /// A copy has no node.
    Short,
    Failing,
}

struct Weigher<'p> {
    pass: &'p Pass<'p>,
    workload: &'p Workload,
    /// A service may have a copy on every node, so each is judged only once.
    services: HashMap<(&'p JobId, &'p str), Condition>,
}

impl<'p> Weigher<'p> {
    fn weigh(&mut self, seat: &Seat<'p>, is_emptying: bool) -> Result<Load<'p>, Stay> {
        let (node, _) = seat.node.ok_or(Stay::NoNode)?;
        let mut load = Load::default();
        let work = self.workload.on(&node.id).filter(|(_, one)| matches!(one.desired, Desired::Run | Desired::Move));
        for (copies, one) in work.filter(|(_, one)| one.holds_room()) {
            if copies.protects(one, self.pass.now) {
                load.pinned = Some(Stay::DoNotDisrupt(copies.label()));
            }
            match copies.job.kind {
                JobKind::System => {}
                JobKind::Batch | JobKind::SystemBatch => {
                    load.pinned.get_or_insert_with(|| Stay::Batch(copies.label()));
                    load.demands.extend((copies.job.kind == JobKind::Batch).then(|| Demand::replacing(copies, one)));
                }
                JobKind::Service => self.add_service(&mut load, Demand::replacing(copies, one), is_emptying)?,
            }
        }
        load.demands.sort_by_key(Demand::packing_order);
        Ok(load)
    }

    fn add_service(&mut self, load: &mut Load<'p>, demand: Demand<'p>, is_emptying: bool) -> Result<(), Stay> {
        let copies = demand.copies;
        let surge = self.pass.cluster.surge(&copies.job.id).filter(|surge| surge.group == copies.name);
        let condition = *self.services.entry((&copies.job.id, copies.name)).or_insert_with(|| condition(copies));
        match condition {
            _ if !copies.job.may_stop => return Err(Stay::NoRight),
            Condition::Failing => return Err(Stay::Failing(copies.label())),
            // An extra copy has no node for a moment.
            Condition::Short if surge.is_none() && !is_emptying => return Err(Stay::Failing(copies.label())),
            Condition::Whole if surge.is_none() => {}
            _ => _ = load.unsettled.get_or_insert_with(|| Stay::Unsettled(copies.label())),
        }
        load.moves += 1;
        match surge {
            // The extra copy has the room that this one would need.
            Some(_) if is_emptying => {}
            _ if surge.map_or(copies.spec.count, |surge| surge.count) > 1 => load.demands.push(demand),
            None if copies.may_surge() == Some(Ok(())) => load.demands.push(Demand::extra(copies)),
            Some(_) => load.demands.push(demand),
            None => {
                load.pinned.get_or_insert_with(|| Stay::SingleCopy(copies.label()));
                load.demands.push(demand);
            }
        }
        Ok(())
    }
}

fn condition(copies: Copies<'_>) -> Condition {
    if copies.counted().any(|(one, health)| health == Health::Failing || (one.is_retry && health < Health::Healthy)) {
        Condition::Failing
    } else if copies.is_failing() {
        Condition::Short
    } else if copies.is_deploying() || !copies.can_spare(Health::Healthy, |_| false) {
        Condition::Unsettled
    } else {
        Condition::Whole
    }
}
