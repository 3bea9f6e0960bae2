//! Departures in a group whose role or mode tag cannot be read. No node is touched, and a hook is answered only when
//! its instance is dead or the hook is about to time out.

use super::release;
use crate::{
    Cause, Member, Mode,
    checks::presence,
    identity::roles,
    pass::{Blocked, Leave, Next, Pass, State, Step},
};

pub fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    member.phase.is_leaving() && pass.group(member).is_some_and(|group| group.mode == Mode::Halted)
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    let (State::Leaving(leave), Some(group)) = (state, pass.group(member)) else { return Ok(Next::Stay) };
    let is_dead = presence::is_dead(pass, member);
    roles::detect_server(pass, member);
    let halted = Blocked::On(group.halt_reason());
    match leave {
        // Its node, agent and peers are removed once the tag is fixed.
        Leave::Released { .. } if !member.has_open_hook() && !member.is_expected_back() => Err(halted),
        Leave::Released { .. } => release::await_departure(pass, member),
        Leave::Drained if is_dead || (member.left.is_some() && member.peers.is_empty()) => {
            release::answer_hooks(pass, member)
        }
        Leave::Cordoned(_) | Leave::Draining(_) if is_dead => Ok(Next::leave(Leave::Drained, Cause::NotRunning)),
        // No timeout overrides the quorum, which cannot be guarded without the roles.
        Leave::Cordoned(_) | Leave::Draining(_) | Leave::Drained if !member.peers.is_empty() => Err(halted),
        Leave::Cordoned(_) | Leave::Draining(_) | Leave::Drained => {
            release::give_up_near_hook_timeout(pass, member, halted)
        }
    }
}
