//! Work that runs although Nomad lists none for the instance.

use muster_planner::{RemainingTasks, Wait};
use muster_simulation::{
    Simulation, mins, secs,
    world::{GroupSpec, JobKind, JobSpec},
};

use crate::common::{Result, cluster, is_released, record};

/// A leaving instance whose node is down, and whose lost task Nomad has collected.
fn collected(nodes_too: bool, silent_minutes: i64) -> Result<Simulation> {
    let simulation = cluster(GroupSpec { drain_deadline: mins(10), ..GroupSpec::adopted("web") }, 2)?;
    simulation.world().cut_off(0, mins(silent_minutes));
    simulation.run_until(secs(30), |_| false)?;
    simulation.world().collect_garbage(nodes_too);
    simulation.world().terminate(0);
    Ok(simulation)
}

#[test]
fn a_node_that_is_down_waits_out_its_deadline_though_its_tasks_were_collected() -> Result {
    for nodes_too in [false, true] {
        let simulation = collected(nodes_too, 60)?;
        assert!(!simulation.run_until(mins(10), |world| is_released(world, 0))?);
        assert!(simulation.run_until(mins(10), |world| is_released(world, 0))?);
        assert_eq!(record(&simulation.world(), 0).left, Some(RemainingTasks::Unknown(Wait::NodeDown)));
    }
    Ok(())
}

#[test]
fn such_a_node_is_given_time_to_stop_them_when_it_reconnects() -> Result {
    for nodes_too in [false, true] {
        let simulation = collected(nodes_too, 2)?;
        assert!(simulation.run_until(mins(9), |world| is_released(world, 0))?);
        assert_eq!(simulation.world().running_on(0).count(), 0);
        assert_eq!(record(&simulation.world(), 0).left, None);
    }
    Ok(())
}

#[test]
fn such_a_node_is_released_as_soon_as_its_instance_stops() -> Result {
    let simulation = collected(true, 60)?;
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().kill(0, true);
    assert!(simulation.run_until(secs(20), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn a_node_with_only_the_instances_address_is_drained() -> Result {
    // The first node advertises that address, and the second has it only on its interface.
    for index in 0..2 {
        let simulation =
            cluster(GroupSpec { anonymous: true, has_custom_names: true, ..GroupSpec::adopted("web") }, 2)?;
        simulation.world().terminate(index);
        assert!(simulation.run_until(mins(3), |world| is_released(world, index))?);
        assert_eq!(simulation.world().running_on(index).count(), 0);
    }
    Ok(())
}

#[test]
fn a_poststop_task_of_failed_batch_work_is_waited_for() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 1)?;
    simulation.world().poststop_takes = mins(2);
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(1), stops_in: secs(1), hidden: false });
    simulation.run_until(secs(5), |_| false)?;
    simulation.world().terminate(0);
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().fail_batch_work(0);
    assert!(!simulation.run_until(secs(115), |world| is_released(world, 0))?);
    assert!(simulation.run_until(secs(15), |world| is_released(world, 0))?);
    Ok(())
}
