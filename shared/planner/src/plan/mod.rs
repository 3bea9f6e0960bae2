//! One plan for the whole cluster. Each file or folder here is a stage, and no stage calls another.
//!
//! Every plan starts from the top and takes each member as far as what is known allows.

mod clean_up;
mod cordon;
mod direction;
mod disruption;
mod dry_run;
mod in_service;
mod launch;
mod leave;
mod outcome;
mod pause;
mod signal;
mod surge;
mod sync;

use crate::{Facts, Plan, actions::late_calls, pass::Pass};

/// Decides what happens next. It does no I/O, and the same facts always give the same plan.
pub fn plan(facts: Facts<'_>) -> Plan {
    let mut pass = Pass::new(facts);
    // Bring the records up to date with the groups' listing, the events and the hooks.
    if sync::run(&mut pass, facts.notices).is_err() {
        return pass.finish();
    }
    let is_paused = facts.records.paused.is_some();
    if is_paused {
        pause::run(&mut pass);
    } else {
        act(&mut pass);
    }
    // Record what became of the work, and announce what was cut short.
    outcome::run(&mut pass, is_paused);
    // Take the extra copies away again.
    surge::run(&mut pass, is_paused);

    pass.request_workload();
    pass.finish()
}

/// The stages that a pause leaves out.
fn act(pass: &mut Pass<'_>) {
    // Start the departures and returns that Auto Scaling has decided on.
    direction::run(pass);
    // In groups that are only observed, record what the later stages would do.
    dry_run::run(pass);
    // Bootstrap and gate the launches.
    launch::run(pass);
    // Only now is it known who leaves, and all of them are cordoned before any is drained.
    let mut barrier = cordon::run(pass);
    // Choose what to replace, update or cordon, within one budget.
    disruption::run(pass, &mut barrier);
    // Uncordon and identify the members that stay.
    in_service::run(pass);
    // Drain and release.
    leave::run(pass, &barrier);
    // Remove the nodes, agents and peers of instances that are gone.
    clean_up::run(pass);
    // Tell CloudFormation how launches ended.
    signal::run(pass);

    late_calls::record(pass);
}
