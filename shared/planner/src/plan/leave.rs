//! The way out: cordon, drain, release.

use jiff::SignedDuration;

use super::{
    clean_up::{self, Presence},
    drain, hooks,
    pass::{EVER, Hold, Pass, Step},
    ties,
};
use crate::{
    Cause, Departure, Effect, HookKind, Left, LifecycleState, Member, Mode, Motive, Node, Phase, Sample, Wait,
};

/// An instance younger than this may still be starting its agent.
const YOUNG: SignedDuration = SignedDuration::from_mins(10);
/// How long a drain waits for a listing of who else is leaving, while Auto Scaling cannot be read.
const LISTING_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Starts the member on its way out if it is known to be going, and says whether it is on its way.
pub fn begin(pass: &mut Pass<'_>, member: &mut Member) -> bool {
    let state = pass.state(member);
    let is_terminating = member.reclaim.is_some()
        || member.is_held_by(HookKind::Terminate)
        || state.is_some_and(LifecycleState::is_leaving);
    match member.departure {
        Some(departure) if is_terminating => {
            member.departure = Some(Departure { motive: Motive::Terminated, ..departure })
        }
        Some(Departure { motive: Motive::Abandoned, .. }) if state == Some(LifecycleState::InService) => {
            member.enter(Phase::InService, Cause::Reprieved, pass.now);
            (member.departure, member.evacuation, member.left) = (None, None, None);
        }
        Some(_) => {}
        None if member.reclaim.is_some() => {
            depart(pass, member, Motive::Terminated, Phase::Cordoned, Cause::Interrupted)
        }
        None if is_terminating => depart(pass, member, Motive::Terminated, Phase::Cordoned, Cause::Terminating),
        None if clean_up::last_known(pass, member) == Some(Presence::Gone) => {
            depart(pass, member, Motive::Terminated, Phase::Drained, Cause::NotRunning);
        }
        None => {}
    }
    member.phase.is_leaving()
}

pub fn depart(pass: &Pass<'_>, member: &mut Member, motive: Motive, phase: Phase, cause: Cause) {
    member.enter(phase, cause, pass.now);
    member.departure = Some(Departure { motive, since: pass.now });
}

/// Opens the nodes that Muster closed, of a member that stays.
pub fn restore(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.cordoned.is_empty() || !member.managed {
        return Ok(());
    }
    let nodes = ties::known_nodes(pass, member, member.since)?;
    member.cordoned.retain(|id| nodes.iter().any(|node| node.id == *id && node.cordoned));
    let holds: Vec<_> = member.cordoned.iter().map(|id| pass.perform(Effect::Restore(id.clone()))).collect();
    holds.into_iter().next().map_or(Ok(()), Err)
}

/// Cordons every leaving member, and returns those that may still take work.
pub fn cordon_all(pass: &mut Pass<'_>, members: &mut [Member]) -> Sample {
    let mut uncordoned = Vec::new();
    for member in members.iter_mut().filter(|member| member.phase.is_leaving() && member.managed) {
        if pass.group(member).is_none() || is_dead(pass, member) {
            continue;
        }
        let open = ties::nodes(pass, member, EVER).map(|nodes| nodes.into_iter().filter(|node| !node.cordoned));
        let open: Step<Vec<_>> = open.map(Iterator::collect);
        let is_closed = match &open {
            Ok(open) => open.is_empty(),
            // EC2 may never list it, and until it does no node is known to be its own.
            Err(Hold::On(Wait::NotDescribed)) => true,
            Err(Hold::On(Wait::Unreadable(_))) => member.phase == Phase::Released,
            Err(_) => false,
        };
        if is_closed {
            continue;
        }
        uncordoned.push(member.instance.clone());
        for node in open.unwrap_or_default() {
            // After a hook's limit there is no time for another round: the cordon is all that can be done.
            if member.phase != Phase::Cordoned && !pass.out_of_time(member) {
                start_over(pass, member, Cause::NodeAppeared);
            }
            member.cordoned.insert(node.id.clone());
            pass.perform(Effect::Cordon(node.id.clone()));
        }
    }
    uncordoned.into_iter().collect()
}

