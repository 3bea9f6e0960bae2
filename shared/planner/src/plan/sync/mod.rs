//! Stage: brings the records up to date with the groups' listing, the stored events and the hooks.

mod hooks;
mod new_members;
mod notices;
mod requests;

use std::collections::BTreeMap;

use crate::{
    Cause, Group, Groups, Hook, LifecycleState, Member, Mode, Notice, Phase,
    actions::late_calls,
    checks::lifecycle,
    identity::roles,
    pass::{Blocked, Next, Pass, State, Step, is_recheck_due},
    timing::ANY_AGE,
};

/// Blocked if the groups have never been listed. Nothing may be touched then, since it is not known what is ours.
pub fn run(pass: &mut Pass<'_>, notices: &[Notice]) -> Step {
    let listing = pass.groups(ANY_AGE);
    let Some(groups) = pass.observed.groups.value() else {
        let blocked = listing.err().unwrap_or(Blocked::Briefly);
        wait_for_listing(pass, notices, &blocked);
        return Err(blocked);
    };

    let mut by_instance = BTreeMap::<_, Vec<_>>::new();
    for notice in notices {
        by_instance.entry(notice.instance()).or_default().push(notice);
    }
    new_members::create_records(pass, groups, &by_instance);
    for instance in
        pass.select(|pass, member| by_instance.contains_key(&member.instance) || wants(pass, groups, member))
    {
        let own = by_instance.remove(&instance).unwrap_or_default();
        pass.advance(&instance, |pass, member, _| Ok(apply_listing(pass, groups, member)));
        pass.step_once(&instance, |pass, member, state| Ok(apply_events(pass, member, state, &own)));
    }

    let unreadable = pass.cluster.unreadable();
    for notice in by_instance.into_values().flatten().filter(|notice| !unreadable.contains_key(notice.instance())) {
        notices::await_listing(pass, groups, notice);
    }
    // Nothing can be planned for an unreadable record, but its hooks are kept alive until someone fixes it.
    if unreadable.keys().filter_map(|id| groups.listing(id)).any(|(_, state)| state.is_waiting()) {
        pass.keep_lease();
    }
    Ok(())
}

/// The members whose record may be out of date.
fn wants(pass: &Pass<'_>, groups: &Groups, member: &Member) -> bool {
    !matches_listing(groups, member)
        || member.has_open_hook()
        || late_calls::has_unanswered(member)
        || member.is_being_disrupted()
        // Its group's mode may have changed since it was cleaned up.
        || is_recheck_due(member, pass.now)
        // Its reason is cleared at the end of the plan, unless a stage blocks it again.
        || member.reason.is_some()
}

/// Whether the member is in a phase that can last, and its group's listing says the same.
fn matches_listing(groups: &Groups, member: &Member) -> bool {
    let Some((group, listed)) = groups.listing(&member.instance) else { return member.phase.is_finished() };
    let is_in_service = member.phase == Phase::InService && listed == LifecycleState::InService;
    let is_parked = member.phase == Phase::Parked && listed.is_parked();
    (is_in_service || is_parked) && member.unlisted.is_none() && describes(member, group)
}

/// Whether the record has the group's name, roles and mode.
fn describes(member: &Member, group: &Group) -> bool {
    let has_its_roles = member.roles == group.roles || member.roles == roles::of(member, group);
    member.group == group.name && has_its_roles && member.managed == (group.mode == Mode::Manage)
}

/// Keeps the lease for every hook that may be open, and has the records of those hooks say why nothing happens.
fn wait_for_listing(pass: &mut Pass<'_>, notices: &[Notice], blocked: &Blocked) {
    if !notices.is_empty() {
        pass.keep_lease();
    }
    pass.advance_all(|_, member| member.has_open_hook(), |_, _, _| Err(blocked.clone()));
}

fn apply_listing(pass: &Pass<'_>, groups: &Groups, member: &mut Member) -> Next {
    late_calls::settle(pass, member);
    requests::record_acceptance(pass, member);
    match groups.listing(&member.instance) {
        Some(_) if member.phase == Phase::Untracked => {
            return Next::Return { from: member.departure_reason(), to: State::InService, cause: Cause::Found };
        }
        Some((group, _)) => (member.group, member.unlisted) = (group.name.clone(), None),
        None if member.phase.is_finished() => {}
        None => member.unlisted = member.unlisted.or(Some(pass.now)),
    }
    // Also for an instance that has gone: its clean-up may be waiting for a halted group's tag to be fixed.
    if let Some(group) = groups.get(&member.group).filter(|_| member.phase != Phase::Untracked) {
        (member.roles, member.managed) = (roles::of(member, group), group.mode == Mode::Manage);
    }
    Next::Stay
}

fn apply_events(pass: &mut Pass<'_>, member: &mut Member, state: &mut State, notices: &[&Notice]) -> Next {
    let is_first_launch = member.phase.is_launching() && !member.hooks.iter().any(Hook::is_warm_launch);
    let known = member.launch_hook().cloned();
    for notice in notices {
        notices::apply(pass, member, state, notice);
    }
    hooks::update(pass, member);
    // A launch hook that is news means that the instance has been away.
    let is_news = match &known {
        Some(known) => member.open_hooks().any(|hook| hooks::is_later_run(known, hook)),
        None => !is_first_launch,
    };
    if is_news { lifecycle::relaunch(pass, member).unwrap_or(Next::Stay) } else { Next::Stay }
}
