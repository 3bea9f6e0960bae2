//! What an operator can tell Muster, and what Muster reports.

use muster_planner::{HookKind, Metric, RemainingTasks, Service, Wait};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, GroupSpec, JobKind, JobSpec, World},
};

use crate::common::{Result, cluster, ending, is_released, record, start_outage};

const BATCH: JobSpec = JobSpec { kind: JobKind::Batch(1), stops_in: secs(5), hidden: false };

fn metric_values(simulation: &Simulation, wanted: Metric) -> Vec<f64> {
    simulation.world().figures.iter().filter(|(metric, _)| *metric == wanted).map(|(_, value)| *value).collect()
}

#[test]
fn a_pause_keeps_hooks_alive_starts_nothing_and_loses_nothing() -> Result {
    let simulation = cluster(GroupSpec::pool("web"), 2)?;
    simulation.world().set_paused(true);
    simulation.world().terminate(0);
    simulation.world().schedule_retirement(1);
    let new = simulation.world().launch(0, BootProfile::HEALTHY);
    let has_started = |world: &World| {
        (0..2).any(|index| world.node_of(index).is_some_and(|node| node.listed.cordoned))
            || world.node_of(new).is_some()
            || !world.instances[1].is_in_service()
            || ending(world, 0, HookKind::Terminate).or(ending(world, new, HookKind::Launch)).is_some()
    };
    assert!(!simulation.run_until(mins(30), has_started)?);
    assert!(simulation.world().table.records.members.values().all(|member| member.reason == Some(Wait::Paused)));
    assert_eq!(metric_values(&simulation, Metric::StuckHooks).last(), Some(&2.0));

    simulation.world().set_paused(false);
    let is_done =
        |world: &World| is_released(world, 0) && world.instances[new].is_in_service() && !world.instances[1].is_alive();
    assert!(simulation.run_until(mins(10), is_done)?);
    Ok(())
}

#[test]
fn a_hook_that_runs_out_during_a_pause_is_answered_and_reported() -> Result {
    let simulation = cluster(GroupSpec::adopted("web").with_hooks("muster", secs(30)), 1)?;
    simulation.world().set_paused(true);
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(49), |world| is_released(world, 0))?);
    simulation.world().set_paused(false);
    simulation.run_until(mins(5), |_| false)?;
    assert_eq!(metric_values(&simulation, Metric::ForcedDrains), [1.0]);
    let left = simulation.world().table.records.members.values().find_map(|member| member.left.clone());
    assert_eq!(left, Some(RemainingTasks::Unknown(Wait::Paused)));
    Ok(())
}

#[test]
fn a_drain_that_ends_during_a_pause_raises_no_alarm() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: mins(2), ..GroupSpec::adopted("web") }, 2)?;
    simulation.world().terminate(0);
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().set_paused(true);
    assert!(!simulation.run_until(mins(5), |world| is_released(world, 0))?);
    simulation.world().set_paused(false);
    assert!(simulation.run_until(mins(1), |world| is_released(world, 0))?);
    assert_eq!(metric_values(&simulation, Metric::ForcedDrains), [0.0; 0]);
    Ok(())
}

#[test]
fn an_order_to_replace_keeps_the_date_of_a_retirement() -> Result {
    let [order, announce]: [fn(&mut World, usize); 2] = [World::ask_to_replace, World::schedule_retirement];
    for steps in [[order, announce], [announce, order]] {
        let simulation = cluster(GroupSpec::adopted("web"), 1)?;
        simulation.world().set_paused(true);
        for step in steps {
            step(&mut simulation.world(), 0);
            simulation.run_until(mins(2), |_| false)?;
        }
        assert!(simulation.world().table.records.members.values().any(|member| member.advice.unwrap().due().is_some()));
    }
    Ok(())
}

#[test]
fn a_long_pause_does_not_put_a_drain_ahead_of_its_replacement() -> Result {
    let simulation = cluster(GroupSpec::pool("web"), 1)?;
    simulation.world().ask_to_replace(0);
    assert!(simulation.run_until(mins(2), |world| world.instances.len() == 2)?);
    simulation.world().set_paused(true);
    simulation.run_until(mins(70), |_| false)?;
    simulation.world().set_paused(false);
    assert!(simulation.run_until(mins(5), |world| world.running_on(0).all(|task| task.ordered.is_some()))?);
    assert!(simulation.world().node_of(1).is_some());
    Ok(())
}