pub fn start_over(pass: &Pass<'_>, member: &mut Member, cause: Cause) {
    member.enter(Phase::Cordoned, cause, pass.now);
    (member.evacuation, member.left) = (None, None);
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, uncordoned: &Sample) -> Step {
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
        Phase::Cordoned => {
            let step = gather(pass, member, uncordoned);
            within_limit(pass, member, step)
        }
        Phase::Draining => {
            let step = drain::step(pass, member, uncordoned);
            within_limit(pass, member, step)
        }
        Phase::Drained => {
            if !dead && member.open_hooks().next().is_some() {
                let step = if member.left.is_none() { confirm_empty(pass, member) } else { await_tie(pass, member) };
                within_limit(pass, member, step)?;
            }
            if member.phase == Phase::Drained { release(pass, member) } else { Ok(()) }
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
        Phase::Drained if dead || member.left.is_some() => release(pass, member),
        _ if dead => {
            member.enter(Phase::Drained, Cause::NotRunning, pass.now);
            Ok(())
        }
        _ => within_limit(pass, member, Err(Wait::BadSettings(group.problems.join("; ")).into())),
    }
}

/// Whether EC2 says that nothing runs on the instance. While it cannot say, something may.
fn is_dead(pass: &mut Pass<'_>, member: &Member) -> bool {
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

/// The member's nodes, once all are seen to be closed to new work.
pub fn cordoned_nodes<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    let nodes = ties::nodes(pass, member, EVER)?;
    match nodes.iter().find(|node| !node.cordoned) {
        Some(open) => Err(pass.trouble(&Effect::Cordon(open.id.clone()))),
        None => Ok(nodes),
    }
}

/// Holds a drain back until no leaving node can be handed its work, or until waiting would cost it its own time.
pub fn await_peers(pass: &mut Pass<'_>, member: &Member, uncordoned: &Sample) -> Step {
    if uncordoned.count == 0
        || member.reclaim.is_some()
        || drain::latest_deadline(pass, member).is_some_and(|latest| pass.reached(latest))
    {
        return Ok(());
    }
    Err(Wait::NotCordoned(uncordoned.clone()).into())
}

fn gather(pass: &mut Pass<'_>, member: &mut Member, uncordoned: &Sample) -> Step {
    // Events come one by one, but a listing made since this one shows all that were chosen to leave with it.
    let listing = pass.groups(member.since);
    if cordoned_nodes(pass, member)?.is_empty() {
        return await_node(pass, member);
    }
    member.deadline = drain::latest_deadline(pass, member);
    if member.reclaim.is_none() && pass.listed_at() < member.since && !pass.reached(member.since + LISTING_PATIENCE) {
        listing?;
    }
    await_peers(pass, member, uncordoned)?;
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
    // A failed launch has had its time to join.
    if !member.takes_work() || (member.failure.is_some() && member.is_held_by(HookKind::Launch)) {
        return Ok(false);
    }
    match ties::host(pass, member) {
        Ok(host) => Ok(member.since < host.launched + YOUNG),
        Err(Hold::On(_)) => Ok(true),
        Err(Hold::Reading) => Err(Hold::Reading),
    }
}

/// An answer may come long after the drain, from another holder, so it rests on a look of its own.
fn confirm_empty(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let nodes = cordoned_nodes(pass, member)?;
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

fn release(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    hooks::answer(pass, member)?;
    let hook_may_come = pass.state(member).is_some_and(|state| !state.is_past(HookKind::Terminate));
    let abandoned = member.departure.is_some_and(|departure| departure.motive == Motive::Abandoned);
    let hook_came = member.hooks.iter().any(|hook| hook.kind == HookKind::Terminate);
    if hook_may_come && !hook_came && !abandoned && clean_up::last_known(pass, member) != Some(Presence::Gone) {
        return Err(Wait::HookNotFired.into());
    }
    member.enter(Phase::Released, Cause::HooksEnded, pass.now);
    Ok(())
}

fn released(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // An abandoned launch passes through the terminate hooks too.
    if member.open_hooks().next().is_some() {
        start_over(pass, member, Cause::Terminating);
        return Ok(());
    }
    clean_up::step(pass, member)
}
