//! Emptying a cordoned node: first its work, then the system tasks that the work may need.
//!
//! The orchestrator calls a drain complete once it has asked tasks to stop, so only the tasks are believed. The
//! deadline runs only while the drain is seen to be in force: no outage or crash can use up a task's time to stop.

use jiff::{SignedDuration, Timestamp};

use super::{
    leave,
    pass::{Hold, Pass, Step},
    spot,
};
use crate::{
    Cause, Drain, Effect, Evacuation, Member, Node, NodeStatus, Outcome, Phase, Sample, Scope, Target, Task, Wait,
};

/// A pause shorter than this is not worth a write before the drain is sent.
const BRIEF_PAUSE: SignedDuration = SignedDuration::from_secs(5);
/// A drain that is still there this long after its deadline has been overlooked, as an operator's forced one can be.
const OVERLOOKED: SignedDuration = SignedDuration::from_secs(15);

type Placed<'a> = (&'a Node, &'a Task);

pub fn begin(pass: &Pass<'_>, member: &mut Member) {
    let allowed = pass.group(member).map_or(SignedDuration::ZERO, |group| group.drain_deadline);
    member.enter(Phase::Draining, Cause::AllCordoned, pass.now);
    member.deadline = Some(pass.now + allowed);
    member.evacuation = Some(Evacuation { scope: Scope::Work, paused: Some(pass.now) });
}

/// The latest deadline that leaves each stage still to come its time to stop, before the hook must be answered or
/// EC2 takes the instance back.
pub fn latest_deadline(pass: &Pass<'_>, member: &Member) -> Option<Timestamp> {
    latest_for(pass, member, member.evacuation.map_or(Scope::Work, |evacuation| evacuation.scope))
}

fn latest_for(pass: &Pass<'_>, member: &Member, scope: Scope) -> Option<Timestamp> {
    let stages = match scope {
        Scope::Everything => 1,
        Scope::Work => 2,
    };
    let by_hook = member.limit().map(|limit| limit - pass.facts.settings.stop_grace * stages);
    by_hook.into_iter().chain(member.reclaim.map(|reclaim| spot::deadline(reclaim, scope))).min()
}

/// Whether system tasks cannot wait for the work any longer.
fn is_last_call(pass: &mut Pass<'_>, member: &Member) -> bool {
    latest_for(pass, member, Scope::Everything).is_some_and(|latest| pass.reached(latest))
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, uncordoned: &Sample) -> Step {
    let Some(mut evacuation) = member.evacuation else {
        begin(pass, member);
        return step(pass, member, uncordoned);
    };
    let nodes = leave::cordoned_nodes(pass, member).inspect_err(|hold| pause(pass, member, hold))?;
    let tasks = match tasks(pass, &nodes) {
        Err(hold @ Hold::On(_)) => return drain_blind(pass, member, evacuation, &nodes, uncordoned).and(Err(hold)),
        tasks => tasks?,
    };
    if nodes.is_empty() {
        leave::start_over(pass, member, Cause::NodeVanished);
        return Ok(());
    }
    if tasks.is_empty() {
        member.enter(Phase::Drained, Cause::Empty, pass.now);
        return Ok(());
    }

    let drain = Drain { scope: evacuation.scope, deadline: deadline(pass, member, SignedDuration::ZERO) };
    let mut untold: Vec<_> =
        tasks.iter().filter(|placed| !is_told(placed, drain, pass.now)).map(|(node, _)| *node).collect();
    untold.dedup_by_key(|node| &node.id);
    if !untold.is_empty() {
        return send(pass, member, evacuation, &untold, uncordoned);
    }

    let paused_for = evacuation.paused.take().map_or(SignedDuration::ZERO, |since| pass.now.duration_since(since));
    member.evacuation = Some(evacuation);
    let deadline = deadline(pass, member, paused_for);
    let expired = pass.reached(deadline + pass.facts.settings.stop_grace);
    let work_is_over = expired || is_last_call(pass, member) || tasks.iter().all(|(_, task)| task.system);
    if evacuation.scope == Scope::Work && work_is_over && tasks.iter().any(|(_, task)| task.system && !task.stopping) {
        member.evacuation = Some(Evacuation { scope: Scope::Everything, paused: Some(pass.now) });
        member.deadline = Some(deadline.max(pass.now));
        return step(pass, member, uncordoned);
    }
    if expired {
        leave::give_up(pass, member, waiting_for(&tasks));
        return Ok(());
    }
    Err(waiting_for(&tasks).into())
}

