//! The way out: cordon, drain, release.

use jiff::SignedDuration;

use super::{barrier::Barrier, clean_up, drain, removal, turn, visit};
use crate::{
    Cause, DepartureReason, Effect, Hook, HookKind, LifecycleState, Member, Mode, Phase, RemainingTasks, Wait,
    actions::{answer, cordon, late_calls, maintenance},
    checks::{deadlines, founding, presence, tasks},
    identity::{binding, host, nodes, roles, shared_node},
    pass::{Blocked, Pass, Step},
    shortened,
    timing::{AGENT_STARTUP_WINDOW, ANY_AGE, REPLAN_DELAY, SERVERS_MAX_AGE, SPOT_RECLAIM_TIMEOUT},
};

/// What was left stays on record until the node is seen to be empty, since an answer may be on its way to the hook.
pub fn start_over(pass: &Pass<'_>, member: &mut Member, cause: Cause) {
    member.enter(Phase::Cordoned, cause, pass.now);
    member.evacuation = None;
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, barrier: &Barrier) -> Step {
    let dead = presence::is_dead(pass, member);
    // No hook may keep the holder here, and the schedule would come too late.
    if matches!(member.phase, Phase::Cordoned | Phase::Draining)
        && member.reclaim.is_some_and(|reclaim| !pass.has_reached(reclaim))
    {
        pass.keep_lease();
    }
    // An agent or a peer can be tied only while it lives. One that is not would be neither counted nor removed.
    if !dead && member.has_open_hook() {
        drop(binding::complete(pass, member));
    }
    match member.phase {
        Phase::Cordoned | Phase::Draining if dead => {
            member.enter(Phase::Drained, Cause::NotRunning, pass.now);
            Ok(())
        }
        Phase::Cordoned | Phase::Draining if pass.group(member).is_none() => Err(Wait::Unlisted.into()),
        Phase::Cordoned if founding::cluster_never_formed(pass, member) => {
            member.enter(Phase::Drained, Cause::NoNode, pass.now);
            Ok(())
        }
        Phase::Cordoned => {
            let step = gather(pass, member, barrier);
            within_limit(pass, member, step)
        }
        Phase::Draining => {
            maintenance::prefetch(pass, member);
            let step = drain::step(pass, member, barrier);
            within_limit(pass, member, step)
        }
        Phase::Drained if dead || founding::cluster_never_formed(pass, member) => release(pass, member),
        Phase::Drained => {
            if member.has_open_hook() {
                let step = if member.left.is_none() { confirm_empty(pass, member) } else { await_tie(pass, member) };
                within_limit(pass, member, step)?;
            }
            if member.phase == Phase::Drained { see_off(pass, member) } else { Ok(()) }
        }
        Phase::Released => released(pass, member),
        _ => Ok(()),
    }
}

/// In a halted group no node is touched, and a hook is answered only when its instance is dead or its time is up.
pub fn step_halted(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(group) = pass.group(member).filter(|group| group.mode == Mode::Halted) else {
        return Err(Blocked::Briefly);
    };
    let dead = presence::is_dead(pass, member);
    roles::detect_server(pass, member);
    let halted = || Err(Wait::BadSettings(group.problems.join("; ")).into());
    match member.phase {
        _ if !member.phase.is_leaving() => Ok(()),
        // Its node, agent and peers are removed once the tag is mended.
        Phase::Released if !member.has_open_hook() && !member.is_expected_back() => halted(),
        Phase::Released => released(pass, member),
        Phase::Drained if dead || (member.left.is_some() && member.peers.is_empty()) => release(pass, member),
        _ if dead => {
            member.enter(Phase::Drained, Cause::NotRunning, pass.now);
            Ok(())
        }
        // No limit overrides the quorum, which cannot be guarded without the roles.
        _ if !member.peers.is_empty() => halted(),
        _ => within_limit(pass, member, halted()),
    }
}

/// A hook that times out ends the instance just the same, so it is answered first, and the record says what was left.
fn within_limit(pass: &mut Pass<'_>, member: &mut Member, step: Step) -> Step {
    match step {
        Err(Blocked::On(wait)) if pass.is_near_hook_timeout(member) => {
            give_up(pass, member, wait);
            Ok(())
        }
        step => step,
    }
}

pub fn give_up(pass: &Pass<'_>, member: &mut Member, wait: Wait) {
    member.enter(Phase::Drained, Cause::Overdue, pass.now);
    member.left = Some(match wait {
        Wait::TasksRunning(tasks) | Wait::NodeSilent(tasks) => RemainingTasks::Tasks(tasks),
        wait => RemainingTasks::Unknown(wait),
    });
}

fn gather(pass: &mut Pass<'_>, member: &mut Member, barrier: &Barrier) -> Step {
    let listed = turn::await_listing(pass, member, barrier);
    roles::await_node_check(pass, member)?;
    let nodes = cordon::await_applied(pass, member)?;
    if nodes.iter().all(|node| node.drain.is_none()) {
        turn::await_replacement(pass, member)?;
    }
    if nodes.is_empty() {
        return await_node(pass, member);
    }
    member.deadline = drain::latest_deadline(pass, member);
    listed?;
    if !deadlines::is_short_of_time(pass, member) {
        late_calls::await_uncordons(pass, member)?;
    }
    turn::await_peers(pass, member, barrier)?;
    turn::take_slot(pass, member, &nodes)?;
    drain::begin(pass, member);
    Ok(())
}

