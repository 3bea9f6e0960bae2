//! The quorum, when tags and records cannot be trusted.

use muster_planner::{Phase, RaftGroup, Service, Wait};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, GroupSpec},
};

use crate::common::{Result, cluster, is_released, populate, record, start_outage};

fn servers(raft_group: RaftGroup) -> GroupSpec {
    GroupSpec::adopted("servers").of_servers(&[raft_group], 0)
}

#[test]
fn a_server_that_the_quorum_needs_outlasts_its_hook_and_goes_when_it_can() -> Result {
    let group = GroupSpec::adopted("servers").with_hooks("muster", secs(30)).of_servers(&[RaftGroup::Orchestrator], 0);
    let simulation = cluster(GroupSpec { retains: true, ..group }, 3)?;
    (0..2).for_each(|index| simulation.world().terminate(index));
    assert!(!simulation.run_until(mins(90), |world| !world.instances[1].is_alive())?);
    assert_eq!(simulation.world().voters(RaftGroup::Orchestrator), [1, 2]);
    let reason =
        simulation.world().table.records.members.values().nth(1).map(|member| (member.phase, member.reason.clone()));
    assert_eq!(reason, Some((Phase::Drained, Some(Wait::Quorum("Nomad".into())))));

    simulation.world().launch(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(5), |world| world.voters(RaftGroup::Orchestrator) == [2, 3])?);
    Ok(())
}

#[test]
fn servers_are_guarded_though_their_tags_call_them_clients() -> Result {
    for (raft_group, anonymous) in
        [(RaftGroup::Orchestrator, false), (RaftGroup::Orchestrator, true), (RaftGroup::Registry, false)]
    {
        let simulation = cluster(GroupSpec { has_mistyped_role_key: true, anonymous, ..servers(raft_group) }, 3)?;
        (0..2).for_each(|index| simulation.world().terminate(index));
        assert!(simulation.run_until(mins(5), |world| is_released(world, 0) || is_released(world, 1))?);
        assert!(!simulation.run_until(mins(10), |world| is_released(world, 0) && is_released(world, 1))?);
    }
    Ok(())
}

#[test]
fn at_a_capacity_of_zero_a_server_that_stays_holds_the_others_only_if_it_has_a_node() -> Result {
    for takes_work in [false, true] {
        let group = GroupSpec { has_mistyped_role_key: true, takes_work, ..servers(RaftGroup::Orchestrator) };
        let simulation = cluster(group, 3)?;
        simulation.world().scale_to_zero(0);
        (0..2).for_each(|index| simulation.world().terminate(index));
        let have_left = simulation.run_until(mins(10), |world| is_released(world, 0) && is_released(world, 1))?;
        assert_eq!(have_left, !takes_work);
    }
    Ok(())
}

#[test]
fn a_server_whose_record_cannot_be_read_counts_as_lost() -> Result {
    let simulation = cluster(servers(RaftGroup::Orchestrator), 5)?;
    simulation.world().set_record_damaged(0, true);
    simulation.world().terminate(1);
    assert!(!simulation.run_until(mins(5), |world| is_released(world, 1))?);
    let damaged = simulation.world().instances[0].id.clone();
    assert_eq!(record(&simulation.world(), 1).reason, Some(Wait::ServerLeaving(damaged)));

    simulation.world().set_record_damaged(0, false);
    assert!(simulation.run_until(mins(2), |world| is_released(world, 1))?);
    Ok(())
}

#[test]
fn a_client_leaves_though_it_cannot_be_learnt_whether_consul_has_it_as_a_server() -> Result {
    for (has_consul, down) in [(true, Service::Consul), (false, Service::Ec2)] {
        let simulation = Simulation::new(0, false);
        simulation.world().has_consul = has_consul;
        populate(&simulation, GroupSpec::adopted("web"), 2)?;
        start_outage(&simulation, Outage::Down(down), 30);
        simulation.world().terminate(0);
        assert!(simulation.run_until(mins(4), |world| is_released(world, 0))?, "{down} is down");
    }
    Ok(())
}

#[test]
fn a_server_with_a_name_of_its_own_is_bound_to_its_peer_while_it_awaits_its_replacement() -> Result {
    let image = BootProfile { joins_after: BootProfile::NEVER, ..BootProfile::HEALTHY };
    let simulation = Simulation::new(0, false);
    let group =
        simulation.world().create_group(GroupSpec { anonymous: true, image, ..servers(RaftGroup::Orchestrator) });
    (0..3).for_each(|_| _ = simulation.world().add_existing_instance(group, BootProfile::HEALTHY));
    simulation.run_until(secs(20), |_| false)?;
    start_outage(&simulation, Outage::Down(Service::Ec2), 3);
    simulation.world().ask_to_replace(0);
    assert!(simulation.run_until(mins(2), |world| record(world, 0).phase == Phase::Cordoned)?);
    assert!(record(&simulation.world(), 0).peers.is_empty());
    assert!(simulation.run_until(mins(5), |world| !record(world, 0).peers.is_empty())?);
    assert_eq!(record(&simulation.world(), 0).reason, Some(Wait::Replacement));
    Ok(())
}
