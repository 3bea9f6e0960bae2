//! Muster's own calls, which time out and then arrive after later ones.

use muster_simulation::{
    mins, secs,
    world::{BootProfile, GroupSpec, World},
};

use crate::common::{Result, cluster, is_cordoned, is_released};

#[test]
fn no_drain_begins_while_an_uncordon_may_still_arrive() -> Result {
    let simulation = cluster(GroupSpec { on_rebalance: "cordon", ..GroupSpec::adopted("web") }, 3)?;
    simulation.world().settings.rebalance_hold = mins(1);
    simulation.world().weather.late_call = Some(("restore", secs(15)));
    simulation.world().recommend_rebalance(0);
    assert!(simulation.run_until(mins(3), |world| world.weather.late_call.is_none())?);

    (0..2).for_each(|index| simulation.world().terminate(index));
    assert!(!simulation.run_until(secs(15), |world| world.running_on(1).any(|task| task.ordered.is_some()))?);
    assert!(simulation.run_until(mins(4), |world| is_released(world, 0) && is_released(world, 1))?);
    assert!(simulation.world().node_of(0).is_some_and(|node| node.allocations.len() == 1), "work moved twice");
    Ok(())
}

#[test]
fn a_cordon_that_arrives_after_the_instance_is_back_is_lifted() -> Result {
    let simulation = cluster(GroupSpec { stops_warm: false, ..GroupSpec::adopted("web") }, 0)?;
    simulation.world().add_existing_instance(0, BootProfile::HEALTHY);
    simulation.run_until(mins(2), |_| false)?;
    simulation.world().weather.late_call = Some(("cordon", secs(55)));
    simulation.world().park(0, secs(1));
    assert!(simulation.run_until(secs(50), |world| world.instances[0].is_in_service() && !is_cordoned(world, 0))?);
    assert!(simulation.run_until(secs(60), |world| is_cordoned(world, 0))?);
    assert!(simulation.run_until(mins(2), |world| !is_cordoned(world, 0))?);
    Ok(())
}

#[test]
fn an_absence_is_seen_although_the_answer_that_let_the_instance_in_was_lost() -> Result {
    let absences: [fn(&mut World); 3] =
        [|world| world.stand_by(0, mins(10)), |world| world.park(0, mins(10)), |world| world.replace_root(0)];
    for leave in absences {
        let simulation = cluster(GroupSpec { balancer_delay: mins(2), ..GroupSpec::adopted("web") }, 0)?;
        // Without the event's token, a refusal of the next try does not show that the hook is over.
        simulation.world().weather.odds.event_lost = 1.0;
        simulation.world().weather.late_call = Some(("answer CONTINUE", secs(0)));
        simulation.world().launch(0, BootProfile::HEALTHY);
        assert!(simulation.run_until(mins(2), |world| world.instances[0].is_in_service())?);
        leave(&mut simulation.world());
        assert!(simulation.run_until(secs(30), |world| is_cordoned(world, 0))?);
    }
    Ok(())
}

#[test]
fn calls_go_on_during_a_slow_commit() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 30)?;
    simulation.world().commit_takes = secs(6);
    (0..20).for_each(|index| simulation.world().terminate(index));
    assert!(simulation.run_until(mins(1), |world| (0..20).any(|index| is_cordoned(world, index)))?);
    assert!(simulation.run_until(secs(3), |world| (0..20).all(|index| is_cordoned(world, index)))?);
    Ok(())
}
