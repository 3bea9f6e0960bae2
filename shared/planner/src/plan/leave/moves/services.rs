//! Which copies of services may stop now: those that have room elsewhere, in groups that can spare them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    clearance::Clearance,
    ending,
    surges::{self, Cover},
    unmoved::Unmoved,
};
use crate::{
    AllocationId, Effect, Fate, InstanceId, JobId, Member, NoRoom, NoRoomPolicy, NoSurge, NodeId, NodeStatus, Outcome,
    Phase, Scope, Shortage, Target, Wait, WorkOutcome,
    pass::{Blocked, Pass, Step},
    placement::{Demand, Fit, Room, Round},
    timing::ANY_AGE,
    workload::{Allocation, Copies, Desired, Health, JobKind, Workload},
};

/// The decisions of one plan.
pub struct Services<'a> {
    workload: &'a Workload,
    room: Room<'a>,
    /// The copies that are moving or chosen. A further choice must take the room of none of them.
    round: Round<'a>,
    /// The copies that are moving, or whose stop is sent again now. The room may have changed since they were chosen.
    repeats: Round<'a>,
    leaving: BTreeSet<NodeId>,
    /// The nodes that the orchestrator's drain has, or is about to get.
    drained: BTreeSet<NodeId>,
    /// The copies that an earlier plan has chosen. They may stop at any moment, however that call seemed to end.
    chosen: BTreeSet<AllocationId>,
    /// The groups of which a copy has moved already.
    proven: BTreeSet<String>,
    /// Whether the whole cluster is being scaled to zero or deleted, so that no room will ever come.
    is_ending: bool,
}

impl<'a> Services<'a> {
    /// Counts in the work that is moving already. That of the `ready` members is yet to be decided.
    pub fn new(pass: &Pass<'a>, workload: &'a Workload, ready: &[InstanceId], unheld: &BTreeSet<NodeId>) -> Self {
        let departed = || pass.cluster.members().filter(|member| is_giving_up_work(pass, member));
        let leaving: BTreeSet<_> = departed().flat_map(|member| member.nodes.iter().cloned()).collect();
        let node = |id: &NodeId| pass.nodes(ANY_AGE).ok()?.get(id);
        let is_open = |id: &NodeId| node(id).is_some_and(|node| node.status == NodeStatus::Ready && !node.cordoned);
        let mut room = Room::new(workload, |id| leaving.contains(id) || !is_open(id));
        let (mut round, mut chosen, mut proven) = (Round::new(), BTreeSet::new(), BTreeSet::new());

        let warned = departed().filter(|member| member.reclaim.is_some()).flat_map(|member| &member.nodes);
        let all = workload.nodes.iter().map(|(spec, _)| &spec.id);
        let drained: BTreeSet<_> = all
            .filter(|id| node(id).is_some_and(|node| node.drain.is_some()))
            .chain(leaving.iter().filter(|id| was_drained_since_read(pass, id)))
            .chain(warned)
            .chain(unheld)
            .cloned()
            .collect();

        for member in departed() {
            let is_drained = member.nodes.iter().any(|id| drained.contains(id));
            if is_drained || (member.moves.has_room && !ready.contains(&member.instance)) {
                for (copies, one) in services_on(pass, workload, member).filter(|(_, one)| one.is_unmoved()) {
                    room.reserve(Demand::replacing(copies, one));
                }
            }
            for outcome in member.outcome.iter().filter(|outcome| !outcome.closed || member.phase.is_leaving()) {
                chosen.extend(outcome.stopping().cloned());
                proven.extend(outcome.work.iter().filter(|one| one.fate == Fate::Moved).map(|one| one.job.clone()));
            }
        }
        let on_leaving_nodes = || leaving.iter().flat_map(|node| workload.on(node));
        for (copies, one) in on_leaving_nodes().filter(|(_, one)| one.desired == Desired::Move) {
            round.include(&mut room, Demand::replacing(copies, one));
        }
        surges::unplaced(pass, workload).for_each(|extra| round.include(&mut room, extra));
        let repeats = round.clone();
        for (copies, one) in on_leaving_nodes().filter(|(_, one)| one.is_unmoved() && chosen.contains(&one.id)) {
            round.include(&mut room, Demand::replacing(copies, one));
        }

        let is_ending = ending::is_ending(pass);
        Self { workload, room, round, repeats, leaving, drained, chosen, proven, is_ending }
    }

