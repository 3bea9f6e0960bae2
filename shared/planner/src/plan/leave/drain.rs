//! Emptying a cordoned node: first its work, then the system tasks that the work may need while it stops.
//!
//! The orchestrator calls a drain complete once it has asked tasks to stop, so only the list of tasks is believed.

use jiff::Timestamp;

use super::moves::{Clearance, Clearances, batch, ending};
use crate::{
    Cause, Drain, Effect, Member, Node, Scope, Wait,
    actions::{balancers, cordon},
    checks::{
        barrier::Barrier,
        deadlines,
        tasks::{self, NodeTask},
    },
    pass::{Blocked, DrainClock, Leave, Next, Pass, Step},
    timing::{DRAIN_DEADLINE_TOLERANCE, EVICTION_RETRY_INTERVAL},
};

pub fn step(
    pass: &mut Pass<'_>,
    member: &mut Member,
    clock: &mut DrainClock,
    barrier: &Barrier,
    clearances: &mut Clearances,
) -> Step<Next> {
    clock.discount_absence(pass, member);
    let own = cordon::await_applied(pass, member).inspect_err(|blocked| {
        if *blocked != Blocked::Briefly {
            clock.stop(pass.now);
            member.moves.failed_reads = None;
        }
    })?;
    clock.lengthen(member, &own);
    let traffic_stopped = balancers::exclude(pass, member, &own);
    let running = match tasks::on(pass, &own) {
        Err(Blocked::Briefly) => return Err(Blocked::Briefly),
        running => running,
    };
    if let Ok(running) = &running {
        batch::rerun_at_deadline(pass, member, *clock, running, barrier);
        record_overdue(pass, member, *clock, running);
    }
    if running.as_ref().map_or(true, |running| running.iter().any(|(_, task)| task.is_unmoved_work())) {
        let is_futile = running.as_ref().is_ok_and(|running| ending::is_drain_futile(pass, member, running));
        let clearance = if is_futile { Some(Clearance::StopAtOnce) } else { clearances.of(pass, member, *clock, &own) };
        let Some(clearance) = clearance else { return Ok(Next::Stay) };
        await_moves(pass, member, clock, &own, clearance)?;
    }
    member.moves.tended = None;
    let running = match running {
        Ok(running) => running,
        Err(unreadable) => return send_blind(pass, member, clock, &own, barrier).and(Err(unreadable)),
    };
    if own.is_empty() {
        return Ok(Next::leave(Leave::CORDONED, Cause::NodeVanished));
    }
    if running.is_empty() {
        return finish(pass, member, clock, &own, traffic_stopped);
    }

    clock.shorten(pass, member);
    let mut undrained: Vec<_> =
        running.iter().filter(|one| needs_drain(pass, member, clock, one)).map(|(node, _)| *node).collect();
    undrained.dedup_by_key(|node| &node.id);
    if !undrained.is_empty() {
        return Err(send(pass, member, clock, &undrained, barrier));
    }

    clock.start(pass, member);
    let deadline = clock.shorten(pass, member).deadline;
    let is_overdue = pass.has_reached(deadline + pass.settings.stop_grace);
    let has_no_work = running.iter().all(|(_, task)| task.system) && tasks::may_be_hidden(pass, member, &own).is_none();
    // System tasks carry the load balancers' traffic.
    let work_is_over = is_overdue || must_stop_system_tasks(pass, member) || (has_no_work && traffic_stopped.is_ok());
    if clock.scope == Scope::Work && work_is_over && running.iter().any(|(_, task)| task.system && !task.stopping) {
        *clock =
            DrainClock { scope: Scope::Everything, force_at: deadline.max(pass.now), stopped_since: Some(pass.now) };
        return step(pass, member, clock, barrier, clearances);
    }
    if is_overdue {
        return Ok(Next::GiveUp(tasks::wait_reason(&running)));
    }
    retry_evictions(pass, &running, deadline)?;
    Err(tasks::wait_reason(&running).into())
}

/// Blocks until the work that is left is the orchestrator's to move.
fn await_moves(
    pass: &mut Pass<'_>,
    member: &mut Member,
    clock: &mut DrainClock,
    own: &[&Node],
    clearance: Clearance,
) -> Step {
    match clearance {
        Clearance::Drain => Ok(()),
        // The clock keeps its deadline, so that the tasks have as long as ever to end.
        Clearance::StopAtOnce => {
            let drain = Drain { scope: Scope::Work, deadline: pass.now };
            pass.perform_all(own.iter().map(|node| Effect::Drain(node.id.clone(), drain)))
        }
        Clearance::Moving(blocked) => {
            pass.keep_lease();
            clock.tend(pass, member);
            Err(blocked)
        }
        Clearance::Stalled(blocked) => {
            pass.keep_lease();
            if blocked != Blocked::Briefly {
                clock.stop(pass.now);
            }
            Err(blocked)
        }
    }
}

