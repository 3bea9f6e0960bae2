//! Stage: tells CloudFormation how a pool's launch ended. It blocks nothing.

use crate::{
    Attempt, Effect, HookKind, Member, Outcome, Signal, Target,
    pass::Pass,
    timing::{ANY_AGE, SIGNAL_EXPIRY},
};

pub fn run(pass: &mut Pass<'_>) {
    for instance in pass.select(wants) {
        pass.update(&instance, send);
    }
}

fn wants(_: &Pass<'_>, member: &Member) -> bool {
    member.signal.is_some()
}

fn send(pass: &mut Pass<'_>, member: &mut Member) {
    let Some(Signal { success, since }) = member.signal else { return };
    let attempt = pass.observed.attempts.get(&Target::Signal(member.instance.clone()));
    let was_sent =
        matches!(attempt, Some(Attempt { outcome: Outcome::Done | Outcome::Declined, ended, .. }) if *ended >= since);
    let stack = pass.group(member).and_then(|group| group.stack.as_ref());
    let Some(stack) = stack.filter(|_| !was_sent && member.managed && pass.now < since + SIGNAL_EXPIRY) else {
        member.signal = None;
        return;
    };
    match pass.pool(&member.group, ANY_AGE) {
        // A rolling update terminates the next instance as soon as it has the signal, so this one must be in service.
        Ok(Some(pool)) if pool.signals && success && member.is_held_by(HookKind::Launch) => {}
        Ok(Some(pool)) if pool.signals => {
            drop(pass.perform(Effect::Signal(stack.clone(), member.instance.clone(), success)))
        }
        Ok(_) => member.signal = None,
        Err(_) => {}
    }
}
