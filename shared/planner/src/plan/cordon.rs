//! Stage: cordons every node that is leaving or parked, so that no drain moves work onto one.

use std::collections::BTreeSet;

use crate::{
    Cause, DepartureReason, HookKind, InstanceId, LifecycleState, Member, Node, Phase, RemainingTasks, Wait,
    actions::{cordon, late_calls},
    checks::{barrier::Barrier, presence},
    identity::{nodes, roles},
    pass::{Blocked, Leave, Next, Pass, Step},
    timing::ANY_AGE,
};

pub fn run(pass: &mut Pass<'_>) -> Barrier {
    let mut uncordoned = pass.select(wants);
    uncordoned.retain(|instance| !cordon_member(pass, instance));
    Barrier { uncordoned, undecided: BTreeSet::new() }
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    member.managed && (member.phase.is_leaving() || is_parked_and_running(pass, member))
}

/// Cordons the member. Returns false while other drains have to wait for it, because it could still be given work.
fn cordon_member(pass: &mut Pass<'_>, instance: &InstanceId) -> bool {
    let mut is_safe = true;
    if pass.cluster.member(instance).is_some_and(|member| member.phase == Phase::Parked) {
        pass.step_once(instance, |pass, member, _| {
            let next = depart_if_uncordoned(pass, member);
            // EC2 may never list the instance, and until it does, no node is known to be its own.
            is_safe = matches!(next, Ok(_) | Err(Blocked::On(Wait::NotDescribed)));
            Ok(next.unwrap_or(Next::Stay))
        });
    }
    pass.step_once(instance, |pass, member, _| {
        let (is_cordoned, next) = cordon_leaving(pass, member);
        is_safe &= is_cordoned;
        Ok(next)
    });
    is_safe
}

/// A running instance's node may register at any time, or register again after the servers have collected it.
fn is_parked_and_running(pass: &Pass<'_>, member: &Member) -> bool {
    let is_running =
        |state: LifecycleState| state != LifecycleState::WarmStopped && (state.is_warm() || state.is_parked());
    member.phase == Phase::Parked && pass.listed_as(member).is_some_and(is_running)
}

/// Sends a parked member through its departure again if it has a node that takes work.
fn depart_if_uncordoned(pass: &Pass<'_>, member: &mut Member) -> Step<Next> {
    let Some(reason) = member.departure_reason() else {
        return Ok(Next::Stay);
    };
    if roles::has_orchestrator(pass) {
        roles::await_node_check(pass, member)?;
    }
    let own = nodes::bind(pass, member, ANY_AGE)?;
    // If Muster had cordoned the node, someone has uncordoned it on purpose, unless it has registered afresh since.
    let is_deliberate = |node: &Node| {
        member.cordoned.contains(&node.id) && member.reconnection(node) <= member.cordon.map(|last| last.at)
    };
    let takes_work = own.iter().any(|node| !node.cordoned && !is_deliberate(node));
    Ok(if takes_work { Next::Depart(reason, Leave::CORDONED, Cause::NodeAppeared) } else { Next::Stay })
}

/// Cordons a leaving member's nodes. Returns whether other drains may go ahead, and where the member goes next.
fn cordon_leaving(pass: &mut Pass<'_>, member: &mut Member) -> (bool, Next) {
    if !may_take_work(pass, member) {
        return (true, Next::Stay);
    }
    if member.is_held_by(HookKind::Terminate) {
        roles::poll_for_server(pass, member);
    } else {
        roles::detect_server(pass, member);
    }
    // Also after its release: an instance may run on for minutes, so a node may yet register.
    let own = match roles::await_node_check(pass, member).and_then(|()| nodes::bind(pass, member, ANY_AGE)) {
        Ok(own) => own,
        Err(blocked) => return (may_drain_without(pass, member, &blocked), Next::Stay),
    };
    if cordon::apply_to(pass, member, &own).is_ok() {
        return (own.is_empty() || late_calls::await_uncordons(pass, member).is_ok(), Next::Stay);
    }
    // The node may have taken new work, so the member is drained again, unless its hook has no time left for that.
    let is_too_late = || pass.is_near_hook_timeout(member) || was_released_during_pause(member);
    let starts_over = member.phase != Phase::Cordoned && !is_too_late();
    (
        cordon::keeps_failing(member),
        if starts_over { Next::leave(Leave::CORDONED, Cause::NodeAppeared) } else { Next::Stay },
    )
}

/// Whether the member is leaving, and may have a node that should not be given work.
fn may_take_work(pass: &Pass<'_>, member: &Member) -> bool {
    // Its next node will be the new root volume's, which is to serve.
    let has_new_volume = member.phase == Phase::Released && member.departure_reason() == Some(DepartureReason::Wiped);
    member.phase.is_leaving()
        && pass.group(member).is_some()
        && !presence::is_dead(pass, member)
        && !has_new_volume
        && !presence::is_returning(pass, member)
}

/// Whether other drains may go ahead although the member's nodes are not known.
fn may_drain_without(pass: &Pass<'_>, member: &Member, blocked: &Blocked) -> bool {
    match blocked {
        // EC2 may never list the instance, and until it does, no node is known to be its own.
        Blocked::On(Wait::NotDescribed) => true,
        Blocked::On(Wait::Unreadable(_)) => member.phase == Phase::Released && !nodes::has_live_candidate(pass, member),
        Blocked::On(_) | Blocked::Briefly => false,
    }
}

fn was_released_during_pause(member: &Member) -> bool {
    member.departure_reason() == Some(DepartureReason::Terminated)
        && member.left == Some(RemainingTasks::Unknown(Wait::Paused))
}
