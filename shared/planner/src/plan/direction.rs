//! Stage: starts the departures and returns that Auto Scaling has decided on, and lets go of detached instances.

use crate::{
    Cause, Machine, MachineState, Member, Phase,
    actions::cordon,
    checks::lifecycle,
    pass::{Blocked, Next, Pass, State, Step},
    timing::{ABSENCE_TIMEOUT, ANY_AGE, MACHINE_POLL},
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    let may_move =
        || member.unlisted.is_some() || member.phase == Phase::Unknown || lifecycle::transition(pass, member).is_some();
    !member.phase.is_finished() && may_move()
}

fn step(pass: &mut Pass<'_>, member: &mut Member, _: &mut State) -> Step<Next> {
    if member.phase.is_finished() {
        return Ok(Next::Stay);
    }
    if is_detached(pass, member) && uncordon_detached(pass, member).is_ok() {
        return Ok(Next::Enter(State::Untracked, Cause::LeftCluster));
    }
    if lifecycle::is_dry_run(pass, member) {
        Ok(Next::Stay)
    } else if member.phase == Phase::Unknown {
        // Blocking keeps the reason that the later release has stored.
        lifecycle::transition_from_unknown(pass, member).ok_or(Blocked::Briefly)
    } else {
        Ok(lifecycle::transition(pass, member).unwrap_or(Next::Stay))
    }
}

/// Whether no group has listed the instance for a long time, while EC2 says that it still exists.
fn is_detached(pass: &Pass<'_>, member: &Member) -> bool {
    let Some(since) = member.unlisted else { return false };
    let machine = pass.machine(&member.instance, ANY_AGE, MACHINE_POLL);
    let exists = matches!(machine, Ok(Some(Machine { state: MachineState::Running | MachineState::Stopped, .. })));
    exists && pass.listing_fault(member).is_none() && pass.listed_at() >= since + ABSENCE_TIMEOUT
}

/// Lifts a cordon that Muster chose to put on a member in service, since nothing else ever would. It tries for as long
/// again as the instance has been missing.
fn uncordon_detached(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let step = if member.has_departed() { Ok(()) } else { cordon::undo(pass, member) };
    if step.is_ok() || member.unlisted.is_some_and(|since| pass.has_reached(since + ABSENCE_TIMEOUT * 2)) {
        return Ok(());
    }
    (member.advice, member.shielded) = (None, None);
    step
}
