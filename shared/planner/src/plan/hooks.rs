//! Which of our hooks hold a member, and answering them.

use jiff::SignedDuration;

use super::pass::{EVER, Hold, Pass, Step};
use crate::{
    Attempt, Effect, Group, Hook, HookEnd, HookKind, HookSpec, Member, Mode, Notice, Outcome, Phase, Read, Target,
    Verdict, Wait,
};

const SPECS_POLL: SignedDuration = SignedDuration::from_secs(30);
/// An instance missing from its group for this long is not merely lagging.
const UNLISTED_FOR_GOOD: SignedDuration = SignedDuration::from_mins(2);
/// A hook is answered a tenth of its global timeout early, and at most this much: after a lost event, its wait
/// began some minutes before it was seen.
const LONGEST_MARGIN: SignedDuration = SignedDuration::from_mins(10);

/// Our hooks of one kind on a group. Until they are known there are none, and the holder stays.
pub fn ours<'a>(pass: &mut Pass<'a>, group: &Group, kind: HookKind) -> impl Iterator<Item = &'a HookSpec> + use<'a> {
    let seen = pass.facts.observed.hooks.get(&group.name);
    if pass.poll(Read::Hooks(group.name.clone()), seen, EVER, SPECS_POLL).is_err() {
        pass.stay();
    }
    let specs = seen.and_then(|seen| seen.value()).into_iter().flatten();
    specs.filter(move |spec| spec.kind == kind && spec.name.is_ours())
}

/// Adds what an event knew about a hook.
pub fn take_in(member: &mut Member, notice: &Notice) {
    let Notice::Hook { action, kind, at } = notice else { return };
    if action.group != member.group || member.already_knows(notice) {
        return;
    }
    let mut hook = Hook {
        name: action.hook.clone(),
        kind: *kind,
        token: action.token.clone(),
        since: *at,
        limit: None,
        end: None,
    };
    match member.hooks.iter_mut().find(|known| known.name == hook.name) {
        Some(known) if known.is_open() && known.token.is_none() => {
            hook.since = hook.since.min(known.since);
            *known = hook;
        }
        Some(known) if known.since < hook.since || !known.is_open() => *known = hook,
        Some(_) => {}
        None => member.hooks.push(hook),
    }
}

/// Finds the hooks whose event never came, and ends those that are over.
pub fn update(pass: &mut Pass<'_>, member: &mut Member) {
    let group = pass.group(member);
    let observed_only = group.is_some_and(|group| group.mode == Mode::Observe);
    if let Some(group) = group.filter(|_| !observed_only) {
        discover(pass, group, member);
        set_limits(pass, group, member);
    }

    let state = pass.state(member);
    let vanished = member.unlisted.is_some_and(|since| pass.listed_at() >= since + UNLISTED_FOR_GOOD);
    // These are not known to have ended, and must be found again if the group becomes ours again.
    if vanished || observed_only {
        member.hooks.retain(|hook| !hook.is_open());
    }
    let terminating = member.hooks.iter().any(|hook| hook.kind == HookKind::Terminate);
    for hook in member.hooks.iter_mut().filter(|hook| hook.is_open()) {
        let attempt = pass.facts.observed.attempts.get(&Target::Hook(member.instance.clone(), hook.name.clone()));
        let passed =
            state.is_some_and(|state| state.is_past(hook.kind)) || (hook.kind == HookKind::Launch && terminating);
        let verdict = match attempt.filter(|attempt| attempt.ended >= hook.since) {
            Some(Attempt { effect: Effect::Answer(_, verdict), outcome: Outcome::Done, .. }) => Some(*verdict),
            // By instance id, "no such action" may also mean that ours has yet to begin.
            Some(Attempt { outcome: Outcome::Declined, .. }) if hook.token.is_some() || state.is_none() => None,
            _ if passed => None,
            _ => continue,
        };
        hook.end = Some(HookEnd { at: pass.now, verdict });
    }
}

fn discover(pass: &mut Pass<'_>, group: &Group, member: &mut Member) {
    let Some(kind) = pass.state(member).and_then(|state| state.waits_for()) else { return };
    for spec in ours(pass, group, kind) {
        if member.hooks.iter().all(|hook| hook.name != spec.name) {
            let since = pass.now;
            member.hooks.push(Hook { name: spec.name.clone(), kind, token: None, since, limit: None, end: None });
        }
    }
}

fn set_limits(pass: &mut Pass<'_>, group: &Group, member: &mut Member) {
    for hook in member.hooks.iter_mut().filter(|hook| hook.is_open() && hook.limit.is_none()) {
        if let Some(spec) = ours(pass, group, hook.kind).find(|spec| spec.name == hook.name) {
            hook.limit = Some(hook.since + spec.global_timeout - (spec.global_timeout / 10).min(LONGEST_MARGIN));
        }
    }
}

/// Answers the member's open hooks. Only a member in service has a launch that may continue.
pub fn answer(pass: &mut Pass<'_>, member: &Member) -> Step {
    let mut step = Ok(());
    for hook in member.open_hooks() {
        let verdict = match hook.kind {
            HookKind::Launch if member.phase != Phase::InService => Verdict::Abandon,
            HookKind::Launch | HookKind::Terminate => Verdict::Continue,
        };
        // A group that has lost its tag is no longer ours, and nor are its hooks.
        step = Err(match pass.group(member) {
            Some(_) => pass.perform(Effect::Answer(member.action(hook), verdict)),
            None => Hold::On(Wait::Unlisted),
        });
    }
    step
}