fn pause(pass: &Pass<'_>, member: &mut Member, hold: &Hold) {
    if let (Some(evacuation), Hold::On(_)) = (&mut member.evacuation, hold) {
        evacuation.paused.get_or_insert(pass.now);
    }
}

/// Tasks that cannot be read must still be told to stop, since the instance goes at its hook's limit in any case.
fn drain_blind(
    pass: &mut Pass<'_>,
    member: &mut Member,
    mut evacuation: Evacuation,
    nodes: &[&Node],
    uncordoned: &Sample,
) -> Step {
    if is_last_call(pass, member) {
        evacuation.scope = Scope::Everything;
    }
    evacuation.paused.get_or_insert(pass.now);
    member.evacuation = Some(evacuation);
    let wanted = Drain { scope: evacuation.scope, deadline: deadline(pass, member, SignedDuration::ZERO) };
    let was_sent = |node: &Node| {
        let attempt = pass.facts.observed.attempts.get(&Target::Drain(node.id.clone(), wanted.scope));
        attempt.is_some_and(|attempt| attempt.outcome == Outcome::Done)
    };
    let untold: Vec<_> =
        nodes.iter().copied().filter(|node| !is_in_force(node, wanted, pass.now) && !was_sent(node)).collect();
    if untold.is_empty() { Ok(()) } else { send(pass, member, evacuation, &untold, uncordoned) }
}

/// What runs on the nodes. Every node is asked for, even while an earlier one's answer is missing.
pub fn tasks<'a>(pass: &mut Pass<'a>, nodes: &[&'a Node]) -> Step<Vec<Placed<'a>>> {
    let reads: Vec<_> = nodes.iter().map(|node| (*node, pass.tasks(&node.id))).collect();
    let mut placed = Vec::new();
    for (node, tasks) in reads {
        placed.extend(tasks?.iter().map(|task| (node, task)));
    }
    Ok(placed)
}

pub fn waiting_for(tasks: &[Placed<'_>]) -> Wait {
    let names = tasks.iter().map(|(_, task)| &task.name).collect();
    match tasks.iter().all(|(node, _)| node.status == NodeStatus::Silent) {
        true => Wait::NodeSilent(names),
        false => Wait::TasksRunning(names),
    }
}

/// Whether the task will stop in time as things stand, or is not this stage's concern. Anyone's drain will do.
fn is_told((node, task): &Placed<'_>, wanted: Drain, now: Timestamp) -> bool {
    is_in_force(node, wanted, now) || task.stopping || (task.system && wanted.scope == Scope::Work)
}

fn is_in_force(node: &Node, wanted: Drain, now: Timestamp) -> bool {
    node.drain.is_some_and(|drain| {
        (now - OVERLOOKED..=wanted.deadline).contains(&drain.deadline) && drain.scope >= wanted.scope
    })
}

/// Moves the stored deadline `later`, as far as the hook allows, and returns it.
fn deadline(pass: &Pass<'_>, member: &mut Member, later: SignedDuration) -> Timestamp {
    let wanted = member.deadline.unwrap_or(pass.now) + later.max(SignedDuration::ZERO);
    let latest = latest_deadline(pass, member).map_or(Timestamp::MAX, |latest| latest.max(pass.now));
    *member.deadline.insert(wanted.min(latest))
}

fn send(
    pass: &mut Pass<'_>,
    member: &mut Member,
    mut evacuation: Evacuation,
    nodes: &[&Node],
    uncordoned: &Sample,
) -> Step {
    let paused_for = pass.now.duration_since(*evacuation.paused.get_or_insert(pass.now));
    if paused_for > BRIEF_PAUSE {
        evacuation.paused = Some(pass.now);
        deadline(pass, member, paused_for);
    }
    member.evacuation = Some(evacuation);
    // The stop grace counts from the deadline, and these tasks have yet to be told.
    if member.deadline.is_some_and(|deadline| deadline + BRIEF_PAUSE < pass.now) {
        member.deadline = Some(pass.now);
    }
    // System tasks do not move, so it matters only to the work who else is leaving.
    if evacuation.scope == Scope::Work {
        leave::await_peers(pass, member, uncordoned)?;
    }
    let drain = Drain { scope: evacuation.scope, deadline: deadline(pass, member, SignedDuration::ZERO) };
    let holds: Vec<_> = nodes.iter().map(|node| pass.perform(Effect::Drain(node.id.clone(), drain))).collect();
    Err(holds.into_iter().find(|hold| *hold != Hold::Reading).unwrap_or(Hold::Reading))
}
