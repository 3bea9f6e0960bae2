//! Answering lifecycle hooks.

use crate::{
    DepartureReason, Effect, Hook, HookKind, Member, Phase, Verdict, Wait,
    pass::{Pass, Step},
};

/// Answers the member's open hooks, and blocks until they have ended.
pub fn open_hooks(pass: &mut Pass<'_>, member: &Member) -> Step {
    let mut step = Ok(());
    for hook in member.open_hooks() {
        // A group that has lost its tag is no longer ours, and nor are its hooks.
        step = Err(match pass.group(member) {
            Some(_) => pass.perform(Effect::Answer(member.action(hook), verdict(member, hook))),
            None => Wait::Unlisted.into(),
        });
    }
    step
}

/// A launch continues only into service, or as intended into the warm pool.
fn verdict(member: &Member, hook: &Hook) -> Verdict {
    let is_prepared = hook.is_warm_launch() && member.departure_reason() == Some(DepartureReason::Warmed);
    match hook.kind {
        HookKind::Launch if !is_prepared && member.phase != Phase::InService => Verdict::Abandon,
        HookKind::Launch | HookKind::Terminate => Verdict::Continue,
    }
}
