//! While an operator has paused Muster, records and hooks are kept and nothing is started.

use super::{leave, visit};
use crate::{
    Cause, HookKind, Member, Phase, RemainingTasks, Wait,
    actions::answer,
    identity::roles,
    pass::{Pass, Step},
};

pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let is_at_rest = matches!(member.phase, Phase::InService | Phase::Parked) || member.phase.is_finished();
    if is_at_rest && !member.has_open_hook() && member.advice.is_none() && member.reclaim.is_none() {
        return Ok(());
    }
    if member.is_held_by(HookKind::Terminate) {
        roles::detect_server(pass, member);
    }
    // A halted group has no roles, so only its peers show a server.
    let may_be_server = member.is_server() || !member.peers.is_empty();
    // The hook is about to end in any case, and this way the record says why.
    if pass.is_near_hook_timeout(member) && !may_be_server {
        if member.is_held_by(HookKind::Terminate) {
            visit::follow(pass, member);
            if matches!(member.phase, Phase::Cordoned | Phase::Draining) {
                leave::give_up(pass, member, Wait::Paused);
            }
            member.left.get_or_insert(RemainingTasks::Unknown(Wait::Paused));
        } else if member.phase == Phase::Joining && member.bootstrap.is_none() {
            member.enter(Phase::InService, Cause::Unverified, pass.now);
        }
        drop(answer::open_hooks(pass, member));
    }
    Err(Wait::Paused.into())
}