    /// Stops the copies that may stop, and says for each member what becomes of its drain.
    pub fn decide(mut self, pass: &mut Pass<'a>, mut ready: Vec<InstanceId>) -> Vec<(InstanceId, Clearance)> {
        let mut waits = BTreeMap::<_, Blocked>::new();
        for (copies, unmoved) in self.steerable(pass, &ready) {
            let blocked = self.advance(pass, copies, &unmoved).err().unwrap_or(Blocked::Briefly);
            for Unmoved { instance, .. } in unmoved {
                let known = waits.entry(instance).or_insert(Blocked::Briefly);
                if gravity(&blocked) > gravity(known) {
                    known.clone_from(&blocked);
                }
            }
        }
        std::mem::replace(&mut self.round, Round::new()).reserve(&mut self.room);

        ready.sort_by_key(|instance| pass.cluster.member(instance).is_some_and(|member| !member.moves.has_room));
        let mut answers = Vec::new();
        for instance in ready {
            pass.update(&instance, |pass, member| {
                let answer = match waits.remove(&instance) {
                    Some(failed @ Blocked::On(Wait::Refused(_))) => Clearance::Stalled(failed),
                    Some(blocked) => Clearance::Moving(blocked),
                    None => self.clear_for_drain(pass, member),
                };
                member.moves.has_room = matches!(answer, Clearance::Drain) && member.has_departed();
                answers.push((instance.clone(), answer));
            });
        }
        answers
    }

    /// The groups whose copies Muster can stop itself, largest first. Each has those copies, least healthy first.
    fn steerable(&self, pass: &Pass<'a>, ready: &[InstanceId]) -> Vec<(Copies<'a>, Vec<Unmoved<'a>>)> {
        let mut groups = BTreeMap::<(&JobId, &str), (Copies<'a>, Vec<_>)>::new();
        for member in ready.iter().filter_map(|instance| pass.cluster.member(instance)) {
            for (copies, allocation) in services_on(pass, self.workload, member) {
                let Some(health) = allocation.health().filter(|_| allocation.holds_room()) else { continue };
                let (instance, waits_for_room) = (member.instance.clone(), waits_for_room(pass, member));
                let (_, unmoved) = groups.entry((&copies.job.id, copies.name)).or_insert((copies, Vec::new()));
                let was_chosen = allocation.is_unmoved() && self.chosen.contains(&allocation.id);
                let is_optional = !member.has_departed();
                unmoved.push(Unmoved { instance, allocation, health, was_chosen, waits_for_room, is_optional });
            }
        }
        let was_declined = |one: &Unmoved<'_>| {
            let attempt = pass.last_attempt(&Effect::Stop(one.allocation.id.clone()));
            attempt.is_some_and(|attempt| attempt.outcome == Outcome::Declined)
        };
        let mut groups = Vec::from_iter(groups.into_values());
        groups.retain(|(copies, unmoved)| copies.job.may_stop && !unmoved.iter().any(was_declined));
        groups.iter_mut().for_each(|(_, unmoved)| unmoved.sort_by_key(|one| one.health));
        groups.sort_by_key(|(copies, _)| size(copies));
        groups
    }

    /// Stops the next copies of one group, if it can spare them and they have room.
    fn advance(&mut self, pass: &mut Pass<'a>, copies: Copies<'a>, unmoved: &[Unmoved<'a>]) -> Step {
        if self.is_ending {
            return unmoved.iter().map(|one| stop(pass, copies, one, None)).fold(Ok(()), Result::and);
        }
        let is_repeat = copies.all.iter().any(|one| one.is_unmoved() && self.chosen.contains(&one.id));
        let next = Vec::from_iter(unmoved.iter().filter(|one| !is_repeat || one.was_chosen));
        let is_spare = next.first().is_some_and(|one| self.can_spare(copies, one.health));
        let at_once = self.wave_size(copies, &next);
        let round = if is_repeat { &mut self.repeats } else { &mut self.round };

        let cover = match (surges::standing_cover(pass, copies).filter(|_| is_repeat), next.first()) {
            (None, Some(first)) => surges::cover(pass, &mut self.room, round, copies, first, is_spare)?,
            (standing, _) => standing.unwrap_or(Cover::Ordinary),
        };
        if !is_spare {
            let wait = if copies.is_failing() { Wait::CopyFailing } else { Wait::CopyStarting };
            return Err(wait(copies.label()).into());
        }
        let wave = if cover == Cover::Extra { 1 } else { at_once };
        let mut step = Ok(());
        for one in next.into_iter().take(wave) {
            let demand = Demand::replacing(copies, one.allocation);
            let is_uncovered = copies.spec.count < 2 || one.health < Health::Healthy;
            match self.room.fit(demand) {
                _ if one.is_optional && is_uncovered => return Err(Wait::CopyStarting(copies.label()).into()),
                Fit::Unknown(_) if one.is_optional && cover != Cover::Extra => return Err(Blocked::Briefly),
                // Where an extra copy runs, the work has moved already.
                Fit::No(shortage) if one.waits_for_room && cover != Cover::Extra => {
                    return Err(no_room(copies, shortage).into());
                }
                Fit::Yes | Fit::Unknown(_) if !round.admit(&mut self.room, demand) => break,
                _ => step = step.and(stop(pass, copies, one, cover.no_surge())),
            }
        }
        step
    }

    /// A copy that may be serving also waits for those that the orchestrator's drain can stop at any moment.
    fn can_spare(&self, copies: Copies<'_>, health: Health) -> bool {
        let is_racing = || copies.counted().any(|(one, _)| one.holds_room() && self.drained.contains(&one.node));
        copies.can_spare(health, |node| self.leaving.contains(node)) && (health < Health::Unjudged || !is_racing())
    }

    /// How many copies stop together. The first goes alone, to show that a replacement can become healthy. After that
    /// the job's `max_parallel` applies, but one healthy copy always stays.
    fn wave_size(&self, copies: Copies<'a>, next: &[&Unmoved<'a>]) -> usize {
        let is_routine = next.iter().all(|one| one.health == Health::Healthy) && self.proven.contains(&copies.label());
        if is_routine { copies.spec.max_parallel.min(copies.spec.count.saturating_sub(1)).max(1) } else { 1 }
    }

