//! Instances that come back from the warm pool or from standby.

use muster_planner::{HookKind, Phase, Service};
use muster_simulation::{
    Outage, mins, secs,
    world::{BootProfile, GroupSpec, JobKind, JobSpec, World},
};

use crate::common::{CONTINUED, Result, cluster, ending, is_cordoned, record, start_outage};

fn is_back(world: &World) -> bool {
    world.instances[0].is_in_service() && world.instances[0].chosen.is_none() && !is_cordoned(world, 0)
}

#[test]
fn a_gate_that_needs_a_system_job_lets_a_returning_instance_in() -> Result {
    let mut group = GroupSpec::pool("web");
    group.pool.iter_mut().for_each(|pool| _ = pool.gate.system_jobs.insert("job-1".into()));
    let simulation = cluster(group, 0)?;
    simulation.world().run_job(JobSpec { kind: JobKind::System, stops_in: secs(1), hidden: false });
    simulation.world().launch(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(2), is_back)?);

    simulation.world().park(0, mins(2));
    assert!(simulation.run_until(mins(2), |world| world.instances[0].is_parked())?);
    assert!(simulation.run_until(mins(5), is_back)?);
    assert_eq!(ending(&simulation.world(), 0, HookKind::Launch), CONTINUED);
    Ok(())
}

#[test]
fn a_client_that_drains_itself_as_the_warm_pool_stops_it_is_let_back_in() -> Result {
    let group = GroupSpec { drains_on_shutdown: true, ..GroupSpec::adopted("web") };
    // With no hooks, it stops before Muster can cordon it, and comes back through no gate.
    for group in [GroupSpec { hooks: Vec::new(), ..group.clone() }, group] {
        let cordons_itself = group.hooks.is_empty();
        let simulation = cluster(group, 2)?;
        simulation.world().park(0, mins(3));
        assert!(simulation.run_until(mins(2), |world| world.instances[0].is_parked())?);
        assert_eq!(simulation.world().node_of(0).map(|node| node.listed.drained_itself), Some(cordons_itself));
        assert!(simulation.run_until(mins(6), is_back)?);
    }
    Ok(())
}

#[test]
fn such_a_client_is_let_in_although_muster_never_saw_it_in_the_warm_pool() -> Result {
    let simulation = cluster(GroupSpec { drains_on_shutdown: true, ..GroupSpec::adopted("web") }, 0)?;
    start_outage(&simulation, Outage::Down(Service::AutoScaling), 7);
    simulation.world().launch_warm(0, BootProfile::HEALTHY, mins(1));
    simulation.run_until(mins(7), |_| false)?;
    assert!(is_cordoned(&simulation.world(), 0) && simulation.world().table.records.members.is_empty());
    assert!(simulation.run_until(mins(3), is_back)?);
    assert_eq!(ending(&simulation.world(), 0, HookKind::Launch), CONTINUED);
    Ok(())
}

#[test]
fn a_node_that_no_tag_announces_is_cordoned_while_another_hook_holds_its_way_into_the_warm_pool() -> Result {
    let group = GroupSpec { has_wrong_role: true, ..GroupSpec::adopted("web").with_hooks("backup", mins(60)) };
    let simulation = cluster(group, 0)?;
    simulation.world().launch_warm(0, BootProfile::HEALTHY, BootProfile::NEVER);
    assert!(simulation.run_until(mins(3), |world| is_cordoned(world, 0))?);
    assert!(!simulation.world().instances[0].is_parked());
    Ok(())
}

#[test]
fn a_visit_to_the_warm_pool_enters_each_phase_once() -> Result {
    use Phase::{Cordoned, Drained, Draining, InService, Joining, Parked, Released, WaitingForAgent};
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().park(0, mins(3));
    assert!(simulation.run_until(mins(8), is_back)?);
    let phases = Vec::from_iter(record(&simulation.world(), 0).history.iter().map(|step| step.phase));
    assert_eq!(phases, [InService, Cordoned, Draining, Drained, Released, Parked, WaitingForAgent, Joining, InService]);
    Ok(())
}

#[test]
fn an_operators_cordon_outlasts_a_stay_in_the_warm_pool_that_muster_missed() -> Result {
    let group = GroupSpec { drains_on_shutdown: true, hooks: Vec::new(), ..GroupSpec::adopted("web") };
    let simulation = cluster(group, 2)?;
    simulation.world().take_over_node(0, None);
    simulation.world().park(0, mins(3));
    assert!(!simulation.run_until(mins(10), is_back)?);
    assert!(simulation.world().instances[0].is_in_service());
    Ok(())
}

#[test]
fn a_return_from_standby_ends_the_drain_and_keeps_an_operators_cordon() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: mins(10), ..GroupSpec::adopted("web") }, 1)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(1), stops_in: secs(1), hidden: false });
    simulation.world().add_existing_instance(0, BootProfile::HEALTHY);
    simulation.run_until(secs(1), |_| false)?;
    simulation.world().take_over_node(0, None);
    simulation.world().stand_by(0, mins(4));
    let is_drained = |world: &World| world.node_of(0).is_some_and(|node| node.listed.drain.is_some());
    assert!(simulation.run_until(mins(3), is_drained)?);
    assert!(simulation.run_until(mins(5), |world| !is_drained(world))?);
    assert!(!simulation.run_until(mins(10), |world| world.running_on(0).next().is_none() || !is_cordoned(world, 0))?);
    assert!(record(&simulation.world(), 0).outcome.as_ref().is_some_and(|outcome| outcome.closed));
    Ok(())
}

#[test]
fn a_new_root_volume_is_gated_although_muster_missed_the_end_of_the_first_launch() -> Result {
    for first_event_lost in [0.0, 1.0] {
        let simulation = cluster(GroupSpec::pool("web").with_hooks("muster", mins(3)), 0)?;
        simulation.world().weather.odds.event_lost = first_event_lost;
        simulation.world().weather.late_call = Some(("answer CONTINUE", secs(0)));
        simulation.world().launch(0, BootProfile::HEALTHY);
        assert!(simulation.run_until(mins(3), |world| world.weather.late_call.is_none())?);
        start_outage(&simulation, Outage::Down(Service::AutoScaling), 6);
        simulation.world().weather.odds.event_lost = 0.0;
        assert!(simulation.run_until(secs(10), |world| world.instances[0].is_in_service())?);

        simulation.world().replace_root(0);
        assert!(simulation.run_until(mins(12), |world| is_back(world) && world.node_of(0).is_some())?);
        assert_eq!(ending(&simulation.world(), 0, HookKind::Launch), CONTINUED);
    }
    Ok(())
}
