//! One thing that cannot be read holds up nothing else.

use muster_planner::{
    DisruptionReason, DisruptionRequest, Fault, FaultKind, HookKind, InstanceId, Member, Phase, Service, Wait,
};
use muster_reconciler::{
    Event, Invocation,
    ports::{Clock, PortSet},
};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, GroupSpec, World},
};

use crate::common::{Result, cluster, ending, is_cordoned, is_released, populate, record, start_outage};

#[test]
fn an_unreadable_breaker_holds_only_its_own_groups_failed_launches() -> Result {
    let simulation = cluster(GroupSpec::adopted("b"), 2)?;
    let group = simulation.world().create_group(GroupSpec::pool("a"));
    simulation.world().set_breaker_damaged(group, true);
    let failing = simulation.world().launch(group, BootProfile { script_fails: true, ..BootProfile::HEALTHY });
    simulation.run_until(mins(2), |_| false)?;
    assert!(matches!(record(&simulation.world(), failing).reason, Some(Wait::BreakerUnreadable(_))));

    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(2), |world| is_released(world, 0))?);
    assert_eq!(ending(&simulation.world(), failing, HookKind::Launch), None);
    Ok(())
}

#[test]
fn without_consul_an_outage_of_ec2_rewrites_no_record() -> Result {
    let simulation = Simulation::new(0, false);
    simulation.world().has_consul = false;
    populate(&simulation, GroupSpec::adopted("web"), 3)?;
    let before = simulation.world().table.records.clone();
    start_outage(&simulation, Outage::Down(Service::Ec2), 2);
    simulation.world().calls.clear();
    assert!(!simulation.run_until(mins(2), |world| world.table.records != before)?);
    assert!(simulation.world().calls.iter().any(|(service, _)| *service == Service::Ec2));
    Ok(())
}

#[test]
fn an_instance_in_a_warm_pool_that_cannot_be_listed_is_not_forgotten() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().park(0, mins(30));
    assert!(simulation.run_until(mins(3), |world| record(world, 0).phase == Phase::Parked)?);
    simulation.world().groups[0].hides_warm_pool = true;
    assert!(!simulation.run_until(mins(25), |world| record(world, 0).phase != Phase::Parked)?);
    assert!(simulation.run_until(mins(10), |world| record(world, 0).phase == Phase::InService)?);
    Ok(())
}

#[test]
fn a_later_releases_phase_or_disruption_request_is_kept_until_the_instance_leaves() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    let since = simulation.world().now;
    for (index, member) in simulation.world().table.records.members.values_mut().enumerate() {
        match index {
            0 => member.phase = Phase::Unknown,
            _ => member.advice = Some(DisruptionRequest::new(DisruptionReason::Unknown, since)),
        }
    }
    let before = simulation.world().table.records.clone();
    assert!(!simulation.run_until(mins(5), |world| world.table.records != before)?);

    (0..2).for_each(|index| simulation.world().terminate(index));
    let are_empty =
        |world: &World| (0..2).all(|index| is_released(world, index) && world.running_on(index).count() == 0);
    assert!(simulation.run_until(secs(120), are_empty)?);
    Ok(())
}

#[test]
fn a_node_passes_to_a_new_instance_once_its_untracked_owner_is_gone() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    {
        // As if the first one's image had been made from an instance that was detached, and later terminated.
        let world = &mut *simulation.world();
        let Some(own) = world.table.records.members.remove(&world.instances[0].id) else { panic!("no record") };
        let instance: InstanceId = "i-0123456789abcdef0".parse().unwrap();
        let owner = Member { instance: instance.clone(), phase: Phase::Untracked, agents: [].into(), ..own };
        world.table.records.members.insert(instance, owner);
    }
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(3), |world| is_released(world, 0))?);
    assert_eq!(simulation.world().running_on(0).count(), 0);
    Ok(())
}

#[test]
fn what_is_announced_while_a_group_is_halted_is_acted_on_once_its_tag_is_fixed() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().set_bad_role(0, true);
    simulation.run_until(mins(2), |_| false)?;
    simulation.world().schedule_retirement(0);
    assert!(!simulation.run_until(mins(5), |world| world.instances[0].chosen.is_some())?);
    simulation.world().set_bad_role(0, false);
    assert!(simulation.run_until(mins(2), |world| world.instances[0].chosen.is_some())?);
    Ok(())
}

/// Two instances with a rebalance recommendation. The first is cordoned, and the budget makes the second wait.
fn with_budget_used() -> Result<Simulation> {
    let simulation = cluster(GroupSpec { on_rebalance: "cordon", ..GroupSpec::adopted("web") }, 2)?;
    (0..2).for_each(|index| simulation.world().recommend_rebalance(index));
    assert!(simulation.run_until(mins(1), |world| record(world, 1).reason == Some(Wait::Deferred))?);
    assert!(simulation.run_until(mins(1), |world| is_cordoned(world, 0))?);
    Ok(simulation)
}

#[test]
fn what_was_announced_before_a_group_was_halted_is_not_forgotten() -> Result {
    let simulation = with_budget_used()?;
    let requests = |world: &World| [0, 1].map(|index| record(world, index).advice);
    let before = requests(&simulation.world());
    for is_bad in [true, false] {
        simulation.world().set_bad_role(0, is_bad);
        assert!(!simulation.run_until(mins(3), |world| requests(world) != before)?);
    }
    Ok(())
}

#[test]
fn an_instance_whose_record_cannot_be_read_counts_against_the_budget() -> Result {
    let simulation = with_budget_used()?;
    simulation.world().set_record_damaged(0, true);
    assert!(!simulation.run_until(mins(5), |world| is_cordoned(world, 1))?);
    Ok(())
}

#[test]
fn settings_that_cannot_be_used_hold_a_leaving_instance_and_show_in_its_record() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().terminate(0);
    let (link, fault) = (simulation.link(), Fault::new(Service::Nomad, FaultKind::Invalid, "NOMAD_ADDR is no URL"));
    simulation.block_on(link.sleep(secs(2)));
    let (id, deadline) = ("misconfigured".into(), simulation.world().now + mins(10));
    let invocation = Invocation { id, deadline, from_queue: false, events: vec![Event::Tick] };
    let ports = PortSet { orchestrator: Err(&fault), ..link.port_set() };
    simulation.block_on(muster_reconciler::run(ports, Default::default(), invocation));

    let world = simulation.world();
    assert!(world.now > deadline - mins(1), "the hook should keep the holder running");
    assert!(world.instances[0].hook(HookKind::Terminate).is_some_and(|hook| hook.is_pending()));
    assert_eq!(record(&world, 0).reason, Some(Wait::Unreadable(fault)));
    Ok(())
}
