//! Keeping track of which of our hooks hold a member.

use crate::{
    Action, Attempt, Effect, Group, Hook, HookDestination, HookEnd, HookKind, HookSpec, LifecycleState, Member, Mode,
    Notice, Outcome, Read, Target,
    pass::Pass,
    timing::{ANY_AGE, HOOK_PROBE_POLL, MAX_LAG, UNLISTED_HOOK_TIMEOUT},
};

/// Records a hook from its event. A record has one entry for each hook name.
pub fn apply_notice(member: &mut Member, notice: &Notice) {
    let Notice::Hook { action, kind, course, at } = notice else { return };
    if action.group != member.group || member.already_knows(notice) {
        return;
    }
    let (name, token) = (action.hook.clone(), action.token.clone());
    let hook = Hook { name, kind: *kind, course: *course, token, since: *at, limit: None, end: None };
    let Some(known) = member.hooks.iter_mut().find(|known| known.name == hook.name) else {
        return member.hooks.push(hook);
    };
    let is_from_listing = known.is_open() && known.token.is_none();
    if is_from_listing && is_later_run(known, &hook) {
        *known = hook;
    } else if is_from_listing && known.course == hook.course {
        *known = Hook { since: hook.since.min(known.since), ..hook };
    } else if is_from_listing {
        // They lead to different places, so one is from an earlier launch or departure. The listing may have lagged.
        if known.since <= hook.since + MAX_LAG {
            *known = hook;
        }
    } else if known.since < hook.since || !known.is_open() {
        *known = hook;
    }
}

/// Whether the hook has fired again since `known`, whose end Muster may have missed. One that was found in a listing has
/// no token, and had begun by its `since`.
pub fn is_later_run(known: &Hook, hook: &Hook) -> bool {
    known.name == hook.name
        && if known.token.is_some() { known.token != hook.token } else { hook.since > known.since + MAX_LAG }
}

/// Adds the hooks whose event never came, and ends those that are over.
pub fn update(pass: &Pass<'_>, member: &mut Member) {
    let group = pass.group(member);
    let is_only_observed = group.is_some_and(|group| group.mode == Mode::Observe);
    if let Some(group) = group.filter(|_| !is_only_observed) {
        discover(pass, group, member);
        set_limits(pass, group, member);
    }

    let has_vanished = pass.listing_fault(member).is_none()
        && member.unlisted.is_some_and(|since| pass.listed_at() >= since + UNLISTED_HOOK_TIMEOUT);
    // These are dropped and not marked as ended, so that they are found again if the group becomes ours again.
    if has_vanished || is_only_observed {
        member.hooks.retain(|hook| !hook.is_open());
    }
    let ends: Vec<_> = member.hooks.iter().map(|hook| hook.end.or_else(|| end_of(pass, member, hook))).collect();
    member.hooks.iter_mut().zip(ends).for_each(|(hook, end)| hook.end = end);
}

/// How an open hook has ended, if it has.
fn end_of(pass: &Pass<'_>, member: &Member, hook: &Hook) -> Option<HookEnd> {
    let answers_this_hook = |attempt: &&Attempt| {
        let Effect::Answer(action, _) = &attempt.effect else { return false };
        attempt.ended >= hook.since && (action.token.is_none() || action.token == hook.token)
    };
    let attempt = pass.observed.attempts.get(&Target::Hook(member.instance.clone(), hook.name.clone()));
    let verdict = match attempt.filter(answers_this_hook) {
        Some(Attempt { effect: Effect::Answer(_, verdict), outcome: Outcome::Done, .. }) => Some(*verdict),
        Some(Attempt { outcome: Outcome::Declined, .. }) if refusal_proves_end(pass, member, hook) => None,
        _ if is_listed_as_past(pass, member, hook) || member.hooks.iter().any(|other| supersedes(other, hook)) => None,
        _ => return None,
    };
    Some(HookEnd { at: pass.now, verdict })
}

