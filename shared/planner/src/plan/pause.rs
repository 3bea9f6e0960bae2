//! Stage, instead of all that act: while an operator has paused Muster, hooks are kept alive and nothing is started.

use crate::{
    Cause, HookKind, Member, Phase, RemainingTasks, Wait,
    actions::answer,
    checks::lifecycle,
    identity::roles,
    pass::{Next, Pass, State, Step},
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

/// The members that would have something done to them, were Muster not paused.
fn wants(_: &Pass<'_>, member: &Member) -> bool {
    let is_at_rest = matches!(member.phase, Phase::InService | Phase::Parked) || member.phase.is_finished();
    !is_at_rest || member.has_open_hook() || member.advice.is_some() || member.reclaim.is_some()
}

fn step(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    let is_terminating = member.is_held_by(HookKind::Terminate);
    if is_terminating {
        roles::detect_server(pass, member);
    }
    if !pass.is_near_hook_timeout(member) || member.may_be_server() {
        return Err(Wait::Paused.into());
    }
    // The hook is about to end in any case. If Muster answers it, the record can say why.
    if is_terminating {
        if let Some(next) = lifecycle::transition(pass, member) {
            return Ok(next);
        }
        if matches!(state, State::Leaving(leave) if leave.is_before_drained()) {
            return Ok(Next::GiveUp(Wait::Paused));
        }
        member.left.get_or_insert(RemainingTasks::Unknown(Wait::Paused));
    } else if member.phase == Phase::Joining && !member.is_bootstrapped_by_muster() {
        return Ok(Next::Enter(State::InService, Cause::Unverified));
    }
    drop(answer::open_hooks(pass, member));
    Err(Wait::Paused.into())
}
