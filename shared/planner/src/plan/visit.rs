//! Whether a member is staying, going or coming back. An instance may serve many times: it rests in a warm pool or
//! in standby, or is given a blank disk.
//!
//! Listings lag, and not all by the same. So a hook is believed at once, and a listing only once it is too late to be
//! showing the time before the last turn.

use crate::{
    Cause, Departure, DepartureReason, Effect, HookDestination, HookKind, LifecycleState, Member, Node, NodeStatus,
    Phase, Pool, Wait,
    checks::presence,
    identity::{nodes, roles},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, MAX_LAG},
};

/// Starts the member on its way out, or brings it back.
pub fn follow(pass: &mut Pass<'_>, member: &mut Member) {
    let state = pass.listed_as(member);
    match (member.departure, heading(pass, member)) {
        (None, None) => {}
        (None, Some(DepartureReason::Warmed)) if member.is_warming() && member.phase != Phase::InService => {}
        (None, Some(motive)) => depart(pass, member, motive),
        (Some(_), Some(motive)) if member.phase == Phase::Parked && is_roused(member, motive) => {
            depart(pass, member, motive);
        }
        // A launch that failed on its way into the warm pool is still to be abandoned.
        (Some(Departure { motive: DepartureReason::Abandoned, .. }), Some(DepartureReason::Warmed))
            if !state.is_some_and(LifecycleState::is_parked) => {}
        (Some(departure), Some(motive)) => member.departure = Some(Departure { motive, ..departure }),
        (Some(departure), None) if state == Some(LifecycleState::InService) => {
            let ends = member.hooks.iter().filter_map(|hook| hook.end).map(|end| end.at);
            if departure.motive == DepartureReason::Abandoned {
                member.come_back(Phase::InService, Cause::Reprieved, pass.now);
            } else if pass.listed_at() >= ends.fold(departure.since, Ord::max) + MAX_LAG {
                member.come_back(Phase::InService, Cause::Returned, pass.now);
            }
        }
        (Some(_), None) => {}
    }
}

/// A later release has left the member in a phase that this one does not know. It stays there until it leaves or launches.
pub fn take_over(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    match heading(pass, member) {
        Some(motive) => depart(pass, member, motive),
        None => relaunch(pass, member),
    }
    if member.phase == Phase::Unknown { Err(Blocked::Briefly) } else { Ok(()) }
}

/// Where the member is bound, if that is out of service.
fn heading(pass: &Pass<'_>, member: &Member) -> Option<DepartureReason> {
    let state = pass.listed_as(member).unwrap_or(LifecycleState::Other);
    let relaunch = member.launch_hook();
    let is_reclaimed =
        member.reclaim.is_some_and(|reclaim| relaunch.is_none_or(|hook| hook.since <= reclaim + MAX_LAG));
    if is_reclaimed || state.is_leaving() || presence::is_known_gone(pass, member) {
        return Some(DepartureReason::Terminated);
    }
    let outward = member.open_hooks().find(|hook| hook.kind == HookKind::Terminate || hook.is_warm_launch());
    match outward.map(|hook| if hook.course == HookDestination::Usual { state.course() } else { hook.course }) {
        Some(HookDestination::Usual) => Some(DepartureReason::Terminated),
        Some(HookDestination::WarmPool) => Some(DepartureReason::Warmed),
        Some(HookDestination::RootVolume) => Some(DepartureReason::Wiped),
        None if relaunch.is_some() || member.returned.is_some_and(|back| pass.listed_at() < back.at + MAX_LAG) => None,
        None => match state {
            LifecycleState::Standby => Some(DepartureReason::Standby),
            LifecycleState::Wiping | LifecycleState::WipingWait => Some(DepartureReason::Wiped),
            _ => state.is_warm().then_some(DepartureReason::Warmed),
        },
    }
}

fn is_roused(member: &Member, motive: DepartureReason) -> bool {
    member.is_held_by(HookKind::Terminate) || matches!(motive, DepartureReason::Terminated | DepartureReason::Wiped)
}

fn depart(pass: &Pass<'_>, member: &mut Member, motive: DepartureReason) {
    let (phase, cause) = match motive {
        _ if member.reclaim.is_some() => (Phase::Cordoned, Cause::Interrupted),
        _ if motive.is_temporary() => (Phase::Cordoned, Cause::Withdrawn),
        _ if member.is_held_by(HookKind::Terminate)
            || pass.listed_as(member).is_some_and(LifecycleState::is_leaving) =>
        {
            (Phase::Cordoned, Cause::Terminating)
        }
        _ => (Phase::Drained, Cause::NotRunning),
    };
    member.depart(motive, phase, cause, pass.now);
}

