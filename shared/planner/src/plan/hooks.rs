//! Which of our hooks hold a member, and answering them.

use crate::{
    Action, Attempt, Effect, Group, Hook, HookDestination, HookEnd, HookKind, HookSpec, LifecycleState, Member, Mode,
    Notice, Outcome, Read, Target,
    pass::Pass,
    timing::{ANY_AGE, HOOK_PROBE_POLL, MAX_LAG, UNLISTED_HOOK_TIMEOUT},
};

/// Adds what an event knew about a hook.
pub fn take_in(member: &mut Member, notice: &Notice) {
    let Notice::Hook { action, kind, course, at } = notice else { return };
    if action.group != member.group || member.already_knows(notice) {
        return;
    }
    let mut hook = Hook {
        name: action.hook.clone(),
        kind: *kind,
        course: *course,
        token: action.token.clone(),
        since: *at,
        limit: None,
        end: None,
    };
    match member.hooks.iter_mut().find(|known| known.name == hook.name) {
        // One of the two is an earlier visit's.
        Some(known) if known.is_open() && known.token.is_none() && known.course != hook.course => {
            if known.since <= *at + MAX_LAG {
                *known = hook;
            }
        }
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

    let vanished = pass.listing_fault(member).is_none()
        && member.unlisted.is_some_and(|since| pass.listed_at() >= since + UNLISTED_HOOK_TIMEOUT);
    // These are not known to have ended, and must be found again if the group becomes ours again.
    if vanished || observed_only {
        member.hooks.retain(|hook| !hook.is_open());
    }
    let ends: Vec<_> = member.hooks.iter().map(|hook| hook.end.or_else(|| end(pass, member, hook))).collect();
    member.hooks.iter_mut().zip(ends).for_each(|(hook, end)| hook.end = end);
}

fn end(pass: &Pass<'_>, member: &Member, hook: &Hook) -> Option<HookEnd> {
    let is_about_it = |attempt: &&Attempt| match &attempt.effect {
        Effect::Answer(action, _) => {
            attempt.ended >= hook.since && (action.token.is_none() || action.token == hook.token)
        }
        _ => false,
    };
    let attempt = pass.observed.attempts.get(&Target::Hook(member.instance.clone(), hook.name.clone()));
    let verdict = match attempt.filter(is_about_it) {
        Some(Attempt { effect: Effect::Answer(_, verdict), outcome: Outcome::Done, .. }) => Some(*verdict),
        Some(Attempt { outcome: Outcome::Declined, .. }) if has_begun(pass, member, hook) => None,
        _ if is_past(pass, member, hook) || member.hooks.iter().any(|other| supersedes(other, hook)) => None,
        _ => return None,
    };
    Some(HookEnd { at: pass.now, verdict })
}

/// Whether "no such action" can only mean that the hook is over. By instance id, it may mean that it has yet to begin.
fn has_begun(pass: &Pass<'_>, member: &Member, hook: &Hook) -> bool {
    // Standby cannot come before a first launch, however old the listing.
    let is_first_launch = hook.kind == HookKind::Launch && member.returned.is_none();
    hook.token.is_some()
        || pass.listed_as(member).is_none_or(|state| is_first_launch && state == LifecycleState::Standby)
}

fn is_past(pass: &Pass<'_>, member: &Member, hook: &Hook) -> bool {
    let Some(state) = pass.listed_as(member) else { return false };
    let has_moved_on = state != LifecycleState::Other && !state.may_wait_for(hook.kind);
    state.is_past(hook.kind)
        || (hook.is_warm_launch() && (state.is_launching() || state.is_parked()))
        || (has_moved_on && pass.listed_at() >= hook.since + MAX_LAG)
}

/// An instance waits for one kind of hook at a time, and nothing follows its termination.
fn supersedes(other: &Hook, hook: &Hook) -> bool {
    let is_final = |hook: &Hook| (hook.kind, hook.course) == (HookKind::Terminate, HookDestination::Usual);
    other.kind != hook.kind && !is_final(hook) && (other.since > hook.since || (is_final(other) && other.is_open()))
}

fn discover(pass: &mut Pass<'_>, group: &Group, member: &mut Member) {
    let Some(state) = pass.listed_as(member) else { return };
    for kind in [HookKind::Launch, HookKind::Terminate].into_iter().filter(|kind| state.may_wait_for(*kind)) {
        for spec in pass.our_hook_specs(group, kind) {
            if !is_unrecorded(pass, member, state, spec) {
                continue;
            }
            // Only a new instance is launched into the warm pool.
            let has_launched = kind == HookKind::Launch && member.hooks.iter().any(|hook| !hook.is_open());
            let (name, course) =
                (spec.name.clone(), if has_launched { HookDestination::Usual } else { state.course() });
            member.hooks.retain(|hook| hook.name != name);
            member.hooks.push(Hook { name, kind, course, token: None, since: pass.now, limit: None, end: None });
        }
    }
}

/// Whether the hook holds the member, and its record does not know. A listing tells that only of a first launch and of a
/// termination: any other wait may be an earlier visit's, or another kind of hook's.
fn is_unrecorded(pass: &mut Pass<'_>, member: &Member, state: LifecycleState, spec: &HookSpec) -> bool {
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

fn set_limits(pass: &mut Pass<'_>, group: &Group, member: &mut Member) {
    for hook in member.hooks.iter_mut().filter(|hook| hook.is_open() && hook.limit.is_none()) {
        if let Some(spec) = pass.our_hook_specs(group, hook.kind).find(|spec| spec.name == hook.name) {
            hook.limit = Some(hook.since + spec.usable_time());
        }
    }
}
