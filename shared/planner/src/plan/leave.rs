//! The way out: cordon, drain, release.

use jiff::SignedDuration;

use super::{
    clean_up::{self, Presence},
    cordon::{self, Barrier},
    drain, founding, hooks, maintenance,
    pass::{EVER, Hold, Pass, Step},
    quorum, ties, turn, visit,
};
use crate::{Cause, Effect, Hook, HookKind, Left, LifecycleState, Member, Mode, Motive, Phase, Wait};

/// An instance younger than this may still be starting its agent.
const YOUNG: SignedDuration = SignedDuration::from_mins(10);
/// An instance that outlives its Spot warning by this much is not going to be taken back.
const SPARED: SignedDuration = SignedDuration::from_mins(10);

pub fn start_over(pass: &Pass<'_>, member: &mut Member, cause: Cause) {
    member.enter(Phase::Cordoned, cause, pass.now);
    (member.evacuation, member.left) = (None, None);
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, barrier: &Barrier) -> Step {
    let dead = is_dead(pass, member);
    // No hook may keep the holder here, and the schedule would come too late.
    if matches!(member.phase, Phase::Cordoned | Phase::Draining)
        && member.reclaim.is_some_and(|reclaim| !pass.reached(reclaim))
    {
        pass.stay();
    }
    match member.phase {
        Phase::Cordoned | Phase::Draining if dead => {
            member.enter(Phase::Drained, Cause::NotRunning, pass.now);
            Ok(())
        }
        Phase::Cordoned | Phase::Draining if pass.group(member).is_none() => Err(Wait::Unlisted.into()),
        Phase::Cordoned if founding::is_stillborn(pass, member) => {
            member.enter(Phase::Drained, Cause::NoNode, pass.now);
            Ok(())
        }
        Phase::Cordoned => {
            let step = gather(pass, member, barrier);
            within_limit(pass, member, step)
        }
        Phase::Draining => {
            maintenance::look_ahead(pass, member);
            let step = drain::step(pass, member, barrier);
            within_limit(pass, member, step)
        }
        Phase::Drained if dead || founding::is_stillborn(pass, member) => release(pass, member),
        Phase::Drained => {
            if member.open_hooks().next().is_some() {
                let step = if member.left.is_none() { confirm_empty(pass, member) } else { await_tie(pass, member) };
                within_limit(pass, member, step)?;
            }
            if member.phase == Phase::Drained { see_off(pass, member) } else { Ok(()) }
        }
        _ => released(pass, member),
    }
}

/// In a halted group no node is touched, and a hook is answered only when its instance is dead or its time is up.
pub fn step_halted(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(group) = pass.group(member).filter(|group| group.mode == Mode::Halted) else { return Err(Hold::Reading) };
    let dead = is_dead(pass, member);
    match member.phase {
        Phase::Released => released(pass, member),
        Phase::Drained if dead || (member.left.is_some() && member.peers.is_empty()) => release(pass, member),
        _ if dead => {
            member.enter(Phase::Drained, Cause::NotRunning, pass.now);
            Ok(())
        }
        // No limit overrides the quorum, which cannot be guarded without the roles.
        _ if !member.peers.is_empty() => Err(Wait::BadSettings(group.problems.join("; ")).into()),
        _ => within_limit(pass, member, Err(Wait::BadSettings(group.problems.join("; ")).into())),
    }
}

/// Whether EC2 says that nothing runs on the instance. While it cannot say, something may.
pub fn is_dead(pass: &mut Pass<'_>, member: &Member) -> bool {
    matches!(clean_up::presence(pass, member), Ok(Presence::Stopped | Presence::Gone))
}

/// A hook that times out ends the instance just the same, so it is answered first, and the record says what was left.
fn within_limit(pass: &mut Pass<'_>, member: &mut Member, step: Step) -> Step {
    match step {
        Err(Hold::On(wait)) if pass.out_of_time(member) => {
            give_up(pass, member, wait);
            Ok(())
        }
        step => step,
    }
}

pub fn give_up(pass: &Pass<'_>, member: &mut Member, wait: Wait) {
    member.enter(Phase::Drained, Cause::Overdue, pass.now);
    member.left = Some(match wait {
        Wait::TasksRunning(tasks) | Wait::NodeSilent(tasks) => Left::Tasks(tasks),
        wait => Left::Unknown(wait),
    });
}

