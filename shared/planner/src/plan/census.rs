//! Who needs a plan: the records, brought up to date with the groups and the notices.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{advice, hooks, update, visit};
use crate::{
    Cancellation, Cause, Departure, DepartureReason, Group, Groups, Hook, HookKind, InstanceId, LifecycleState,
    MachineState, Member, Mode, Notice, Phase, Read, Wait,
    actions::late_calls,
    identity::roles,
    pass::{Blocked, Pass},
    timing::{ANY_AGE, MAX_LAG, NOTICE_CONFIRM_POLL, NOTICE_CONFIRM_TIMEOUT, UNCONFIRMED_HOOK_RETENTION},
};

/// The members that may have something to do. The many that rest are neither copied nor planned for.
pub fn take(pass: &mut Pass<'_>) -> Vec<Member> {
    let records = pass.facts.records;
    let read = pass.groups(ANY_AGE);
    let Some(groups) = pass.observed.groups.value() else {
        return note_blindness(pass, read.err());
    };

    let mut notices = BTreeMap::<_, Vec<_>>::new();
    for notice in pass.facts.notices {
        notices.entry(notice.instance()).or_default().push(notice);
    }

    let mut members = Vec::new();
    for stored in records.members.values() {
        let own = notices.remove(&stored.instance).unwrap_or_default();
        if !own.is_empty()
            || !rests(pass, groups, stored)
            || (stored.phase == Phase::InService && update::due(pass, stored).is_some())
        {
            members.push(refresh(pass, groups, stored.clone(), &own));
        }
    }
    for group in groups.iter() {
        let on_record = |id| records.members.contains_key(id) || records.unreadable.contains_key(id);
        for (instance, &state) in group.instances.iter().filter(|(id, _)| !on_record(*id)) {
            let own = notices.get(instance).map_or(&[][..], Vec::as_slice);
            if let Some(member) = enrol(pass, group, instance, state, own) {
                members.push(refresh(pass, groups, member, own));
                notices.remove(instance);
            }
        }
    }
    for notice in notices.into_values().flatten().filter(|notice| !records.unreadable.contains_key(notice.instance())) {
        await_listing(pass, groups, notice);
    }
    // Nothing can be planned for these, but their hooks are kept alive until someone mends the record.
    if records.unreadable.keys().filter_map(|id| groups.listing(id)).any(|(_, state)| state.is_waiting()) {
        pass.keep_lease();
    }
    members
}

/// Without the groups nothing may be touched, since it is not known what is ours. The records still say why.
fn note_blindness(pass: &mut Pass<'_>, hold: Option<Blocked>) -> Vec<Member> {
    let mut noted = Vec::new();
    if !pass.facts.notices.is_empty() {
        pass.keep_lease();
    }
    for stored in pass.facts.records.members.values().filter(|member| member.has_open_hook()) {
        pass.keep_lease();
        if let Some(Blocked::On(wait)) = &hold {
            noted.push(Member { reason: Some(wait.clone()), ..stored.clone() });
        }
    }
    noted
}

fn rests(pass: &Pass<'_>, groups: &Groups, member: &Member) -> bool {
    let listing = groups.listing(&member.instance);
    let no_registry = pass.observed.agents.value().is_some_and(Option::is_none);
    let tied = member.host.is_some()
        && (!member.nodes.is_empty() || !member.takes_work())
        && (!member.agents.is_empty() || no_registry)
        && member.peers.len() >= member.raft_groups().len();
    let is_settled = |group| member.reason.is_none() && member.unlisted.is_none() && describes(member, group);
    !member.has_open_hook()
        && member.signal.is_none()
        && member.closing.sent.or(member.opening.sent).is_none()
        && match (member.phase, listing) {
            (Phase::CleanedUp | Phase::Untracked, None) => member.deadline.is_none_or(|due| pass.now < due),
            (Phase::InService, Some((group, LifecycleState::InService))) => {
                let is_untouched = member.cordoned.is_empty()
                    && member.shielded.is_none()
                    && member.maintenance.is_none()
                    && member.returned.is_none_or(|back| !back.unchecked)
                    && !member.excluded;
                tied && !roles::may_be_untagged_server(pass, member)
                    && is_untouched
                    && member.advice.is_none()
                    && member.former_nodes.is_empty()
                    && is_settled(group)
            }
            (Phase::Parked, Some((group, state))) if state.is_parked() => {
                // A running instance's node may register, or register again after it was collected.
                let may_register = state != LifecycleState::WarmStopped && roles::has_orchestrator(pass);
                !may_register && is_settled(group) && pass.now >= member.since + MAX_LAG
            }
            _ => false,
        }
}

fn describes(member: &Member, group: &Group) -> bool {
    let has_its_roles = member.roles == group.roles || member.roles == roles::of(member, group);
    member.group == group.name && has_its_roles && member.managed == (group.mode == Mode::Manage)
}

