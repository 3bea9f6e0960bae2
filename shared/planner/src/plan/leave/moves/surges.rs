//! Giving a group an extra copy before one of its copies stops. The `surge` stage takes that copy away again.

use super::unmoved::Unmoved;
use crate::{
    Effect, FailedSurge, NoRoom, NoSurge, Outcome, Surge, Wait,
    checks::surge::{self, Raise},
    pass::{Blocked, Pass, Step},
    placement::{Demand, Fit, Room, Round},
    timing::{SURGE_RECORD_INTERVAL, SURGE_RETRY_DELAY},
    workload::{Copies, Health, Workload},
};

/// Each try makes two versions of the job, and Nomad keeps six.
const MAX_TRIES: usize = 3;

/// What stands in for a copy while it moves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cover {
    /// The group's other copies, if it has any.
    Ordinary,
    /// The same, although the group asks for an extra copy.
    Denied(NoSurge),
    /// An extra copy.
    Extra,
}

impl Cover {
    pub fn no_surge(&self) -> Option<NoSurge> {
        if let Self::Denied(why) = self { Some(why.clone()) } else { None }
    }
}

/// The extra copies that have been asked for, and have no node yet.
pub fn unplaced<'a>(pass: &Pass<'a>, workload: &'a Workload) -> impl Iterator<Item = Demand<'a>> {
    pass.cluster.surges().filter_map(|surge| {
        let copies = workload.copies(&surge.job, &surge.group)?;
        let is_due = surge::raise(surge, copies) != Raise::Over && !surge.ending;
        (is_due && copies.counted().count() <= surge.count).then_some(Demand::extra(copies))
    })
}

/// The cover of a copy that was chosen earlier, if its group's count is still raised. Such a copy must not wait for the
/// surge to end, since that waits for the copy.
pub fn standing_cover(pass: &Pass<'_>, copies: Copies<'_>) -> Option<Cover> {
    let own = pass.cluster.surge(&copies.job.id).filter(|surge| surge.group == copies.name)?;
    (surge::raise(own, copies) == Raise::InForce).then_some(if own.ending { Cover::Ordinary } else { Cover::Extra })
}

/// Blocks until the `next` copy to move has the cover that it can get. `is_whole` is whether the group can spare it.
pub fn cover<'a>(
    pass: &mut Pass<'a>,
    room: &mut Room<'a>,
    round: &mut Round<'a>,
    copies: Copies<'a>,
    next: &Unmoved<'a>,
    is_whole: bool,
) -> Step<Cover> {
    let label = copies.label();
    let failures = pass.cluster.member(&next.instance).into_iter().flat_map(|member| &member.moves.failed_surges);
    let failures = Vec::from_iter(failures.filter(|failure| failure.job == label).cloned());
    let was_refused = failures.iter().any(|failure| failure.refused);
    let running = pass.cluster.surge(&copies.job.id).cloned();

    if let Some(own) = running.clone().filter(|surge| surge.group == copies.name) {
        return match surge::raise(&own, copies) {
            Raise::Outstanding if was_refused => Ok(Cover::Denied(NoSurge::Refused)),
            Raise::Outstanding => Err(raise(pass, copies, next, own)),
            Raise::InForce if !own.ending && !copies.is_deploying() && is_whole => Ok(Cover::Extra),
            _ if own.ending && !failures.is_empty() => Err(Wait::SurgeFailed(label).into()),
            _ if copies.counted().any(|(_, health)| health == Health::Failing) => Err(Wait::CopyFailing(label).into()),
            _ if copies.all.iter().any(|one| one.is_canary && one.is_unmoved()) => Err(Wait::Deploying(label).into()),
            _ => Err(match room.fit(Demand::extra(copies)) {
                Fit::No(shortage) if copies.is_failing() => Wait::NoRoom(NoRoom { job: label, shortage }).into(),
                _ => Wait::Surging(label).into(),
            }),
        };
    }
    match copies.may_surge() {
        None => return Ok(Cover::Ordinary),
        Some(Err(why)) => return Ok(Cover::Denied(why)),
        Some(Ok(())) if was_refused => return Ok(Cover::Denied(NoSurge::Refused)),
        Some(Ok(())) if pass.cluster.is_surge_unreadable(&copies.job.id) => return Ok(Cover::Denied(NoSurge::Damaged)),
        Some(Ok(())) => {}
    }
    // An ordinary move would fail as the extra copy did, and with nothing left running.
    if failures.last().is_some_and(|last| failures.len() >= MAX_TRIES || !pass.has_reached(last.at + SURGE_RETRY_DELAY))
    {
        return Err(Wait::SurgeFailed(label).into());
    }
    if running.is_some() || copies.is_deploying() {
        return Err(Wait::Deploying(label).into());
    }
    if next.health < Health::Unjudged {
        return Ok(Cover::Denied(NoSurge::Unhealthy));
    }
    match room.fit(Demand::extra(copies)) {
        _ if !is_whole => Ok(Cover::Ordinary),
        Fit::No(shortage) => Ok(Cover::Denied(NoSurge::NoRoom(shortage))),
        _ if !round.admit(room, Demand::extra(copies)) => Err(Blocked::Briefly),
        _ => Err(raise(pass, copies, next, begin(pass, copies, next))),
    }
}

fn begin(pass: &Pass<'_>, copies: Copies<'_>, next: &Unmoved<'_>) -> Surge {
    Surge {
        job: copies.job.id.clone(),
        group: copies.name.to_owned(),
        count: copies.spec.count,
        job_index: copies.job.modify_index,
        instance: next.instance.clone(),
        since: pass.now,
        sent: pass.now,
        ending: false,
        doubted: None,
    }
}

/// Stores the surge, and raises the count.
fn raise(pass: &mut Pass<'_>, copies: Copies<'_>, next: &Unmoved<'_>, mut surge: Surge) -> Blocked {
    let effect = Effect::Scale(surge.raise(surge.job_index));
    if pass.last_attempt(&effect).is_some_and(|last| last.effect == effect && last.outcome == Outcome::Declined) {
        let refusal = FailedSurge { job: copies.label(), at: pass.now, refused: true };
        pass.update(&next.instance, |_, member| member.moves.failed_surges.push(refusal.clone()));
        return Blocked::Briefly;
    }
    if pass.now >= surge.sent + SURGE_RECORD_INTERVAL {
        surge.sent = pass.now;
    }
    pass.cluster.put_surge(surge);
    match pass.perform(effect) {
        Blocked::Briefly => Wait::Surging(copies.label()).into(),
        failed @ Blocked::On(_) => failed,
    }
}
