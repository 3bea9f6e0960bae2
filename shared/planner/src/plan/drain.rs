//! Emptying a cordoned node: first its work, then the system tasks that the work may need.
//!
//! The orchestrator calls a drain complete once it has asked tasks to stop, so only the tasks are believed. The
//! deadline runs only while the drain is seen to be in force: no outage or crash can use up a task's time to stop.

use jiff::{SignedDuration, Timestamp};

use super::{barrier::Barrier, leave, turn};
use crate::{
    Cause, Drain, DrainProgress, Effect, Member, Node, Phase, Scope, Wait,
    actions::{balancers, cordon},
    checks::{
        deadlines,
        tasks::{self, NodeTask},
    },
    pass::{Blocked, Pass, Step},
    timing::{
        DRAIN_DEADLINE_TOLERANCE, EVICTION_RETRY_INTERVAL, MAX_HOOK_TIMEOUT, NO_DRAIN_DEADLINE, STALLED_DRAIN_TIMEOUT,
    },
};

pub fn begin(pass: &Pass<'_>, member: &mut Member) {
    member.enter(Phase::Draining, Cause::AllCordoned, pass.now);
    member.deadline = Some(pass.now + deadlines::drain_duration(pass, member));
    member.evacuation = Some(DrainProgress { scope: Scope::Work, paused: Some(pass.now) });
}

/// The latest deadline that leaves each stage still to come its time to stop, before the hook must be answered or
/// EC2 takes the instance back.
pub fn latest_deadline(pass: &Pass<'_>, member: &Member) -> Option<Timestamp> {
    deadlines::latest(pass, member, member.drain_scope())
}

/// Whether system tasks cannot wait for the work any longer.
fn is_last_call(pass: &mut Pass<'_>, member: &Member) -> bool {
    deadlines::latest(pass, member, Scope::Everything).is_some_and(|latest| pass.has_reached(latest))
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, barrier: &Barrier) -> Step {
    let nodes = cordon::await_applied(pass, member).inspect_err(|hold| {
        if *hold != Blocked::Briefly {
            pause(pass, member);
        }
    })?;
    respect_foreign_drains(member, &nodes);
    member.deadline = member.deadline.max(extension(member));
    let excluded = balancers::exclude(pass, member, &nodes);
    let tasks = match tasks::on(pass, &nodes) {
        Err(hold @ Blocked::On(_)) => return drain_blind(pass, member, &nodes, barrier).and(Err(hold)),
        tasks => tasks?,
    };
    if nodes.is_empty() {
        leave::start_over(pass, member, Cause::NodeVanished);
        return Ok(());
    }
    if tasks.is_empty() {
        return finish(pass, member, &nodes, excluded);
    }

    let drain = wanted(pass, member);
    let mut untold: Vec<_> =
        tasks.iter().filter(|placed| !is_told(member, placed, drain, pass.now)).map(|(node, _)| *node).collect();
    untold.dedup_by_key(|node| &node.id);
    if !untold.is_empty() {
        return send(pass, member, &untold, barrier);
    }

    resume(pass, member);
    let deadline = wanted(pass, member).deadline;
    let expired = pass.has_reached(deadline + pass.settings.stop_grace);
    let has_no_work = tasks.iter().all(|(_, task)| task.system) && tasks::may_be_hidden(pass, member, &nodes).is_none();
    // System tasks carry the load balancers' traffic.
    let work_is_over = expired || is_last_call(pass, member) || (has_no_work && excluded.is_ok());
    if drain.scope == Scope::Work && work_is_over && tasks.iter().any(|(_, task)| task.system && !task.stopping) {
        member.evacuation = Some(DrainProgress { scope: Scope::Everything, paused: Some(pass.now) });
        member.deadline = Some(deadline.max(pass.now));
        return step(pass, member, barrier);
    }
    if expired {
        leave::give_up(pass, member, tasks::wait_reason(&tasks));
        return Ok(());
    }
    prompt(pass, &tasks, deadline)?;
    Err(tasks::wait_reason(&tasks).into())
}

/// No task is listed. Ends the drain if that can be believed, and otherwise at its deadline.
fn finish(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node], excluded: Step) -> Step {
    let Some(doubt) = tasks::may_be_hidden(pass, member, nodes) else {
        member.seen_empty = true;
        if !pass.is_near_hook_timeout(member) {
            excluded?;
        }
        member.enter(Phase::Drained, Cause::Empty, pass.now);
        member.left = None;
        return Ok(());
    };
    resume(pass, member);
    let deadline = wanted(pass, member).deadline;
    // A node that is back only now learns that its tasks are to stop, so it gets a further stop grace.
    let graces = if doubt == Wait::NodeReconnected { 2 } else { 1 };
    if !pass.has_reached(deadline + pass.settings.stop_grace * graces) {
        return Err(doubt.into());
    }
    leave::give_up(pass, member, doubt);
    Ok(())
}