/// A launch hook has begun for a member that has been here before. It is bootstrapped and gated as a new one is.
pub fn relaunch(pass: &mut Pass<'_>, member: &mut Member) {
    let Some(course) = member.launch_hook().map(|hook| hook.course) else { return };
    if member.phase.is_finished() || heading(pass, member).is_some() {
        return;
    }
    let seen_leaving = member.departure_reason().filter(|motive| motive.is_temporary());
    let motive = if course == HookDestination::RootVolume {
        DepartureReason::Wiped
    } else {
        seen_leaving.unwrap_or(DepartureReason::Standby)
    };
    member.departure = Some(Departure { motive, since: pass.now });
    let is_adopted = pass.pool(&member.group, ANY_AGE) == Ok(None);
    member.come_back(if is_adopted { Phase::Joining } else { Phase::WaitingForAgent }, Cause::Returned, pass.now);
    (member.bootstrap, member.failure, member.signal) = (None, None, None);
}

/// A member that is expected back has been released.
pub fn withdraw(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    await_first_node(pass, member);
    if !pass.listed_as(member).is_some_and(LifecycleState::is_parked) {
        let hidden = pass.listing_fault(member).filter(|_| member.unlisted.is_some());
        return Err(hidden.cloned().map_or(Wait::ComingBack, Wait::Unreadable).into());
    }
    member.enter(Phase::Parked, Cause::Parked, pass.now);
    Ok(())
}

pub fn parked(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let warming_since = member.open_hooks().find(|hook| hook.is_warm_launch()).map(|hook| hook.since);
    if let Some(since) = warming_since {
        match pass.pool(&member.group, since).map(|pool| pool.and_then(Pool::preparation)) {
            Ok(Some(_)) if member.managed => {
                member.enter(Phase::WaitingForAgent, Cause::Launched, pass.now);
                member.departure = None;
            }
            Err(hold) if !pass.is_near_hook_timeout(member) => return Err(hold),
            _ => member.depart(DepartureReason::Warmed, Phase::Cordoned, Cause::Prepared, pass.now),
        }
        return Ok(());
    }
    await_first_node(pass, member);
    Ok(())
}

/// Starts a parked member on its way out again if it has a node that is open to work. Holds while that is not known.
pub fn check_parked(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let may_run =
        |state: LifecycleState| state != LifecycleState::WarmStopped && (state.is_warm() || state.is_parked());
    let Some(motive) = member.departure_reason().filter(|_| pass.listed_as(member).is_some_and(may_run)) else {
        return Ok(());
    };
    if roles::has_orchestrator(pass) {
        roles::await_node_check(pass, member)?;
    }
    let nodes = nodes::bind(pass, member, ANY_AGE)?;
    // A node that Muster has cordoned was opened on purpose, unless Nomad had collected it and it has registered again.
    let was_opened = |node: &Node| {
        member.cordoned.contains(&node.id) && member.reconnection(node) <= member.cordon.map(|last| last.at)
    };
    if nodes.iter().any(|node| !node.cordoned && !was_opened(node)) {
        member.depart(motive, Phase::Cordoned, Cause::NodeAppeared, pass.now);
    }
    Ok(())
}

/// An adopted instance starts its own agent, whose node takes work until it is cordoned. The schedule would be late.
fn await_first_node(pass: &mut Pass<'_>, member: &Member) {
    let is_starting =
        pass.listed_as(member).is_some_and(|state| state.is_warm() && state != LifecycleState::WarmStopped);
    if is_starting
        && member.managed
        && member.takes_work()
        && member.nodes.is_empty()
        && !matches!(pass.pool(&member.group, ANY_AGE), Ok(Some(_)))
        && !pass.has_reached(member.leaving_since() + pass.settings.join_timeout)
    {
        pass.keep_lease();
    }
}

/// The id of a former disk's node went with that disk, so it cannot register again.
pub fn remove_former_nodes(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.former_nodes.is_empty() || !member.managed {
        return Ok(());
    }
    if nodes::bind(pass, member, member.since)?.iter().all(|node| node.status != NodeStatus::Ready) {
        return Err(Wait::NodeNotReady.into());
    }
    let nodes = nodes::bind_by_id(pass, member, member.since)?;
    member.former_nodes.retain(|id| nodes.iter().any(|node| node.id == *id));
    let former =
        nodes.iter().filter(|node| node.status == NodeStatus::Silent && member.former_nodes.contains(&node.id));
    pass.perform_all(former.map(|node| Effect::RemoveNode(node.id.clone())))
}