/// The member has no node. Makes sure that it will not have one in a moment, and has none under another guise.
fn await_node(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // What it runs are second copies of the other instance's tasks, and only a drain of that node would stop them.
    if let Some((owner, _)) = shared_node::first_owner(pass, member) {
        give_up(pass, member, Wait::SharedNode(owner));
        return Ok(());
    }
    let matches = if member.takes_work() { nodes::match_host(pass, member)? } else { Vec::new() };
    let namesake = matches.first().map(|node| Wait::Namesake(shortened(&node.name)));
    // A purged node whose agent is heard from registers again at once. One that stays away is down, and may run tasks.
    let has_lost_node = !member.seen_empty && member.nodes.difference(&member.former_nodes).next().is_some();
    if let (Some(wait), Some(group)) = (namesake.or(has_lost_node.then_some(Wait::NodeDown)), pass.group(member)) {
        let allowed = (member.leaving_since() + group.drain_deadline).max(member.extended.unwrap_or(ANY_AGE));
        let deadline = *member.deadline.insert(allowed);
        let end = deadline + pass.settings.stop_grace;
        if !pass.has_reached(end) {
            return Err(wait.into());
        }
        pass.nodes(end)?;
        give_up(pass, member, wait);
        return Ok(());
    }
    let grace = if may_register(pass, member)? { pass.settings.registration_grace } else { SignedDuration::ZERO };
    let deadline = *member.deadline.insert(member.since + grace);
    if !pass.has_reached(deadline) {
        return Err(Wait::NodeMayRegister.into());
    }
    nodes::bind_by_id(pass, member, deadline)?;
    member.enter(Phase::Drained, Cause::NoNode, pass.now);
    member.left = None;
    Ok(())
}

fn may_register(pass: &mut Pass<'_>, member: &mut Member) -> Step<bool> {
    // A purged node whose agent lives registers again.
    if !member.nodes.is_empty() {
        return Ok(true);
    }
    // A failed launch has had its time to join, and one into the warm pool is watched after its release.
    if !member.takes_work() || member.is_warming() || (member.failure.is_some() && member.is_held_by(HookKind::Launch))
    {
        return Ok(false);
    }
    match host::record(pass, member) {
        Ok(_) => Ok(member.arrived().is_none_or(|arrived| member.since < arrived + AGENT_STARTUP_WINDOW)),
        Err(Blocked::On(_)) => Ok(true),
        Err(Blocked::Briefly) => Err(Blocked::Briefly),
    }
}

/// An answer may come long after the drain, from another holder, so it rests on a look of its own.
fn confirm_empty(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let nodes = cordon::await_applied(pass, member)?;
    let tasks = tasks::on(pass, &nodes)?;
    let wait = match nodes::bind_by_host(pass, member)? {
        Some(node) => Wait::Namesake(shortened(&node.name)),
        None if !tasks.is_empty() => tasks::wait_reason(&tasks),
        None => match tasks::may_be_hidden(pass, member, &nodes) {
            Some(doubt) => doubt,
            None => return Ok(()),
        },
    };
    if pass.is_near_hook_timeout(member) {
        return Err(wait.into());
    }
    // The next plan cordons a node that has just been tied.
    pass.wake_at(pass.now + REPLAN_DELAY);
    start_over(pass, member, Cause::NodeAppeared);
    Ok(())
}

/// A node that was given up as silent may be back, and about to be shown to be the member's.
fn await_tie(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    match nodes::bind(pass, member, ANY_AGE) {
        Err(hold @ (Blocked::Briefly | Blocked::On(Wait::Namesake(_)))) if !pass.is_near_hook_timeout(member) => {
            Err(hold)
        }
        _ => Ok(()),
    }
}

/// The last steps before an instance that still runs is released.
fn see_off(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let state = pass.listed_as(member);
    let is_held = member.has_open_hook();
    if is_held || state == Some(LifecycleState::Retained) {
        let check = roles::await_server_check(pass, member, member.leaving_since().max(pass.now - SERVERS_MAX_AGE));
        if !pass.is_near_hook_timeout(member) {
            check?;
        }
        removal::clear(pass, member)?;
    }
    let is_going = state.is_some_and(|state| state != LifecycleState::TerminatingProceed)
        && !member.is_warming()
        && !presence::is_returning(pass, member);
    // A server is needed until it has leave to go.
    if is_going && (is_held || !member.is_server()) && !pass.is_near_hook_timeout(member) {
        maintenance::enable(pass, member).inspect_err(|_| pass.keep_lease())?;
    }
    if state == Some(LifecycleState::InService)
        && !is_held
        && member.reclaim.is_some_and(|at| pass.now >= at + SPOT_RECLAIM_TIMEOUT)
    {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    release(pass, member)
}

/// A server's hook lapses while the quorum needs it, and its group then keeps it for Muster to terminate.
fn is_retained(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_server() && member.managed && pass.listed_as(member) == Some(LifecycleState::Retained)
}

fn release(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    answer::open_hooks(pass, member)?;
    if is_retained(pass, member) {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    let hook_may_come = pass.listed_as(member).is_some_and(|state| !state.is_past(HookKind::Terminate));
    let came =
        |hook: &Hook| hook.kind == HookKind::Terminate && hook.end.is_some_and(|end| end.at >= member.leaving_since());
    let is_awaited = member.departure_reason() == Some(DepartureReason::Terminated)
        && hook_may_come
        && !member.hooks.iter().any(came);
    if is_awaited && !presence::is_known_gone(pass, member) {
        return Err(Wait::HookNotFired.into());
    }
    member.enter(Phase::Released, Cause::HooksEnded, pass.now);
    Ok(())
}

fn released(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // An abandoned launch passes through the terminate hooks too.
    if member.has_open_hook() || is_retained(pass, member) {
        start_over(pass, member, Cause::Terminating);
        return Ok(());
    }
    if member.is_expected_back() { visit::withdraw(pass, member) } else { clean_up::step(pass, member) }
}
