//! How much time a leaving member has.

use jiff::{SignedDuration, Timestamp};

use crate::{
    DisruptionRequest, Member, Scope,
    pass::Pass,
    timing::{SPOT_SYSTEM_TASKS_LEAD, SPOT_WORK_LEAD},
};

/// How long the member's group lets a drain take.
pub fn drain_duration(pass: &Pass<'_>, member: &Member) -> SignedDuration {
    pass.group(member).map_or(SignedDuration::ZERO, |group| group.drain_deadline)
}

/// The latest deadline that a drain of this scope can have, before the hook must be answered or EC2 takes the Spot
/// instance back. The work and then the system tasks each need a stop grace after it.
pub fn latest(pass: &Pass<'_>, member: &Member, scope: Scope) -> Option<Timestamp> {
    let stop_graces = match scope {
        Scope::Work => 2,
        Scope::Everything => 1,
    };
    let by_hook = member.answer_by().map(|limit| limit - pass.settings.stop_grace * stop_graces);
    by_hook.into_iter().chain(member.reclaim.map(|reclaim| before_reclaim(reclaim, scope))).min()
}

/// The deadline of a drain after a Spot warning.
pub fn before_reclaim(reclaim: Timestamp, scope: Scope) -> Timestamp {
    match scope {
        Scope::Work => reclaim - SPOT_WORK_LEAD,
        Scope::Everything => reclaim - SPOT_SYSTEM_TASKS_LEAD,
    }
}

/// The latest deadline that a drain can have before the member's scheduled maintenance, if it has any.
pub fn before_maintenance(pass: &Pass<'_>, member: &Member) -> Option<Timestamp> {
    member.advice.and_then(DisruptionRequest::due).map(|due| due - pass.settings.stop_grace * 2)
}

/// Whether more waiting would cost the member's work its time to move, so that it skips every optional wait.
///
/// That is so after a Spot warning, and once only a whole drain's time is left before the hook's timeout or scheduled
/// maintenance. If there was less than two drains' time to begin with, the member may wait for half of it.
pub fn is_short_of_time(pass: &Pass<'_>, member: &Member) -> bool {
    let end = latest(pass, member, member.drain_scope()).into_iter().chain(before_maintenance(pass, member)).min();
    member.reclaim.is_some()
        || end.is_some_and(|end| {
            let half = end.duration_since(member.leaving_since()) / 2;
            pass.has_reached(end - half.clamp(SignedDuration::ZERO, drain_duration(pass, member)))
        })
}