/// Keeps a drain going that does not go on by itself. Its clock runs meanwhile, as any other's does.
fn prompt(pass: &mut Pass<'_>, tasks: &[NodeTask<'_>], deadline: Timestamp) -> Step {
    let waiting = tasks.iter().filter(|(_, task)| task.needs_prompting && !task.stopping);
    let mut drains: Vec<_> =
        waiting.filter_map(|(node, _)| Some(Effect::Drain(node.id.clone(), node.drain?))).collect();
    drains.dedup();
    let mut step = Ok(());
    for drain in drains {
        pass.wake_at(deadline);
        if let refused @ Blocked::On(_) = pass.perform_every(drain, EVICTION_RETRY_INTERVAL) {
            step = Err(refused);
        }
    }
    step
}

/// Someone else's drain keeps its own deadline. Only the hook's limit, a Spot warning and an operator change it.
fn respect_foreign_drains(member: &mut Member, nodes: &[&Node]) {
    let theirs = nodes.iter().filter(|node| node.foreign_drain.is_some()).filter_map(|node| node.drain);
    let latest = theirs.map(|drain| drain.deadline.min(member.leaving_since() + NO_DRAIN_DEADLINE)).max();
    member.deadline = member.deadline.max(latest);
}

/// The time that an operator has given the work.
fn extension(member: &Member) -> Option<Timestamp> {
    member.extended.filter(|_| member.drain_scope() == Scope::Work && member.reclaim.is_none())
}

/// Stops the deadline's clock, and says for how long it has stood.
fn pause(pass: &Pass<'_>, member: &mut Member) -> SignedDuration {
    let evacuation = member.evacuation.get_or_insert(DrainProgress { scope: Scope::Work, paused: None });
    pass.now.duration_since(*evacuation.paused.get_or_insert(pass.now))
}

/// Starts it again, with the time that it stood given back. A deadline that an operator has set beyond a whole drain
/// is a time of day, and stays.
fn resume(pass: &Pass<'_>, member: &mut Member) {
    if let Some(since) = member.evacuation.as_mut().and_then(|evacuation| evacuation.paused.take()) {
        let (stood, whole_drain) = (pass.now.duration_since(since), pass.now + deadlines::drain_duration(pass, member));
        member.deadline = member.deadline.map(|deadline| deadline.max((deadline + stood).min(whole_drain)));
    }
}

/// Tasks that cannot be read must still be told to stop, since the instance goes at its hook's limit in any case.
fn drain_blind(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node], barrier: &Barrier) -> Step {
    pause(pass, member);
    if is_last_call(pass, member) {
        member.evacuation =
            member.evacuation.map(|evacuation| DrainProgress { scope: Scope::Everything, ..evacuation });
    }
    let drain = wanted(pass, member);
    let was_sent = |node: &Node| pass.has_succeeded(&Effect::Drain(node.id.clone(), drain));
    let untold: Vec<_> =
        nodes.iter().copied().filter(|node| !is_in_force(member, node, drain, pass.now) && !was_sent(node)).collect();
    if untold.is_empty() { Ok(()) } else { send(pass, member, &untold, barrier) }
}

/// Whether the task will stop in time as things stand, or is not this stage's concern. Anyone's drain will do.
fn is_told(member: &Member, (node, task): &NodeTask<'_>, wanted: Drain, now: Timestamp) -> bool {
    let is_unforced = task.needs_prompting && wanted.deadline <= now;
    (is_in_force(member, node, wanted, now) && !is_unforced)
        || task.stopping
        || (task.system && wanted.scope == Scope::Work)
}

fn is_in_force(member: &Member, node: &Node, wanted: Drain, now: Timestamp) -> bool {
    node.drain.is_some_and(|drain| {
        // Before there is a hook, nothing calls for an endless drain to be given an end.
        let ends_in_time = drain.deadline <= wanted.deadline || wanted.deadline > now + MAX_HOOK_TIMEOUT;
        let is_too_short = extension(member)
            .is_some_and(|until| drain.deadline < until.min(wanted.deadline) - DRAIN_DEADLINE_TOLERANCE);
        ends_in_time && !is_too_short && drain.deadline >= now - STALLED_DRAIN_TIMEOUT && drain.scope >= wanted.scope
    })
}

/// The drain that this stage calls for. The stored deadline is brought forward to what the hook allows.
fn wanted(pass: &Pass<'_>, member: &mut Member) -> Drain {
    let latest = latest_deadline(pass, member).map_or(Timestamp::MAX, |latest| latest.max(pass.now));
    let deadline = member.deadline.unwrap_or(pass.now).min(latest);
    Drain { scope: member.drain_scope(), deadline: *member.deadline.insert(deadline) }
}

fn send(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node], barrier: &Barrier) -> Step {
    if pause(pass, member) > DRAIN_DEADLINE_TOLERANCE {
        resume(pass, member);
        pause(pass, member);
    }
    // The stop grace counts from the deadline, and these tasks have yet to be told.
    member.deadline = member.deadline.filter(|deadline| *deadline + DRAIN_DEADLINE_TOLERANCE >= pass.now);
    let drain = wanted(pass, member);
    // System tasks do not move, so it matters only to the work who else is leaving.
    if drain.scope == Scope::Work {
        turn::await_peers(pass, member, barrier)?;
    }
    pass.perform_all(nodes.iter().map(|node| Effect::Drain(node.id.clone(), drain)))
}