/// Whether Auto Scaling's "no such action" can only mean that the hook is over. For an answer without a token, it may
/// also mean that the hook has yet to begin.
fn refusal_proves_end(pass: &Pass<'_>, member: &Member, hook: &Hook) -> bool {
    // A first launch is taken to have no absence before it, so even an old listing shows one that came after.
    let is_first_launch = hook.kind == HookKind::Launch && !hook.is_warm_launch() && member.returned.is_none();
    hook.token.is_some() || pass.listed_as(member).is_none_or(|state| is_first_launch && state.is_away())
}

fn is_listed_as_past(pass: &Pass<'_>, member: &Member, hook: &Hook) -> bool {
    let Some(state) = pass.listed_as(member) else { return false };
    let is_elsewhere = state != LifecycleState::Other && !state.may_wait_for(hook.kind);
    state.is_past(hook.kind)
        || (hook.is_warm_launch() && (state.is_launching() || state.is_parked()))
        || (is_elsewhere && pass.listed_at() >= hook.since + MAX_LAG)
}

/// An instance waits for one kind of hook at a time, and no hook follows its termination.
fn supersedes(other: &Hook, hook: &Hook) -> bool {
    let is_final = |hook: &Hook| (hook.kind, hook.course) == (HookKind::Terminate, HookDestination::Usual);
    other.kind != hook.kind && !is_final(hook) && (other.since > hook.since || (is_final(other) && other.is_open()))
}

fn discover(pass: &Pass<'_>, group: &Group, member: &mut Member) {
    let Some(state) = pass.listed_as(member) else { return };
    for kind in [HookKind::Launch, HookKind::Terminate].into_iter().filter(|kind| state.may_wait_for(*kind)) {
        for spec in pass.our_hook_specs(group, kind) {
            if !is_unrecorded(pass, member, state, spec) {
                continue;
            }
            // Only a new instance is launched into the warm pool.
            let is_relaunch = kind == HookKind::Launch && member.hooks.iter().any(|hook| !hook.is_open());
            let (name, course) = (spec.name.clone(), if is_relaunch { HookDestination::Usual } else { state.course() });
            member.hooks.retain(|hook| hook.name != name);
            member.hooks.push(Hook { name, kind, course, token: None, since: pass.now, limit: None, end: None });
        }
    }
}

/// Whether the hook holds the member although the record does not say so.
///
/// A listing proves that only for a first launch and for a termination. Any other wait that it shows may be over
/// already, or be another kind of hook's, so the hook is tested with a heartbeat.
fn is_unrecorded(pass: &Pass<'_>, member: &Member, state: LifecycleState, spec: &HookSpec) -> bool {
    let as_of = match member.hooks.iter().find(|hook| hook.name == spec.name).map(|hook| hook.end) {
        Some(Some(end)) if pass.listed_at() >= end.at + MAX_LAG => end.at + MAX_LAG,
        Some(_) => return false,
        None if state == LifecycleState::TerminatingWait => return true,
        None if state == LifecycleState::PendingWait && member.phase.is_launching() => return true,
        None if member.open_hooks().any(|hook| hook.kind != spec.kind && hook.course == state.course()) => {
            return false;
        }
        None => ANY_AGE,
    };
    let (instance, hook) = (member.instance.clone(), spec.name.clone());
    let seen = pass.observed.pending.get(&(instance.clone(), hook.clone()));
    let action = Action { instance, group: member.group.clone(), hook, token: None };
    pass.poll(Read::Pending(action), seen, as_of, HOOK_PROBE_POLL).inspect_err(|_| pass.keep_lease()) == Ok(&true)
}

fn set_limits(pass: &Pass<'_>, group: &Group, member: &mut Member) {
    for hook in member.hooks.iter_mut().filter(|hook| hook.is_open() && hook.limit.is_none()) {
        if let Some(spec) = pass.our_hook_specs(group, hook.kind).find(|spec| spec.name == hook.name) {
            hook.limit = Some(hook.since + spec.usable_time());
        }
    }
}