/// Names the work that the deadline finds unmoved, so that a forced drain does not pass for a clean one.
fn record_overdue(pass: &Pass<'_>, member: &mut Member, clock: DrainClock, running: &[NodeTask<'_>]) {
    let unmoved = || running.iter().filter(|(_, task)| task.is_unmoved_work()).map(|(_, task)| &task.name);
    if unmoved().next().is_some() && pass.has_reached(clock.projected_deadline(pass, member)) {
        member.outcome_mut().overdue.get_or_insert_with(|| unmoved().collect());
    }
}

/// No task is listed. Ends the drain if that can be believed, and otherwise at its deadline.
fn finish(
    pass: &Pass<'_>,
    member: &mut Member,
    clock: &mut DrainClock,
    own: &[&Node],
    traffic_stopped: Step,
) -> Step<Next> {
    let Some(doubt) = tasks::may_be_hidden(pass, member, own) else {
        member.seen_empty = true;
        if !pass.is_near_hook_timeout(member) {
            traffic_stopped?;
        }
        member.left = None;
        let cause = if member.outcome_mut().overdue.is_some() { Cause::Forced } else { Cause::Empty };
        return Ok(Next::leave(Leave::Drained, cause));
    };
    // With no task listed, there is nothing for a drain to be in force on. The clock runs all the same.
    clock.start(pass, member);
    // A node that has just reconnected learns only now that its tasks are to stop, so it gets a further stop grace.
    let stop_graces = if doubt == Wait::NodeReconnected { 2 } else { 1 };
    let give_up_at = clock.shorten(pass, member).deadline + pass.settings.stop_grace * stop_graces;
    if pass.has_reached(give_up_at) { Ok(Next::GiveUp(doubt)) } else { Err(doubt.into()) }
}

/// Whether a drain has to be sent for this task to stop in time.
fn needs_drain(pass: &Pass<'_>, member: &Member, clock: &DrainClock, (node, task): &NodeTask<'_>) -> bool {
    let is_in_scope = !task.system || clock.scope == Scope::Everything;
    // Kubernetes has no deadline of its own, so only a drain that is sent after the deadline forces the task.
    let must_be_forced = task.needs_prompting && clock.force_at <= pass.now;
    is_in_scope && !task.stopping && (must_be_forced || !clock.is_in_force(member, node, pass.now))
}

/// Whether the hook or a Spot warning leaves the system tasks no more time to wait for the work.
fn must_stop_system_tasks(pass: &Pass<'_>, member: &Member) -> bool {
    deadlines::latest(pass, member, Scope::Everything).is_some_and(|latest| pass.has_reached(latest))
}

/// Sends the drain again where the orchestrator does not retry by itself. The clock keeps running meanwhile.
fn retry_evictions(pass: &mut Pass<'_>, running: &[NodeTask<'_>], deadline: Timestamp) -> Step {
    let refused = running.iter().filter(|(_, task)| task.needs_prompting && !task.stopping);
    let mut drains: Vec<_> =
        refused.filter_map(|(node, _)| Some(Effect::Drain(node.id.clone(), node.drain?))).collect();
    drains.dedup();
    let mut step = Ok(());
    for drain in drains {
        pass.wake_at(deadline);
        if let failed @ Blocked::On(_) = pass.perform_every(drain, EVICTION_RETRY_INTERVAL) {
            step = Err(failed);
        }
    }
    step
}

/// Tasks that cannot be read must still be told to stop, since the instance goes at its hook's timeout in any case.
fn send_blind(pass: &mut Pass<'_>, member: &Member, clock: &mut DrainClock, own: &[&Node], barrier: &Barrier) -> Step {
    clock.stop(pass.now);
    if must_stop_system_tasks(pass, member) {
        clock.scope = Scope::Everything;
    }
    let drain = clock.shorten(pass, member);
    let is_drained = |node: &Node| {
        clock.is_in_force(member, node, pass.now) || pass.has_succeeded(&Effect::Drain(node.id.clone(), drain))
    };
    let undrained: Vec<_> = own.iter().copied().filter(|node| !is_drained(node)).collect();
    if undrained.is_empty() { Ok(()) } else { Err(send(pass, member, clock, &undrained, barrier)) }
}

fn send(pass: &mut Pass<'_>, member: &Member, clock: &mut DrainClock, nodes: &[&Node], barrier: &Barrier) -> Blocked {
    // The drain that goes out includes the time that has been lost so far.
    if clock.stop(pass.now) > DRAIN_DEADLINE_TOLERANCE {
        clock.start(pass, member);
        clock.stop(pass.now);
    }
    // The stop grace counts from the deadline, and these tasks have yet to be told to stop.
    if clock.force_at + DRAIN_DEADLINE_TOLERANCE < pass.now {
        clock.force_at = pass.now;
    }
    let drain = clock.shorten(pass, member);
    // System tasks do not move, so only the work has to wait for other nodes' cordons.
    let may_send = if drain.scope == Scope::Work { barrier.await_cordons(pass, member) } else { Ok(()) };
    let sent = may_send.and_then(|()| pass.perform_all(nodes.iter().map(|node| Effect::Drain(node.id.clone(), drain))));
    sent.err().unwrap_or(Blocked::Briefly)
}
