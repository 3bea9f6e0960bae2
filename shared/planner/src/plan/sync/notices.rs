//! Applying stored events to the records. A notice is deleted once it has been applied or shown to be void.

use jiff::Timestamp;

use super::{hooks, requests};
use crate::{
    Cancellation, DisruptionRequest, Group, Groups, MachineState, Member, Mode, Notice, OperatorRequest, Read,
    pass::{Pass, State},
    shortened,
    timing::{MAX_LAG, NOTICE_CONFIRM_POLL, NOTICE_CONFIRM_TIMEOUT, UNCONFIRMED_HOOK_RETENTION},
};

pub fn apply(pass: &mut Pass<'_>, member: &mut Member, state: &mut State, notice: &Notice) {
    match *notice {
        Notice::Interrupted { .. } | Notice::Advised { .. } if may_be_managed_soon(pass, member, notice) => return,
        // The notice stays until the record is finished, so that the next holder asks EC2 too.
        Notice::Ended { at, .. } if !member.phase.is_finished() && !is_denied_by_ec2(pass, member, at) => return,
        Notice::Ended { .. } => {}
        Notice::Hook { .. } => hooks::apply_notice(member, notice),
        Notice::Interrupted { .. } => member.reclaim = member.reclaim.or(notice.reclaim().filter(|_| member.managed)),
        Notice::Advised { risk, at, .. } => requests::add(pass, member, DisruptionRequest::new(risk, at)),
        Notice::Cancelled { due, at, event, .. } => requests::cancel(pass, member, Cancellation { due, at, event }),
        Notice::Extended { until, .. } => extend(member, state, until),
        Notice::Requested { .. } if member.already_knows(notice) => {}
        Notice::Requested { command, at, ref by, .. } => {
            member.asked.retain(|earlier| earlier.command != command);
            member.asked.push(OperatorRequest { command, by: shortened(by), at });
        }
    }
    pass.consume(notice);
}

/// Keeps or drops a notice about an instance with no record. A notice alone never makes an instance ours: one of our
/// groups has to list it.
pub fn await_listing(pass: &mut Pass<'_>, groups: &Groups, notice: &Notice) {
    let (listed_at, at) = (pass.listed_at(), notice.at());
    let listing = groups.listing(notice.instance());
    let may_be_lagging = listed_at < at + MAX_LAG;
    match notice {
        // Its record is about to be created.
        Notice::Hook { action, .. } if listing.is_some_and(|(group, _)| group.name == action.group) => {}
        Notice::Advised { .. } | Notice::Cancelled { .. } if listing.is_some() || may_be_lagging => {}
        Notice::Hook { .. } | Notice::Interrupted { .. } if listed_at < at + NOTICE_CONFIRM_TIMEOUT => {
            pass.keep_lease();
            pass.request(Read::Groups, if listed_at < at { at } else { listed_at + NOTICE_CONFIRM_POLL });
        }
        // A later listing shows a hook whose notice was dropped, but never a Spot warning.
        Notice::Interrupted { .. } if may_be_lagging => {}
        // The instance may be in a warm pool that cannot be listed.
        Notice::Hook { action, .. }
            if groups.get(&action.group).is_some_and(|group| group.incomplete.is_some())
                && pass.now < at + UNCONFIRMED_HOOK_RETENTION => {}
        _ => pass.consume(notice),
    }
}

/// A halted group's tag may be fixed, and an old listing may not show yet that a group is managed.
fn may_be_managed_soon(pass: &Pass<'_>, member: &Member, notice: &Notice) -> bool {
    let may_change = |group: &Group| group.mode == Mode::Halted || pass.listed_at() < notice.at() + MAX_LAG;
    !member.managed
        && member.unlisted.is_none()
        && !member.phase.is_finished()
        && pass.group(member).is_some_and(may_change)
}

/// Whether EC2, asked well after an event said that the instance had ended, does not list it as terminated.
fn is_denied_by_ec2(pass: &Pass<'_>, member: &Member, event_time: Timestamp) -> bool {
    let Ok(machine) = pass.machine(&member.instance, event_time, NOTICE_CONFIRM_POLL) else { return false };
    if machine.is_some_and(|machine| machine.state == MachineState::Terminated) {
        return false;
    }
    let asked = pass.observed.machines.get(&member.instance).and_then(|seen| seen.asked());
    let is_denied = asked >= Some(event_time + NOTICE_CONFIRM_TIMEOUT);
    // EC2 may lag, and an event's time is rounded down to the second, so this answer may predate the termination. No
    // further event will come, so a holder that left now would leave the next read to the schedule.
    if !is_denied {
        pass.keep_lease();
    }
    is_denied
}

/// Applies `muster extend`. Nothing can extend a Spot warning.
fn extend(member: &mut Member, state: &mut State, until: Timestamp) {
    if let State::Launching(launch) = state {
        launch.extend(until);
    } else if member.phase.is_leaving() && member.reclaim.is_none() {
        member.extended = member.extended.max(Some(until));
    }
}
