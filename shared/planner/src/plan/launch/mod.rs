//! Stage: takes new and returning instances into service, or into the warm pool.

mod bootstrap;
mod failed;
mod join;
mod outcome;
mod returning;

use crate::{
    Group, Member, Mode, Phase, Wait,
    actions::{answer, cordon},
    checks::lifecycle,
    identity::binding,
    pass::{Launch, Next, Pass, State, Step},
    plan::disruption::{advice, live_update, shield},
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    !member.phase.is_finished()
        && !member.phase.is_leaving()
        && member.phase != Phase::Unknown
        && !lifecycle::is_dry_run(pass, member)
}

fn step(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    // The last transition may have changed where Auto Scaling's hooks lead the member.
    if let Some(next) = lifecycle::transition(pass, member) {
        return Ok(next);
    }
    let group = pass.group(member).ok_or(Wait::Unlisted);
    match state {
        State::Launching(launch) => {
            let step = await_managed(group?).and_then(|()| match launch {
                Launch::AwaitingSsmAgent { online_by } => bootstrap::await_ssm_agent(pass, member, online_by),
                Launch::Bootstrapping(timer) => bootstrap::await_script(pass, member, timer),
                Launch::Joining { join_by } => join::gate(pass, member, join_by),
            });
            outcome::decide_before_hook_timeout(pass, member, step)
        }
        State::Failed => match await_managed(group?) {
            Ok(()) => failed::step(pass, member),
            Err(halted) => outcome::decide_before_hook_timeout(pass, member, Err(halted)),
        },
        State::InService => group.map_err(Into::into).and_then(|_| in_service(pass, member)),
        State::Updating(update) => match await_managed(group?) {
            Ok(()) => live_update::follow(pass, member, update),
            Err(halted) => outcome::decide_before_hook_timeout(pass, member, Err(halted)),
        },
        State::Parked => group.map_err(Into::into).and_then(|_| bootstrap::start_warm_launch(pass, member)),
        State::Leaving(_) | State::CleanedUp { .. } | State::Untracked | State::Unknown => Ok(Next::Stay),
    }
}

fn await_managed(group: &Group) -> Step {
    if group.mode == Mode::Halted { Err(group.halt_reason().into()) } else { Ok(()) }
}

/// Answers the launch hook, and undoes what is left of the member's last departure.
fn in_service(pass: &mut Pass<'_>, member: &mut Member) -> Step<Next> {
    let answered = answer::open_hooks(pass, member);
    let bound = binding::complete(pass, member);
    let checked = returning::record_leftovers(pass, member);
    let advised = advice::step(pass, member);
    let opened = if shield::may_open(member) { cordon::undo(pass, member) } else { Ok(()) };
    answered
        .and(checked)
        .and(opened)
        .and(returning::resume_traffic(pass, member))
        .and(returning::remove_former_nodes(pass, member))
        .and(advised)?;
    live_update::begin(pass, member).map_or(bound.map(|()| Next::Stay), Ok)
}
