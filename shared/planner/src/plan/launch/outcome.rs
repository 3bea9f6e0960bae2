//! The ways in which a launch ends.

use crate::{
    Cause, Failure, Member, Phase, Signal,
    pass::{Blocked, Next, Pass, State, Step},
};

pub fn admit(pass: &mut Pass<'_>, member: &mut Member) -> Next {
    member.failure = None;
    queue_signal(pass, member, true);
    pass.cluster.change_breaker(&member.group, |breaker| (breaker.abandoned, breaker.counted) = (0, Vec::new()));
    Next::Enter(State::InService, Cause::Joined)
}

pub fn fail(pass: &Pass<'_>, member: &mut Member, failure: Failure) -> Next {
    member.failure = Some(failure);
    queue_signal(pass, member, false);
    Next::Enter(State::Failed, Cause::LaunchFailed)
}

/// Ends a launch that is still blocked when its hook is about to time out. Muster is responsible for a pool's instances,
/// so it fails them. Anyone else's it fails only on proof, so they enter service.
pub fn decide_near_hook_timeout(pass: &Pass<'_>, member: &mut Member, blocked: Blocked) -> Step<Next> {
    match blocked {
        Blocked::On(wait) if pass.is_near_hook_timeout(member) => {
            let is_adopted = member.phase == Phase::Joining && !member.is_bootstrapped_by_muster();
            Ok(match member.managed && !is_adopted {
                true => fail(pass, member, Failure::OutOfTime(wait)),
                false => Next::Enter(State::InService, Cause::Unverified),
            })
        }
        blocked => Err(blocked),
    }
}

fn queue_signal(pass: &Pass<'_>, member: &mut Member, success: bool) {
    if pass.group(member).is_some_and(|group| group.stack.is_some()) && !member.is_warming() {
        member.signal = Some(Signal { success, since: pass.now });
    }
}
