//! One plan for the whole cluster.
//!
//! Every member is taken from the top on every plan, as far as what is known allows. A step that lacks an answer
//! asks for it, so the plan also says what to read next.

mod advice;
mod barrier;
mod bootstrap;
mod census;
mod clean_up;
mod drain;
mod founder;
mod hooks;
mod join;
mod leave;
mod pause;
mod rehearse;
mod removal;
mod shield;
mod signal;
mod spot;
mod turn;
mod update;
mod visit;

pub use self::spot::first_drains;
use crate::{
    Facts, Member, Mode, Phase, Plan, Wait,
    actions::{answer, late_calls},
    pass::{Blocked, Pass, Step},
};

/// Decides what happens next. It does no I/O, and the same facts always give the same plan.
pub fn plan(facts: Facts<'_>) -> Plan {
    let mut pass = Pass::new(facts);
    let mut members = census::take(&mut pass);
    if pass.observed.groups.value().is_none() {
        return pass.finish(members);
    }
    if facts.records.paused.is_some() {
        members.iter_mut().for_each(|member| advance(&mut pass, member, pause::step));
        return pass.finish(members);
    }

    for member in &mut members {
        advance(&mut pass, member, before_leaving);
    }
    // Only now is it known who leaves, and all of them are cordoned before any is drained.
    let barrier = barrier::close_all(&mut pass, &mut members);
    members.sort_by_key(Member::leaving_since);
    for member in members.iter_mut().filter(|member| member.phase.is_leaving() && member.managed) {
        spot::deregister(&mut pass, member);
        advance(&mut pass, member, |pass, member| leave::step(pass, member, &barrier));
    }
    for member in members.iter_mut().filter(|member| member.phase.is_leaving() && !member.managed) {
        advance(&mut pass, member, leave::step_halted);
    }
    members.iter_mut().for_each(|member| signal::send(&mut pass, member));
    late_calls::record(&pass, pass.effects(), &mut members);
    pass.finish(members)
}

/// Steps a member until it stays in a phase, and notes what it waits for there.
fn advance<'a>(pass: &mut Pass<'a>, member: &mut Member, step: impl Fn(&mut Pass<'a>, &mut Member) -> Step) {
    const LONGEST_PATH: usize = 8;
    for _ in 0..LONGEST_PATH {
        let phase = member.phase;
        match step(pass, member) {
            Ok(()) if member.phase != phase => continue,
            // A leaving member's reason belongs to the steps that follow.
            Ok(()) if phase.is_leaving() => {}
            Ok(()) => member.reason = None,
            Err(Blocked::On(wait)) => member.reason = Some(wait),
            Err(Blocked::Briefly) => {}
        }
        return;
    }
}

fn before_leaving(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let group = pass.group(member);
    if member.phase.is_finished() {
        return answer::open_hooks(pass, member).and(clean_up::look_again(pass, member));
    }
    if clean_up::untrack(pass, member) {
        return Ok(());
    }
    if !member.managed && group.is_none_or(|group| group.mode == Mode::Observe) {
        return rehearse::step(pass, member);
    }
    if member.phase == Phase::Unknown {
        return visit::take_over(pass, member);
    }
    visit::follow(pass, member);
    if member.phase.is_leaving() {
        return Ok(());
    }
    let group = group.ok_or(Wait::Unlisted)?;
    let step = match member.phase {
        Phase::InService => return join::in_service(pass, member),
        Phase::Parked => return visit::parked(pass, member),
        _ if group.mode == Mode::Halted => Err(Wait::BadSettings(group.problems.join("; ")).into()),
        Phase::Updating => return update::step(pass, member),
        Phase::WaitingForAgent => bootstrap::await_agent(pass, member),
        Phase::Bootstrapping => bootstrap::follow(pass, member),
        Phase::Joining => join::gate(pass, member),
        _ => return join::failed(pass, member),
    };
    join::within_limit(pass, member, step)
}
