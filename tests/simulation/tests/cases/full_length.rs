//! Outages, deadlines and limits, at their real length.

use std::num::NonZeroU32;

use muster_planner::{Failure, HookKind, Member, Phase, Service, Verdict, Wait};
use muster_simulation::{
    Outage, mins, play, secs,
    world::{BootProfile, EndedBy, GroupSpec, JobKind, JobSpec, Owner, World},
};

use crate::common::{CONTINUED, Result, cluster, ending, is_released, start_outage};

#[test]
fn a_seed_gives_the_same_trace_each_time_and_another_seed_another() {
    let [first, again, other] = [7, 7, 8].map(|seed| play(seed, true).trace);
    assert!(first == again && first != other);
    assert_eq!(play(7, false).answers, play(7, true).answers, "tracing changes the scenario");
}

#[test]
fn an_instance_is_drained_while_its_load_balancer_lets_it_go() -> Result {
    let simulation = cluster(GroupSpec { balancer_delay: mins(5), ..GroupSpec::adopted("web") }, 2)?;
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(4), |world| world.running_on(0).count() == 0)?);
    assert!(simulation.world().instances[0].hook(HookKind::Terminate).is_none());
    assert!(simulation.run_until(mins(5), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn thirty_leave_together_on_shared_reads_while_ec2_throttles() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 35)?;
    start_outage(&simulation, Outage::Throttled(Service::Ec2), 60);
    let start = simulation.world().now;
    (0..30).for_each(|index| simulation.world().terminate(index));
    let all_released = |world: &World| (0..30).all(|index| is_released(world, index));
    assert!(simulation.run_until(mins(20), all_released)?);

    let world = simulation.world();
    let reads = world.calls.iter().filter(|(service, at)| *service == Service::Ec2 && *at >= start).count();
    let seconds = world.now.duration_since(start).as_secs();
    assert!(reads > 0 && reads as i64 <= seconds, "{reads} reads of EC2 in {seconds} s");
    assert!(
        (0..30).all(|index| world.node_of(index).is_some_and(|node| node.allocations.len() == 1)),
        "work moved twice"
    );
    Ok(())
}

#[test]
fn failing_reads_back_off() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(2), stops_in: secs(5), hidden: false });
    start_outage(&simulation, Outage::Down(Service::Ec2), 10);
    simulation.world().calls.clear();
    simulation.world().terminate(0);
    simulation.run_until(mins(10), |_| false)?;
    // Unchecked, they would come every one to four seconds.
    let reads = simulation.world().calls.iter().filter(|(service, _)| *service == Service::Ec2).count();
    assert!((10..=600 / 5).contains(&reads), "{reads} reads of EC2 in 600 s");
    Ok(())
}

#[test]
fn tasks_that_the_token_cannot_see_are_still_told_to_stop() -> Result {
    let simulation = cluster(GroupSpec::adopted("web").with_hooks("muster", secs(30)), 0)?;
    simulation.world().add_existing_instance(0, BootProfile::HEALTHY);
    for kind in [JobKind::Service(1), JobKind::Batch(1), JobKind::System] {
        simulation.world().run_job(JobSpec { kind, stops_in: secs(30), hidden: true });
    }
    start_outage(&simulation, Outage::Filtered(Service::Nomad), 120);
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(50), |world| is_released(world, 0))?);
    assert_eq!(simulation.world().running_on(0).count(), 0);
    Ok(())
}

#[test]
fn a_node_that_could_not_join_during_an_outage_is_given_time_after_it() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 0)?;
    start_outage(&simulation, Outage::Down(Service::Nomad), 20);
    simulation.world().launch(0, BootProfile { joins_after: mins(20) + secs(30), ..BootProfile::HEALTHY });
    assert!(simulation.run_until(mins(25), |world| ending(world, 0, HookKind::Launch) == CONTINUED)?);
    Ok(())
}

#[test]
fn a_hook_is_found_again_when_its_group_is_managed_again() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 1)?;
    simulation.world().terminate(0);
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().groups[0].owner = Owner::Observed;
    assert!(!simulation.run_until(mins(2), |world| ending(world, 0, HookKind::Terminate).is_some())?);
    simulation.world().groups[0].owner = Owner::Muster;
    assert!(simulation.run_until(mins(2), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn an_outage_of_nomad_longer_than_the_deadline_releases_nothing() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: secs(90), ..GroupSpec::adopted("web") }, 2)?;
    start_outage(&simulation, Outage::Down(Service::Nomad), 20);
    simulation.world().terminate(0);
    assert!(!simulation.run_until(mins(19), |world| ending(world, 0, HookKind::Terminate).is_some())?);
    let reason = simulation.world().table.records.members.values().find_map(|member| member.reason.clone());
    assert!(matches!(reason, Some(Wait::Unreadable(fault)) if fault.service == Service::Nomad));

    assert!(simulation.run_until(mins(5), |world| is_released(world, 0))?);
    assert_eq!(simulation.world().running_on(0).count(), 0);
    Ok(())
}

