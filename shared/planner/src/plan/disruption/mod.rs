//! Stage: everything that Muster does to healthy instances by choice.
//!
//! Each kind of disruption names its candidates. They are taken in order of urgency, the [`Budget`] grants or refuses
//! each, and a command carries out what is granted. A candidate comes up again in every plan until it is done.

mod budget;
mod candidate;
mod live_update;
mod removals;
mod repair;
mod requests;
mod roll;
mod rollout;

use self::{
    budget::Budget,
    candidate::{Candidate, Disruption},
    rollout::Rollouts,
};
use crate::{
    InstanceId, RemovalReason,
    checks::barrier::Barrier,
    pass::{Next, Pass},
};

/// `unneeded` are the nodes that are due to be scaled in.
pub fn run(pass: &mut Pass<'_>, barrier: &mut Barrier, unneeded: Vec<InstanceId>) {
    // What has ended gives its share of the budget back first.
    pass.advance_all(live_update::is_running, live_update::follow);
    pass.advance_all(requests::has_request, requests::drop_ended);

    let mut candidates = roll::candidates(pass);
    let (mut rollouts, scale_in) = (Rollouts::survey(pass), Disruption::Remove(RemovalReason::ScaleIn));
    candidates.extend(unneeded.into_iter().map(|instance| Candidate { instance, disruption: scale_in }));
    candidates.extend(requests::candidates(pass).chain(repair::candidates(pass)));
    candidates.extend(live_update::candidates(pass).chain(rollouts.candidates()));
    candidates.sort_by_key(|candidate| candidate.disruption.urgency());

    let mut budget = Budget::new(pass, &candidates);
    for Candidate { instance, disruption } in candidates {
        if !budget.is_worth_asking(pass, &instance, disruption) {
            continue;
        }
        let has_begun_update =
            pass.step_once(&instance, |pass, member, _| match (budget.grant(pass, member, disruption), disruption) {
                (Ok(true), Disruption::Replace(request)) => requests::replace(pass, member, request),
                (Ok(true), Disruption::Cordon(request)) => requests::cordon(pass, member, request),
                (Ok(true), Disruption::LiveUpdate(pool)) => Ok(live_update::begin(pass, member, pool)),
                (granted, Disruption::Remove(reason)) => removals::carry_out(pass, member, reason, granted),
                (granted, Disruption::RolloutCordon(_)) => {
                    rollouts.record_grant(member, granted);
                    Ok(Next::Stay)
                }
                // Why an update waits is not stored, since that would rewrite every record of the pool.
                (Ok(false), _) | (Err(_), Disruption::LiveUpdate(_)) => Ok(Next::Stay),
                (Err(blocked), Disruption::Replace(_) | Disruption::Cordon(_)) => Err(blocked),
            });
        if has_begun_update {
            pass.advance(&instance, live_update::follow);
        }
    }
    rollouts.apply(pass, barrier);
}
