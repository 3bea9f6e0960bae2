//! Why a group's size is left alone.
//!
//! Some of this takes a read of its own. Until that is answered, what the group's record says still holds.

use jiff::Timestamp;

use super::seat::{Seat, Standing};
use crate::{
    Cause, Group, Hindrance, Member, Phase, Read, ScalingMode, Seen, Shortfall,
    checks::clearance,
    pass::Pass,
    shortened,
    timing::{ANY_AGE, IDLE_POLL, LAUNCH_BACKOFF, LAUNCH_INQUIRY_DELAY, LAUNCH_TIMEOUT, MAX_LAG},
};

/// `has_failed` is whether [`last_failure`] has found one.
pub fn find(
    pass: &Pass<'_>,
    group: &Group,
    seats: &[Seat<'_>],
    shortfall: Option<Shortfall>,
    has_failed: bool,
) -> Option<Hindrance> {
    if pass.cluster.groups.is_unreadable(&group.name) {
        return Some(Hindrance::Damaged);
    }
    let known = pass.cluster.groups.record(&group.name).and_then(|record| record.hindrance.as_ref());
    let newest = seats.iter().filter(|seat| seat.standing != Standing::Coming).max_by_key(|seat| seat.arrived);
    let never_joined = newest.filter(|seat| seat.standing == Standing::NeverJoined);
    (group.layout.is_launch_suspended.then_some(Hindrance::LaunchSuspended))
        .or(has_failed.then_some(Hindrance::LaunchesFailing))
        .or_else(|| unlaunched(pass, group, shortfall?, known))
        .or_else(|| never_joined.map(|seat| Hindrance::NeverJoined(seat.instance.clone())))
        .or_else(|| not_cleared(pass, group, known))
}

/// When the last launch to end failed, if it did, and either that is recent or the group is still trying.
pub fn last_failure(
    pass: &Pass<'_>,
    group: &Group,
    seats: &[Seat<'_>],
    shortfall: Option<Shortfall>,
) -> Option<Timestamp> {
    let members = || pass.cluster.members_of(&group.name);
    let last = |cause: Cause| members().filter_map(|member| member.last_transition(&cause)).max();
    let failed = last(Cause::LaunchFailed).filter(|failed| Some(*failed) > last(Cause::Joined))?;
    let is_trying = |member: &Member| member.phase.is_launching() || member.phase == Phase::Failed;
    // Once the back-off is over, a raise is a fresh try. Muster counts on that until it fails too.
    let is_fresh_try = |since| since >= failed + LAUNCH_BACKOFF;
    let is_failing = !is_fresh_try(pass.now)
        || shortfall.is_some_and(|shortfall| !is_fresh_try(shortfall.since))
        || seats.iter().any(|seat| seat.member.is_some_and(is_trying) && !is_fresh_try(seat.arrived));
    is_failing.then_some(failed)
}

/// Why Auto Scaling has not launched what the group lacks. It keeps trying by itself.
fn unlaunched(pass: &Pass<'_>, group: &Group, shortfall: Shortfall, known: Option<&Hindrance>) -> Option<Hindrance> {
    if pass.now < shortfall.since + LAUNCH_INQUIRY_DELAY {
        return None;
    }
    let (read, seen) = (Read::FailedLaunch(group.name.clone()), pass.observed.failed_launches.get(&group.name));
    let refused = match pass.poll(read, seen, shortfall.since + LAUNCH_INQUIRY_DELAY, IDLE_POLL) {
        Ok(failed) => (failed.as_ref().filter(|failed| failed.at >= shortfall.since - MAX_LAG))
            .map(|failed| Hindrance::LaunchRefused(shortened(&failed.message))),
        Err(_) => known.filter(|known| matches!(known, Hindrance::LaunchRefused(_))).cloned(),
    };
    refused.or((pass.now >= shortfall.since + LAUNCH_TIMEOUT).then_some(Hindrance::Unfilled))
}

/// The [clearance] is read before Muster acts, and is read again here for as long as it is refused.
fn not_cleared(pass: &Pass<'_>, group: &Group, known: Option<&Hindrance>) -> Option<Hindrance> {
    if group.scaling() != ScalingMode::On {
        return None;
    }
    let may_resize = pass.observed.may_resize.get(&group.name).and_then(Seen::value);
    if may_resize.map_or(known == Some(&Hindrance::NoRight), |may| !may) {
        drop(clearance::may_resize(pass, group));
        return Some(Hindrance::NoRight);
    }
    let rollout = pass.observed.rollouts.get(&group.name).and_then(Seen::value);
    let has_rollout = rollout.map_or(known == Some(&Hindrance::Rollout), Option::is_some);
    has_rollout.then(|| {
        drop(pass.rollout(group, ANY_AGE));
        Hindrance::Rollout
    })
}
