//! What a drain would do to each job, judged from one read. `muster preview` shows it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    NoRerun, NoSurge, NodeId, Shortage,
    placement::{Demand, Fit, Room},
    workload::{Allocation, Copies, Health, JobKind, Workload},
};

/// What a drain would do to a task group, from best to worst.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Forecast {
    /// It is a system job or a storage plugin, and stops after all else.
    StopsLast,
    /// Its copies move one after another, while the others serve.
    Moves,
    /// It gets an extra copy first.
    Surges,
    /// It is batch work, which may finish until the deadline and is then run again.
    Reruns,
    /// The same as [`Self::Moves`], if it fits. That cannot be told, for this reason.
    MayMove(&'static str),
    /// Its only copy stops before its replacement starts. If it asks for an extra copy, this says why it gets none.
    Gap(Option<NoSurge>),
    /// It is batch work, which the deadline ends for good.
    CutShort(NoRerun),
    /// It lacks healthy copies already, so no other is stopped until the deadline.
    Unhealthy,
    /// It fits nowhere else.
    NoRoom(Shortage),
}

impl Forecast {
    /// Orders forecasts from best to worst.
    pub fn gravity(&self) -> u8 {
        match self {
            Self::StopsLast | Self::Moves | Self::Surges | Self::Reruns => 0,
            Self::MayMove(_) => 1,
            Self::Gap(_) | Self::CutShort(_) => 2,
            Self::Unhealthy => 3,
            Self::NoRoom(_) => 4,
        }
    }
}

/// A task group that has copies on the leaving nodes.
#[derive(Debug, Clone)]
pub struct JobForecast<'a> {
    /// The group.
    pub copies: Copies<'a>,
    /// How many of its copies are on those nodes.
    pub affected: usize,
    /// What would become of the worst off.
    pub forecast: Forecast,
}

/// What would become of each task group if these nodes left together now. They must be in the workload's scope.
pub fn forecast<'a>(workload: &'a Workload, leaving: &BTreeSet<NodeId>) -> Vec<JobForecast<'a>> {
    let mut room = Room::new(workload, |node| leaving.contains(node));
    let mut all = Vec::from_iter(leaving.iter().flat_map(|node| workload.on(node)).filter(|(_, one)| one.is_unmoved()));
    all.sort_by_key(|(copies, _)| Reverse(copies.spec.requirements.resources.memory));
    let mut groups = BTreeMap::new();
    for (copies, allocation) in all {
        let forecast = match copies.job.kind {
            JobKind::System => Forecast::StopsLast,
            JobKind::Batch | JobKind::SystemBatch => {
                copies.may_rerun().map_or_else(Forecast::CutShort, |()| Forecast::Reruns)
            }
            JobKind::Service => of_service(&mut room, copies, allocation, leaving),
        };
        let first = || JobForecast { copies, affected: 0, forecast: forecast.clone() };
        let group = groups.entry((&copies.job.id, copies.name)).or_insert_with(first);
        group.affected += 1;
        if forecast.gravity() > group.forecast.gravity() {
            group.forecast = forecast;
        }
    }
    groups.into_values().collect()
}

fn of_service<'a>(
    room: &mut Room<'a>,
    copies: Copies<'a>,
    one: &'a Allocation,
    leaving: &BTreeSet<NodeId>,
) -> Forecast {
    let surge = copies.may_surge().map(|allowed| match room.fit(Demand::extra(copies)) {
        Fit::No(shortage) => allowed.and(Err(NoSurge::NoRoom(shortage))),
        Fit::Yes | Fit::Unknown(_) => allowed,
    });
    // The least healthy copy moves first, so only that one has to be spare.
    let worst = || copies.counted().filter(|(other, _)| leaving.contains(&other.node)).map(|(_, health)| health).min();
    match (room.reserve(Demand::replacing(copies, one)), surge) {
        (Fit::No(shortage), _) => Forecast::NoRoom(shortage),
        _ if copies.is_failing()
            && !copies.can_spare(worst().unwrap_or(Health::Healthy), |node| leaving.contains(node)) =>
        {
            Forecast::Unhealthy
        }
        (_, surge) if copies.spec.count == 1 && surge != Some(Ok(())) => Forecast::Gap(surge.and_then(Result::err)),
        (Fit::Unknown(why), _) => Forecast::MayMove(why),
        (Fit::Yes, Some(Ok(()))) => Forecast::Surges,
        (Fit::Yes, _) => Forecast::Moves,
    }
}