#[test]
fn a_drain_of_hours_passes_from_holder_to_holder() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: mins(180), ..GroupSpec::adopted("web") }, 1)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(1), stops_in: secs(5), hidden: false });
    simulation.world().terminate(0);
    assert!(!simulation.run_until(mins(179), |world| ending(world, 0, HookKind::Terminate).is_some())?);
    assert!(simulation.run_until(mins(5), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn a_deadline_beyond_the_global_timeout_is_brought_forward() -> Result {
    let simulation = cluster(GroupSpec::adopted("web").with_hooks("muster", secs(30)), 1)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(1), stops_in: secs(60), hidden: false });
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(50), |world| is_released(world, 0))?);
    assert_eq!(simulation.world().running_on(0).count(), 0);
    Ok(())
}

#[test]
fn the_breaker_holds_the_fourth_failure_until_a_launch_succeeds() -> Result {
    const ABANDONED: Option<EndedBy> = Some(EndedBy::Muster(Verdict::Abandon));
    let simulation = cluster(GroupSpec::pool("web"), 0)?;
    let launch = |script_fails| simulation.world().launch(0, BootProfile { script_fails, ..BootProfile::HEALTHY });
    for _ in 0..3 {
        let index = launch(true);
        assert!(simulation.run_until(mins(2), |world| ending(world, index, HookKind::Launch) == ABANDONED)?);
    }

    let held = launch(true);
    assert!(!simulation.run_until(mins(30), |world| ending(world, held, HookKind::Launch).is_some())?);
    {
        let world = simulation.world();
        let member = &world.table.records.members[&world.instances[held].id];
        assert_eq!((member.phase, &member.reason), (Phase::Failed, &Some(Wait::BreakerOpen)));
        assert!(matches!(member.failure, Some(Failure::ScriptFailed(_))));
    }

    let healthy = launch(false);
    assert!(simulation.run_until(mins(2), |world| ending(world, held, HookKind::Launch) == ABANDONED)?);
    assert_eq!(ending(&simulation.world(), healthy, HookKind::Launch), CONTINUED);
    Ok(())
}

#[test]
fn a_live_update_that_silences_a_node_stops_there_even_once_that_node_is_gone() -> Result {
    let mut group = GroupSpec::pool("web");
    group.pool.iter_mut().for_each(|pool| pool.live_batch = NonZeroU32::new(1));
    let simulation = cluster(group, 0)?;
    (0..3).for_each(|_| _ = simulation.world().launch(0, BootProfile::HEALTHY));
    simulation.run_until(mins(3), |_| false)?;
    let updated = |world: &World| {
        let was_begun = |member: &&Member| member.history.iter().any(|step| step.phase == Phase::Updating);
        world.table.records.members.values().filter(was_begun).count()
    };

    simulation.world().change_recipe(0);
    assert!(simulation.run_until(mins(2), |world| updated(world) == 1)?);
    simulation.later(BootProfile::HEALTHY.script_takes, |world| world.cut_off(0, mins(60)));
    simulation.run_until(mins(5), |_| false)?;
    simulation.world().kill(0, false);
    assert!(!simulation.run_until(mins(10), |world| updated(world) > 1)?);

    simulation.world().change_recipe(0);
    assert!(simulation.run_until(mins(5), |world| updated(world) == 3)?);
    Ok(())
}

#[test]
fn a_spot_warning_amid_thirty_throttled_drains_stops_work_and_then_system_tasks_in_time() -> Result {
    for is_draining in [false, true] {
        let simulation = cluster(GroupSpec::adopted("web"), 31)?;
        for kind in [JobKind::Batch(31), JobKind::System] {
            simulation.world().run_job(JobSpec { kind, stops_in: mins(60), hidden: false });
        }
        start_outage(&simulation, Outage::Throttled(Service::Ec2), 60);
        simulation.run_until(secs(5), |_| false)?;
        (usize::from(!is_draining)..31).for_each(|index| simulation.world().terminate(index));
        simulation.run_until(secs(30), |_| false)?;

        let warned = simulation.world().now;
        simulation.world().interrupt(0);
        simulation.run_until(secs(119), |_| false)?;
        let world = simulation.world();
        let ordered = |job| {
            let own = world.node_of(0).into_iter().flat_map(|node| &node.allocations).find(|one| one.job == job);
            own.and_then(|one| one.ordered).map(|ordered| ordered.duration_since(warned).as_secs())
        };
        // Batch work is stopped five seconds ahead of the drain, for its rerun.
        assert!(matches!((ordered(1), ordered(2)), (Some(40..=44), Some(90..=100))), "{:?}", (ordered(1), ordered(2)));
    }
    Ok(())
}