/// A record for an instance that has none, once it is clear whether its launch is ours to gate.
fn enrol(
    pass: &mut Pass<'_>,
    group: &Group,
    instance: &InstanceId,
    state: LifecycleState,
    notices: &[&Notice],
) -> Option<Member> {
    let now = pass.now;
    let begin = |phase, cause| Some(Member::new(instance.clone(), group.name.clone(), phase, cause, now));
    if state.is_warm() && group.mode != Mode::Observe {
        let departure = Some(Departure { motive: DepartureReason::Warmed, since: now });
        return begin(Phase::Parked, Cause::Found).map(|member| Member { departure, ..member });
    }
    if !matches!(state, LifecycleState::Pending | LifecycleState::PendingWait) {
        return begin(Phase::InService, Cause::Found);
    }
    // A Spot warning cannot wait for the launch hook.
    if group.mode == Mode::Observe || notices.iter().any(|notice| notice.reclaim().is_some()) {
        return begin(Phase::Joining, Cause::Found);
    }
    let noticed = notices.iter().find_map(|notice| match notice {
        Notice::Hook { action, at, .. } if action.group == group.name => Some(*at),
        _ => None,
    });
    let since = noticed.or_else(|| {
        let gated =
            state == LifecycleState::PendingWait && pass.our_hook_specs(group, HookKind::Launch).next().is_some();
        gated.then(|| pass.listed_at())
    })?;
    // A stack stores a pool's settings just before its group launches, so an older read would call it adopted.
    match pass.pool(&group.name, since) {
        Ok(None) => begin(Phase::Joining, Cause::Launched),
        Ok(Some(_)) | Err(Blocked::On(Wait::BadSettings(_))) => begin(Phase::WaitingForAgent, Cause::Launched),
        Err(_) => {
            pass.keep_lease();
            None
        }
    }
}

fn refresh(pass: &mut Pass<'_>, groups: &Groups, mut member: Member, notices: &[&Notice]) -> Member {
    late_calls::settle(pass, &mut member);
    advice::note_acceptance(pass, &mut member);
    match groups.listing(&member.instance) {
        Some((group, _)) => {
            if member.phase == Phase::Untracked {
                member.come_back(Phase::InService, Cause::Found, pass.now);
            }
            (member.group, member.unlisted) = (group.name.clone(), None);
        }
        None if member.phase.is_finished() => {}
        None => member.unlisted = member.unlisted.or(Some(pass.now)),
    }
    // A tag may be mended after the instance has gone, and its clean-up waits for that.
    if let Some(group) = groups.get(&member.group).filter(|_| member.phase != Phase::Untracked) {
        (member.roles, member.managed) = (roles::of(&member, group), group.mode == Mode::Manage);
    }
    let is_first_launch = member.phase.is_launching() && !member.hooks.iter().any(Hook::is_warm_launch);
    let expects_launch = is_first_launch || member.launch_hook().is_some();
    for notice in notices {
        let settled = match notice {
            Notice::Hook { .. } => {
                hooks::take_in(&mut member, notice);
                true
            }
            Notice::Interrupted { .. } | Notice::Advised { .. } if may_be_managed_soon(pass, &member, notice) => false,
            Notice::Interrupted { .. } => {
                member.reclaim = member.reclaim.or(notice.reclaim().filter(|_| member.managed));
                true
            }
            Notice::Advised { risk, at, .. } => {
                advice::take_in(pass, &mut member, *risk, *at);
                true
            }
            Notice::Cancelled { due, at, event, .. } => {
                advice::cancel(pass, &mut member, Cancellation { due: *due, at: *at, event: *event });
                true
            }
            Notice::Extended { until, .. } => {
                extend(&mut member, *until);
                true
            }
            Notice::Ended { at, .. } => member.phase.is_finished() || is_refuted(pass, &member, *at),
        };
        if settled {
            pass.consume(notice);
        }
    }
    hooks::update(pass, &mut member);
    if !expects_launch {
        visit::relaunch(pass, &mut member);
    }
    member
}

/// A halted group's tag may be mended, and an old listing may not show yet that a group is managed.
fn may_be_managed_soon(pass: &Pass<'_>, member: &Member, notice: &Notice) -> bool {
    let may_change = |group: &Group| group.mode == Mode::Halted || pass.listed_at() < notice.at() + MAX_LAG;
    !member.managed
        && member.unlisted.is_none()
        && !member.phase.is_finished()
        && pass.group(member).is_some_and(may_change)
}

fn extend(member: &mut Member, until: Timestamp) {
    if member.phase.is_launching() {
        member.deadline = member.deadline.max(Some(until));
    } else if member.phase.is_leaving() && member.reclaim.is_none() {
        member.extended = member.extended.max(Some(until));
    }
}

/// Asks EC2 whether an instance has ended, as an event said. The notice stays until the record is finished, so that
/// the next holder asks too; or until a late enough read denies it.
fn is_refuted(pass: &mut Pass<'_>, member: &Member, said: Timestamp) -> bool {
    let Ok(machine) = pass.machine(&member.instance, said, NOTICE_CONFIRM_POLL) else { return false };
    let asked = pass.observed.machines.get(&member.instance).and_then(|seen| seen.asked());
    machine.is_none_or(|machine| machine.state != MachineState::Terminated)
        && asked >= Some(said + NOTICE_CONFIRM_TIMEOUT)
}

/// A notice alone never makes an instance ours: one of our groups has to list it.
fn await_listing(pass: &mut Pass<'_>, groups: &Groups, notice: &Notice) {
    let listed_at = pass.listed_at();
    let (listing, at) = (groups.listing(notice.instance()), notice.at());
    match notice {
        Notice::Hook { action, .. } if listing.is_some_and(|(group, _)| group.name == action.group) => {}
        Notice::Advised { .. } | Notice::Cancelled { .. } if listing.is_some() || listed_at < at + MAX_LAG => {}
        Notice::Hook { .. } | Notice::Interrupted { .. } if listed_at < at + NOTICE_CONFIRM_TIMEOUT => {
            pass.keep_lease();
            pass.request(Read::Groups, if listed_at < at { at } else { listed_at + NOTICE_CONFIRM_POLL });
        }
        // No later listing would make up for a warning, so it is kept for as long as one can lag.
        Notice::Interrupted { .. } if listed_at < at + MAX_LAG => {}
        Notice::Hook { action, .. }
            if groups.get(&action.group).is_some_and(|group| group.incomplete.is_some())
                && pass.now < at + UNCONFIRMED_HOOK_RETENTION => {}
        _ => pass.consume(notice),
    }
}
