//! Whether an instance still runs.

use crate::{
    LifecycleState, MachineState, Member,
    pass::{Pass, Step},
    timing::{ABSENCE_TIMEOUT, ANY_AGE, MACHINE_POLL, MAX_LAG},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    MayBeRunning,
    Stopped,
    /// Terminated, or missing from both EC2 and its group for too long to be merely lagging.
    Gone,
}

/// What EC2 says of the instance. It is asked again every few seconds.
pub fn current(pass: &Pass<'_>, member: &Member) -> Step<Presence> {
    let read = pass.machine(&member.instance, ANY_AGE, MACHINE_POLL);
    match last_known(pass, member) {
        // Nothing comes back from termination, so a later failure to read changes nothing.
        Presence::Gone => Ok(Presence::Gone),
        known => read.map(|_| known),
    }
}

/// Whether EC2 says that nothing runs on the instance. While EC2 cannot be read, something may.
pub fn is_dead(pass: &Pass<'_>, member: &Member) -> bool {
    matches!(current(pass, member), Ok(Presence::Stopped | Presence::Gone))
}

/// Whether EC2's last answer showed the instance to be gone. This does not ask again.
pub fn is_known_gone(pass: &Pass<'_>, member: &Member) -> bool {
    last_known(pass, member) == Presence::Gone
}

/// Whether a member that left for a while is on its way in again, before a hook or a fresh listing has confirmed that.
pub fn is_returning(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_expected_back()
        && !member.has_open_hook()
        && pass.listed_as(member).is_some_and(|state| state.is_launching() || state == LifecycleState::InService)
}

fn last_known(pass: &Pass<'_>, member: &Member) -> Presence {
    let last = pass.observed.machines.get(&member.instance).and_then(|seen| seen.last.as_ref());
    let Some((machine, asked)) = last else { return Presence::MayBeRunning };
    // An older "stopped" may describe an earlier stay in the warm pool.
    let is_recent = *asked >= member.leaving_since() && member.returned.is_none_or(|back| *asked >= back.at + MAX_LAG);
    match machine.as_ref().map(|machine| machine.state) {
        Some(MachineState::Terminated) => Presence::Gone,
        Some(MachineState::Stopped) if is_recent => Presence::Stopped,
        None if member.unlisted.is_some_and(|since| *asked >= since + ABSENCE_TIMEOUT) => Presence::Gone,
        _ => Presence::MayBeRunning,
    }
}
