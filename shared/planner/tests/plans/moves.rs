//! Moving services.

use std::sync::Arc;

use insta::assert_snapshot;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{workload::*, *};

use crate::example::{Example, NOW, ago, ahead, id, node_id};

/// Each node has this much memory, and each copy asks for all of it.
const MEMORY: Resources = Resources { cpu: 0, cores: 0, memory: 1024, disk: 0, allocations: 0 };

/// One job, `web`, in a cluster whose instance 1 is draining.
struct Work {
    cluster: Example,
    job: Job,
    group: TaskGroup,
    copies: Vec<Allocation>,
    /// When all that was read.
    read: Timestamp,
}

impl Work {
    /// A service with a healthy copy on each of the first `count` nodes.
    fn service(count: u8, nodes: u8) -> Self {
        let mut cluster = Example::clients(nodes);
        cluster.draining(1, ahead(3540));
        cluster.node(1).drain = None;
        cluster.run(1, &["web[0]"]);
        let job = Job {
            id: JobId { namespace: "default".into(), name: "web".into() },
            kind: JobKind::Service,
            is_stopped: false,
            version: 1,
            modify_index: 1,
            groups: [].into(),
            may_stop: true,
            may_scale: true,
            deployment: Deployment::Settled,
        };
        let requirements = Requirements { datacenters: vec!["*".into()], resources: MEMORY, ..Requirements::default() };
        let group = TaskGroup {
            count: count.into(),
            max_parallel: 1,
            requirements: requirements.into(),
            ..TaskGroup::default()
        };
        let copy = |n: u8| Allocation {
            id: format!("copy-{n}").into(),
            job: job.id.clone(),
            group: "main".into(),
            index: (n - 1).into(),
            node: node_id(n),
            version: 1,
            created: ago(3000),
            changed: ago(3000),
            desired: Desired::Run,
            status: Status::Running,
            is_healthy: Some(true),
            is_canary: false,
            is_retry: false,
            usage: Usage { resources: MEMORY, ..Usage::default() },
        };
        Self { cluster, copies: (1..=count).map(copy).collect(), job, group, read: NOW }
    }

    fn plan(self) -> String {
        let Self { mut cluster, mut job, group, copies, read } = self;
        let spec = |node: &Node| {
            let (id, takes_work) = (node.id.clone(), !node.cordoned);
            Arc::new(NodeSpec { id, takes_work, resources: MEMORY, ..NodeSpec::default() })
        };
        job.groups.insert("main".into(), group);
        let parts = WorkloadParts {
            scope: WorkloadScope { nodes: [node_id(1)].into(), jobs: [job.id.clone()].into(), everything: false },
            nodes: cluster.nodes.values().map(spec).collect(),
            allocations: copies,
            jobs: vec![job],
            ..WorkloadParts::default()
        };
        cluster.observed.workload = Seen { last: Some((Some(parts.into()), read)), fault: None };
        cluster.plan()
    }
}