#[test]
fn a_hook_that_cannot_be_put_on_record_is_kept_alive_and_counts_as_stuck() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 1)?;
    let records = std::mem::take(&mut simulation.world().table.records.members);
    simulation.world().table.records.unreadable.extend(records.into_keys().map(|id| (id, "it is newer".into())));
    simulation.world().terminate(0);
    assert!(!simulation.run_until(mins(12), |world| ending(world, 0, HookKind::Terminate).is_some())?);
    assert_eq!(metric_values(&simulation, Metric::StuckHooks).last(), Some(&1.0));
    Ok(())
}

#[test]
fn an_extension_moves_someone_elses_deadline() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: mins(2), ..GroupSpec::adopted("web") }, 1)?;
    simulation.world().run_job(BATCH);
    assert!(simulation.run_until(secs(10), |world| world.running_on(0).count() == 2)?);
    simulation.world().take_over_node(0, Some(mins(2)));
    simulation.world().terminate(0);
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().extend(0, mins(4));
    let deadline = |world: &World| world.node_of(0).and_then(|node| node.listed.drain).map(|drain| drain.deadline);
    assert!(simulation.run_until(secs(10), |world| deadline(world) > Some(world.now + mins(3)))?);
    Ok(())
}

#[test]
fn an_extension_moves_nomads_own_deadline_too() -> Result {
    let simulation = cluster(GroupSpec { drain_deadline: mins(2), ..GroupSpec::adopted("web") }, 1)?;
    simulation.world().run_job(BATCH);
    simulation.world().terminate(0);
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().extend(0, mins(4));
    let is_stopped = |world: &World| world.running_on(0).all(|task| task.ordered.is_some());
    assert!(!simulation.run_until(secs(235), is_stopped)?);
    assert!(simulation.run_until(secs(30), |world| is_released(world, 0))?);
    simulation.run_until(secs(5), |_| false)?;
    assert_eq!(metric_values(&simulation, Metric::ForcedDrains), [1.0]);
    assert!(
        matches!(metric_values(&simulation, Metric::TimeToDrain)[..], [seconds] if (295.0..315.0).contains(&seconds))
    );
    Ok(())
}

#[test]
fn an_outage_is_not_added_to_an_extension_or_to_someone_elses_deadline() -> Result {
    let gives_time: [fn(&mut World); 2] =
        [|world| world.extend(0, mins(12)), |world| world.take_over_node(0, Some(mins(12)))];
    for give_time in gives_time {
        let simulation = cluster(GroupSpec { drain_deadline: mins(1), ..GroupSpec::adopted("web") }, 1)?;
        simulation.world().run_job(BATCH);
        simulation.world().terminate(0);
        simulation.run_until(secs(10), |_| false)?;
        give_time(&mut simulation.world());
        let until = simulation.world().now + mins(12);
        simulation.run_until(mins(1), |_| false)?;
        start_outage(&simulation, Outage::Down(Service::Nomad), 8);
        simulation.run_until(mins(10), |_| false)?;
        assert_eq!(record(&simulation.world(), 0).deadline, Some(until));
    }
    Ok(())
}

#[test]
fn launches_breakers_and_failed_reads_are_counted() -> Result {
    let simulation = cluster(GroupSpec::pool("web"), 0)?;
    simulation.world().launch(0, BootProfile::HEALTHY);
    simulation.run_until(mins(2), |_| false)?;
    (0..4).for_each(|_| _ = simulation.world().launch(0, BootProfile { script_fails: true, ..BootProfile::HEALTHY }));
    simulation.run_until(mins(5), |_| false)?;
    assert!(matches!(metric_values(&simulation, Metric::TimeToJoin)[..], [seconds] if (20.0..45.0).contains(&seconds)));
    assert_eq!(metric_values(&simulation, Metric::AbandonedLaunches), [1.0; 3]);
    assert_eq!(metric_values(&simulation, Metric::OpenBreakers).last(), Some(&1.0));
    assert!(metric_values(&simulation, Metric::OldestHook).last() > Some(&200.0));
    assert_eq!(
        (metric_values(&simulation, Metric::FailedReads), metric_values(&simulation, Metric::ForcedDrains)),
        (vec![], vec![])
    );
    assert!((10..=11).contains(&metric_values(&simulation, Metric::ScheduledPasses).len()));

    let now = simulation.world().now;
    simulation.world().weather.spells.push((Outage::Down(muster_planner::Service::AutoScaling), now..now + mins(1)));
    simulation.run_until(mins(1), |_| false)?;
    assert!(!metric_values(&simulation, Metric::FailedReads).is_empty());
    Ok(())
}