    /// No copy is left that Muster could stop. The others go to the orchestrator's drain if all of them fit.
    fn clear_for_drain(&mut self, pass: &Pass<'a>, member: &Member) -> Clearance {
        let mut rest = Vec::from_iter(services_on(pass, self.workload, member).filter(|(_, one)| one.is_unmoved()));
        if self.is_ending {
            let mut all = member.nodes.iter().flat_map(|node| self.workload.on(node));
            let is_batch = |kind| matches!(kind, JobKind::Batch | JobKind::SystemBatch);
            let has_batch = all.any(|(copies, one)| is_batch(copies.job.kind) && one.is_unmoved());
            return if rest.is_empty() || has_batch { Clearance::Drain } else { Clearance::StopAtOnce };
        }
        rest.sort_by_key(|(copies, _)| size(copies));
        for (copies, one) in rest {
            match self.room.reserve(Demand::replacing(copies, one)) {
                Fit::No(shortage) if waits_for_room(pass, member) => {
                    return Clearance::Moving(no_room(copies, shortage).into());
                }
                Fit::Yes | Fit::No(_) | Fit::Unknown(_) => {}
            }
        }
        Clearance::Drain
    }
}

/// Records the choice, and stops the copy. It is blocked only if that call has failed.
fn stop(pass: &mut Pass<'_>, copies: Copies<'_>, one: &Unmoved<'_>, no_surge: Option<NoSurge>) -> Step {
    let allocation = &one.allocation.id;
    let chosen = WorkOutcome { job: copies.label(), allocation: allocation.clone(), fate: Fate::Stopping, no_surge };
    pass.update(&one.instance, |_, member| member.outcome_mut().record(chosen.clone()));
    match pass.perform(Effect::Stop(allocation.clone())) {
        Blocked::Briefly => Ok(()),
        failed @ Blocked::On(_) => Err(failed),
    }
}

/// A drain at its deadline is over at once. It then shows in no read of the nodes, and an older workload still has its copies.
fn was_drained_since_read(pass: &Pass<'_>, node: &NodeId) -> bool {
    let attempt = |scope| pass.observed.attempts.get(&Target::Drain(node.clone(), scope));
    [Scope::Work, Scope::Everything]
        .into_iter()
        .filter_map(attempt)
        .any(|one| Some(one.ended) >= pass.observed.workload.asked())
}

fn is_giving_up_work(pass: &Pass<'_>, member: &Member) -> bool {
    (member.has_departed() && !member.phase.is_finished()) || pass.cluster.groups.is_emptying(member)
}

fn services_on<'a>(
    pass: &Pass<'_>,
    workload: &'a Workload,
    member: &Member,
) -> impl Iterator<Item = (Copies<'a>, &'a Allocation)> {
    let is_moving =
        matches!(member.phase, Phase::Cordoned | Phase::Draining) || pass.cluster.groups.is_emptying(member);
    let nodes = member.nodes.iter().filter(move |_| is_moving);
    nodes.flat_map(|node| workload.on(node)).filter(|(copies, _)| copies.job.kind == JobKind::Service)
}

fn waits_for_room(pass: &Pass<'_>, member: &Member) -> bool {
    !member.has_departed() || pass.group(member).is_none_or(|group| group.on_no_room == NoRoomPolicy::Wait)
}

fn no_room(copies: Copies<'_>, shortage: Shortage) -> Wait {
    Wait::NoRoom(NoRoom { job: copies.label(), shortage })
}

/// Sorts the largest first, which packs best.
fn size(copies: &Copies<'_>) -> Reverse<(u64, u64)> {
    let resources = copies.spec.requirements.resources;
    Reverse((resources.memory, resources.cpu))
}

/// Of a node's reasons to wait, its record shows the one that most needs an operator.
fn gravity(blocked: &Blocked) -> u8 {
    match blocked {
        Blocked::Briefly => 0,
        Blocked::On(Wait::Refused(_)) => 4,
        Blocked::On(Wait::NoRoom(_)) => 3,
        Blocked::On(Wait::CopyFailing(_) | Wait::SurgeFailed(_)) => 2,
        Blocked::On(_) => 1,
    }
}