#[test]
fn a_copy_with_room_is_recorded_and_stopped() {
    assert_snapshot!(Work::service(2, 3).plan(), @r"
    store i-1
      deadline: 12:59:00Z
      also changed: moves, outcome
    do: stop allocation copy-1
    keep the lease
    ");
}

#[test]
fn a_copy_without_room_stays() {
    assert_snapshot!(Work::service(2, 2).plan(), @r#"
    store i-1
      waits: there is no room for "default/web.main": memory is short, and it needs 1024 MB
      deadline: 12:59:00Z
      also changed: moves
    keep the lease
    "#);
}

#[test]
fn a_group_can_ask_not_to_wait_for_room() {
    let mut work = Work::service(2, 2);
    work.cluster.group.on_no_room = NoRoomPolicy::Drain;
    assert_snapshot!(work.plan(), @r"
    store i-1
      deadline: 12:59:00Z
      also changed: moves, outcome
    do: stop allocation copy-1
    keep the lease
    ");
}

#[test]
fn at_the_deadline_the_drain_is_sent_with_no_room() {
    let mut work = Work::service(2, 2);
    work.cluster.member(1).deadline = Some(NOW);
    assert_snapshot!(work.plan(), @r"
    store i-1
      deadline: 12:00:00Z
      also changed: evacuation, outcome
    do: drain node node-1 by 12:00:00Z
    keep the lease
    ");
}

#[test]
fn an_unhealthy_copy_elsewhere_holds_the_next() {
    let mut work = Work::service(2, 3);
    work.copies[1].is_healthy = Some(false);
    assert_snapshot!(work.plan(), @r#"
    store i-1
      waits: "default/web.main" has a copy that is failing or has no node, so no further copy is stopped
      deadline: 12:59:00Z
      also changed: moves
    keep the lease
    "#);
}

#[test]
fn without_the_right_to_stop_a_node_whose_services_fit_is_drained() {
    let mut work = Work::service(2, 3);
    work.job.may_stop = false;
    assert_snapshot!(work.plan(), @r"
    store i-1
      deadline: 12:59:00Z
      also changed: evacuation, moves
    do: drain node node-1 by 12:59:00Z
    keep the lease
    ");
}

#[test]
fn a_surge_is_stored_and_the_count_raised_before_anything_stops() {
    let mut work = Work::service(1, 2);
    work.group.surge = Some(Ok(()));
    assert_snapshot!(work.plan(), @r#"
    store i-1
      waits: "default/web.main" is getting an extra copy, which must be healthy before the old one stops
      deadline: 12:59:00Z
      also changed: moves
    store the surge of default/web, from 1
    do: scale "default/web.main" to 2
    keep the lease
    "#);
}

#[test]
fn a_copy_waits_for_one_that_another_drain_is_about_to_stop() {
    let mut work = Work::service(2, 4);
    work.cluster.node(2).drain = Some(Drain { deadline: ahead(600), scope: Scope::Work });
    assert_snapshot!(work.plan(), @r#"
    store i-1
      waits: "default/web.main" has a copy that is moving or not healthy yet, so its next copy waits
      deadline: 12:59:00Z
      also changed: moves
    keep the lease
    "#);
}

#[test]
fn a_copy_of_the_version_before_a_deployment_needs_room_for_that_version() {
    let mut work = Work::service(2, 2);
    (
        work.job.version,
        std::sync::Arc::make_mut(&mut work.group.requirements).resources.memory,
        work.copies[1].usage.resources.memory,
    ) = (2, 512, 512);
    assert_snapshot!(work.plan(), @r#"
    store i-1
      waits: there is no room for "default/web.main": memory is short, and it needs 1024 MB
      deadline: 12:59:00Z
      also changed: moves
    keep the lease
    "#);
}

#[test]
fn only_a_second_slow_read_is_believed() {
    let plan = |took| {
        let mut work = Work::service(2, 3);
        (work.read, work.cluster.observed.workload_took) = (ago(20), took);
        work.plan()
    };
    let slow = SignedDuration::from_secs(20);
    assert!(!plan([SignedDuration::ZERO, slow]).contains("do: stop"));
    assert!(plan([slow, slow]).contains("do: stop"));
}

#[test]
fn a_count_is_not_restored_if_that_would_deploy_a_failed_version_again() {
    let plan = |version| {
        let mut work = Work::service(2, 3);
        let (job, group, since) = (work.job.id.clone(), "main".into(), ago(50));
        let surge = Surge {
            job,
            group,
            count: 1,
            job_index: 0,
            instance: id(1),
            since,
            sent: since,
            ending: true,
            doubted: None,
        };
        (work.job.deployment, work.job.version, work.group.surge_mark) =
            (Deployment::Failed, version, Some(surge.mark()));
        work.copies[1].is_healthy = Some(false);
        work.cluster.records.surges.insert(surge.job.clone(), surge);
        work.plan()
    };
    assert!(plan(1).contains(r#"do: scale "default/web.main" to 1"#));
    assert!(!plan(2).contains("do: scale"));
}

#[test]
fn a_chosen_copy_whose_surge_has_gone_gets_a_new_one() {
    let mut work = Work::service(1, 2);
    work.group.surge = Some(Ok(()));
    let (job, allocation) = ("default/web.main".into(), work.copies[0].id.clone());
    let chosen = WorkOutcome { job, allocation, fate: Fate::Stopping, no_surge: None };
    work.cluster.member(1).outcome.iter_mut().for_each(|outcome| outcome.work.push(chosen.clone()));
    let plan = work.plan();
    assert!(plan.contains("do: scale") && !plan.contains("do: stop"), "{plan}");
}

#[test]
fn the_only_server_that_is_a_client_too_waits_for_its_successor() {
    let mut work = Work::service(1, 1);
    work.cluster.group.roles = [Role::NomadServer].into();
    work.cluster.member(1).roles.insert(Role::NomadServer);
    let plan = work.plan();
    assert!(plan.contains("no other node takes work") && !plan.contains("do: stop"), "{plan}");
}

#[test]
fn copies_whose_stops_are_sent_again_do_not_count_on_the_same_room() {
    let stops = |nodes| {
        let mut work = Work::service(3, nodes);
        (work.copies[1].node, work.group.max_parallel) = (node_id(1), 2);
        for (allocation, fate) in [("copy-0", Fate::Moved), ("copy-1", Fate::Stopping), ("copy-2", Fate::Stopping)] {
            let (job, allocation) = ("default/web.main".into(), allocation.into());
            let known = WorkOutcome { job, allocation, fate, no_surge: None };
            work.cluster.member(1).outcome.iter_mut().for_each(|outcome| outcome.work.push(known.clone()));
        }
        work.plan().matches("do: stop").count()
    };
    assert_eq!([stops(3), stops(4)], [1, 2]);
}

#[test]
fn the_work_of_an_interrupted_departure_does_not_wait_for_the_next_drain() {
    let mut cluster = Example::clients(2);
    let (job, allocation) = ("default/render.main".into(), "copy-1".to_owned().into());
    let work = vec![WorkOutcome { job, allocation, fate: Fate::Rerun, no_surge: None }];
    cluster.member(1).outcome = Some(DepartureOutcome { work, ..DepartureOutcome::new(Cause::Terminating, ago(600)) });
    cluster.leaving(1, Phase::Cordoned);
    let request = DisruptionRequest::new(DisruptionReason::Operator, ago(70));
    cluster.member(1).advice = Some(DisruptionRequest { begun: Some(ago(70)), accepted: true, ..request });
    cluster.member(1).departure.iter_mut().for_each(|departure| departure.since = ago(300));
    cluster.observed.workload = Seen { last: None, fault: None };
    let plan = cluster.plan();
    assert!(plan.contains("its replacement is not in service yet"), "{plan}");
    assert!(plan.contains("read: Workload") && plan.contains("do: announce"), "{plan}");
}

#[test]
fn a_copy_waits_for_a_workload_that_shows_what_a_finished_drain_has_stopped() {
    for (drained, is_stopped) in [(NOW, false), (ago(5), true)] {
        let mut work = Work::service(2, 4);
        work.cluster.draining(2, NOW);
        (work.cluster.node(2).drain, work.read) = (None, ago(1));
        let effect = Effect::Drain(node_id(2), Drain { scope: Scope::Work, deadline: drained });
        let attempt = Attempt { effect: effect.clone(), outcome: Outcome::Done, ended: drained, retry: NOW, tries: 1 };
        work.cluster.observed.attempts.insert(effect.target(), attempt);
        let plan = work.plan();
        assert_eq!(plan.contains("do: stop allocation copy-1"), is_stopped, "{plan}");
    }
}
