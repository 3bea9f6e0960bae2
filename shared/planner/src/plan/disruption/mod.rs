//! Stage: everything that Muster does to healthy instances by choice.
//!
//! Each kind of disruption names its candidates. They are taken in order of urgency, the [`Budget`] grants or refuses
//! each, and a command carries out what is granted. A candidate comes up again in every plan until it is done.

mod budget;
mod candidate;
mod live_update;
mod requests;
mod rollout;

use self::{
    budget::Budget,
    candidate::{Candidate, Disruption},
    rollout::Rollouts,
};
use crate::{
    checks::barrier::Barrier,
    pass::{Next, Pass},
};

pub fn run(pass: &mut Pass<'_>, barrier: &mut Barrier) {
    // What has ended gives its share of the budget back first.
    pass.advance_all(live_update::is_running, live_update::follow);
    pass.advance_all(requests::has_request, requests::drop_ended);

    let mut rollouts = Rollouts::survey(pass);
    let mut candidates: Vec<_> =
        requests::candidates(pass).chain(live_update::candidates(pass)).chain(rollouts.candidates()).collect();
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