fn gather(pass: &mut Pass<'_>, member: &mut Member, barrier: &Barrier) -> Step {
    let listed = turn::await_listing(pass, member, barrier);
    let nodes = cordon::closed_nodes(pass, member)?;
    if nodes.iter().all(|node| node.drain.is_none()) {
        turn::await_replacement(pass, member)?;
    }
    if nodes.is_empty() {
        return await_node(pass, member);
    }
    member.deadline = drain::latest_deadline(pass, member);
    listed?;
    turn::await_peers(pass, member, barrier)?;
    turn::take_slot(pass, member, &nodes)?;
    drain::begin(pass, member);
    Ok(())
}

/// The member has no node. Makes sure that it will not have one in a moment, and has none under another guise.
fn await_node(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if let (Some(namesake), Some(group)) = (ties::namesakes(pass, member)?.first(), pass.group(member)) {
        let wait = Wait::Namesake(namesake.name.clone());
        let deadline = *member.deadline.insert(member.leaving_since() + group.drain_deadline);
        if !pass.reached(deadline + pass.facts.settings.stop_grace) {
            return Err(wait.into());
        }
        give_up(pass, member, wait);
        return Ok(());
    }
    let grace = if may_register(pass, member)? { pass.facts.settings.registration_grace } else { SignedDuration::ZERO };
    let deadline = *member.deadline.insert(member.since + grace);
    if !pass.reached(deadline) {
        return Err(Wait::NodeMayRegister.into());
    }
    ties::known_nodes(pass, member, deadline)?;
    member.enter(Phase::Drained, Cause::NoNode, pass.now);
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
    match ties::host(pass, member) {
        Ok(_) => Ok(member.arrived().is_none_or(|arrived| member.since < arrived + YOUNG)),
        Err(Hold::On(_)) => Ok(true),
        Err(Hold::Reading) => Err(Hold::Reading),
    }
}

/// An answer may come long after the drain, from another holder, so it rests on a look of its own.
fn confirm_empty(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let nodes = cordon::closed_nodes(pass, member)?;
    let tasks = drain::tasks(pass, &nodes)?;
    if tasks.is_empty() {
        return Ok(());
    }
    if pass.out_of_time(member) {
        return Err(drain::waiting_for(&tasks).into());
    }
    start_over(pass, member, Cause::NodeAppeared);
    Ok(())
}

/// A node that was given up as silent may be back, and about to be shown to be the member's.
fn await_tie(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    match ties::nodes(pass, member, EVER) {
        Err(hold @ (Hold::Reading | Hold::On(Wait::Namesake(_)))) if !pass.out_of_time(member) => Err(hold),
        _ => Ok(()),
    }
}

/// The last steps before an instance that still runs is released.
fn see_off(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let state = pass.state(member);
    let is_held = member.open_hooks().next().is_some();
    if is_held || is_retained(pass, member) {
        quorum::clear(pass, member)?;
    }
    let is_going = state.is_some_and(|state| state != LifecycleState::TerminatingProceed)
        && !member.is_warming()
        && !visit::is_returning(pass, member);
    // A server is needed until it has leave to go.
    if is_going && (is_held || !member.is_server()) && !pass.out_of_time(member) {
        maintenance::enter(pass, member).inspect_err(|_| pass.stay())?;
    }
    if state == Some(LifecycleState::InService) && !is_held && member.reclaim.is_some_and(|at| pass.now >= at + SPARED)
    {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    release(pass, member)
}

/// A server's hook lapses while the quorum needs it, and its group then keeps it for Muster to terminate.
fn is_retained(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_server() && member.managed && pass.state(member) == Some(LifecycleState::Retained)
}

fn release(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    hooks::answer(pass, member)?;
    if is_retained(pass, member) {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    let hook_may_come = pass.state(member).is_some_and(|state| !state.is_past(HookKind::Terminate));
    let came =
        |hook: &Hook| hook.kind == HookKind::Terminate && hook.end.is_some_and(|end| end.at >= member.leaving_since());
    let is_awaited = member.motive() == Some(Motive::Terminated) && hook_may_come && !member.hooks.iter().any(came);
    if is_awaited && clean_up::last_known(pass, member) != Some(Presence::Gone) {
        return Err(Wait::HookNotFired.into());
    }
    member.enter(Phase::Released, Cause::HooksEnded, pass.now);
    Ok(())
}

fn released(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // An abandoned launch passes through the terminate hooks too.
    if member.open_hooks().next().is_some() || is_retained(pass, member) {
        start_over(pass, member, Cause::Terminating);
        return Ok(());
    }
    if member.motive().is_some_and(Motive::is_temporary) {
        visit::withdraw(pass, member)
    } else {
        clean_up::step(pass, member)
    }
}
