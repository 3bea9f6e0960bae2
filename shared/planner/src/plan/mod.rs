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
mod pause;
mod signal;
mod sync;

use crate::{Facts, Plan, actions::late_calls, pass::Pass};

/// Decides what happens next. It does no I/O, and the same facts always give the same plan.
pub fn plan(facts: Facts<'_>) -> Plan {
    let mut pass = Pass::new(facts);
    // Bring the records up to date with the groups' listing, the events and the hooks.
    if sync::run(&mut pass, facts.notices).is_err() {
        return pass.finish();
    }
    if facts.records.paused.is_some() {
        pause::run(&mut pass);
        return pass.finish();
    }
    // Start the departures and returns that Auto Scaling has decided on.
    direction::run(&mut pass);
    // In groups that are only observed, record what the later stages would do.
    dry_run::run(&mut pass);
    // Bootstrap and gate the launches.
    launch::run(&mut pass);
    // Only now is it known who leaves, and all of them are cordoned before any is drained.
    let mut barrier = cordon::run(&mut pass);
    // Choose what to replace, update or cordon, within one budget.
    disruption::run(&mut pass, &mut barrier);
    // Uncordon and identify the members that stay.
    in_service::run(&mut pass);
    // Drain and release.
    leave::run(&mut pass, &barrier);
    // Remove the nodes, agents and peers of instances that are gone.
    clean_up::run(&mut pass);
    // Tell CloudFormation how launches ended.
    signal::run(&mut pass);

    late_calls::record(&mut pass);
    pass.finish()
}
