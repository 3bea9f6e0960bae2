//! Beginning the removals that the budget has granted, and saying why the others wait.

use crate::{
    Cause, DepartureOutcome, Member, MoveProgress, Removal, RemovalReason, RemovalStage,
    actions::{cordon, removal},
    pass::{Blocked, Next, Pass, Step},
    timing::REPLAN_DELAY,
};

pub fn carry_out(pass: &mut Pass<'_>, member: &mut Member, reason: RemovalReason, granted: Step<bool>) -> Step<Next> {
    let waits = match granted {
        Ok(true) => {
            begin(pass, member, reason);
            None
        }
        Err(Blocked::On(wait)) => Some(wait),
        Err(Blocked::Briefly) if reason == RemovalReason::Repair => return Err(Blocked::Briefly),
        Ok(false) | Err(Blocked::Briefly) => return Ok(Next::Stay),
    };
    // A whole group may be waiting for a scale-in or a roll, so that reason is stored once and not in each record.
    pass.cluster.groups.change(&member.group, |record| match reason {
        RemovalReason::ScaleIn => record.scale_in_waits.clone_from(&waits),
        RemovalReason::Drift => record.roll.iter_mut().for_each(|roll| roll.waits.clone_from(&waits)),
        RemovalReason::Repair => {}
    });
    waits.filter(|_| reason == RemovalReason::Repair).map_or(Ok(Next::Stay), |wait| Err(wait.into()))
}

fn begin(pass: &mut Pass<'_>, member: &mut Member, reason: RemovalReason) {
    let removal = Removal::new(reason, RemovalStage::Emptying, pass.now);
    if reason != RemovalReason::ScaleIn {
        return removal::terminate(pass, &member.group, &member.instance, removal);
    }
    removal::store(pass, &member.group, &member.instance, removal);
    // What becomes of its work is recorded from here on, and its departure adds to that.
    member.moves = MoveProgress::default();
    if !member.owes_account() {
        member.outcome = Some(DepartureOutcome::new(Cause::ScaledIn, pass.now));
    }
    drop(cordon::apply(pass, member));
    pass.keep_lease();
    pass.wake_at(pass.now + REPLAN_DELAY);
}
