//! Stage: takes new and returning instances into service, or into the warm pool.

mod bootstrap;
mod failed;
mod join;
mod outcome;
mod returning;

use crate::{
    Member, Phase, Wait,
    actions::{answer, leftover_drain},
    checks::lifecycle,
    pass::{Launch, Next, Pass, State, Step},
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    let has_work = match member.phase {
        Phase::WaitingForAgent | Phase::Bootstrapping | Phase::Joining | Phase::Failed => true,
        Phase::InService => member.has_open_hook() || member.unlisted.is_some() || returning::has_leftovers(member),
        Phase::Parked => member.has_open_hook() || member.unlisted.is_some(),
        Phase::Updating
        | Phase::Cordoned
        | Phase::Draining
        | Phase::Drained
        | Phase::Released
        | Phase::CleanedUp
        | Phase::Untracked
        | Phase::Unknown => false,
    };
    has_work && !lifecycle::is_dry_run(pass, member)
}

fn step(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    // The last transition may have changed where Auto Scaling's hooks lead the member.
    if let Some(next) = lifecycle::transition(pass, member) {
        return Ok(next);
    }
    match state {
        State::Updating(_) | State::Leaving(_) | State::CleanedUp { .. } | State::Untracked | State::Unknown => {
            Ok(Next::Stay)
        }
        State::Launching(_) | State::Failed | State::InService | State::Parked if pass.group(member).is_none() => {
            Err(Wait::Unlisted.into())
        }
        State::Parked => bootstrap::start_warm_launch(pass, member),
        State::Launching(launch) => {
            let step = pass.await_managed(member).and_then(|()| match launch {
                Launch::AwaitingSsmAgent { online_by } => bootstrap::await_ssm_agent(pass, member, online_by),
                Launch::Bootstrapping(timer) => bootstrap::await_script(pass, member, timer),
                Launch::Joining { join_by } => join::gate(pass, member, join_by),
            });
            step.or_else(|blocked| outcome::decide_near_hook_timeout(pass, member, blocked))
        }
        State::Failed => match pass.await_managed(member) {
            Ok(()) => failed::step(pass, member),
            Err(halted) => outcome::decide_near_hook_timeout(pass, member, halted),
        },
        State::InService => complete(pass, member).map(|()| Next::Stay),
    }
}

/// Answers the launch hook, and undoes what is left of the member's last departure. None of these waits for another.
fn complete(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    answer::open_hooks(pass, member)
        .and(returning::record_leftovers(pass, member))
        .and(returning::resume_traffic(pass, member))
        .and(leftover_drain::cancel(pass, member))
        .and(returning::remove_former_nodes(pass, member))
}
