//! What it costs to read a large cluster and to make one whole plan that sizes its groups.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Cause, Effect, Facts, Group, HookKind, HookSpec, Host, InstanceId, Layout, LifecycleState, Location, Member,
    Observed, Phase, Pools, ROLE_TAG, RaftGroup, Records, SCALE_IN_AFTER_TAG, SCALING_TAG, Seen, Settings, Zone, plan,
    workload::WorkloadScope,
};
use muster_reconciler::ports::orchestrator::{OrchestratorCore, WorkControl};

use crate::{
    large_cluster::{self, CLASSES, COPIES_PER_JOB, Cost, Task, class_of, instance_id, node_id},
    report::Row,
    stand_in::Samples,
};

const ZONES: usize = 3;
/// With no delay, the first plan goes as far as cordoning what is not needed.
const TAGS: [(&str, &str); 3] = [(ROLE_TAG, "nomad-client"), (SCALING_TAG, "on"), (SCALE_IN_AFTER_TAG, "0s")];

pub async fn measure(samples: &Samples) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (direction, waiting_jobs) in [("grow", 100), ("shrink", 0)] {
        let task = |size, times: usize| {
            let task = Task::Decide {
                nodes: 1_000 * times,
                waiting_jobs: waiting_jobs * times,
                copies_per_job: COPIES_PER_JOB,
            };
            (format!("Deciding to {direction} {size} nodes"), task)
        };
        rows.extend(large_cluster::compare(samples, [task("1,000", 1), task("10,000", 10)], 2.0).await?);
    }
    // The costliest case, as with dispatched batch work: each allocation has a job of its own to read.
    let task = Task::Decide { nodes: 1_000, waiting_jobs: 1_000, copies_per_job: 1 };
    rows.extend(large_cluster::describe(samples, "Deciding to grow 1,000 nodes that run 20,000 jobs", task).await?);
    Ok(rows)
}

/// What the measured process does: a cold read of Nomad, and then the plan. What AWS would say is made up in memory.
pub async fn decide(nodes: usize, waiting_jobs: usize) -> Result<Cost> {
    let nomad = large_cluster::connect()?;
    let (listed, _) = nomad.nodes(None).await?;
    let workload = nomad.workload(&WorkloadScope { everything: true, ..WorkloadScope::default() }).await?;
    ensure!(workload.queued().count() == waiting_jobs, "the jobs that wait were not all read");
    // The nodes are copies of one that has just registered, and by then they have all settled.
    let now = Timestamp::now() + SignedDuration::from_hours(1);
    let (groups, records) = groups_on_record(nodes, now - SignedDuration::from_hours(2))?;
    let observed =
        Observed { nodes: seen(listed.into(), now), workload: seen(Some(workload), now), ..answers(groups, now) };

    let plan = plan(Facts { records: &records, notices: &[], observed: &observed, settings: Settings::default(), now });
    let is_expected = |effect: &Effect| match effect {
        Effect::Raise(..) => waiting_jobs > 0,
        Effect::Cordon(_) => waiting_jobs == 0,
        _ => false,
    };
    let unread = plan.reads.keys().next();
    plan.effects
        .iter()
        .find(|effect| is_expected(effect))
        .with_context(|| format!("no decision; it reads {unread:?}"))?;
    Cost::so_far()
}

/// A group for each class of node, and a record for each instance.
fn groups_on_record(nodes: usize, launched: Timestamp) -> Result<(Vec<Group>, Records)> {
    let zone = |number: usize| Zone::from(format!("zone-{}", number % ZONES));
    let tag = |key: &str| TAGS.iter().find(|(own, _)| *own == key).map(|(_, value)| *value);
    let mut groups = Vec::from_iter((0..CLASSES).map(|class| Group {
        layout: Layout { max: nodes, zones: (0..ZONES).map(zone).collect(), ..Layout::default() },
        ..Group::new(format!("class-{class}").into(), tag, [].into())
    }));
    let mut records = Records::default();
    for node in 0..nodes {
        let (instance, group): (InstanceId, _) = (instance_id(node).parse()?, &mut groups[class_of(node)]);
        let location = Location { zone: zone(group.instances.len()), instance_type: "m".into(), is_protected: false };
        group.layout.instances.insert(instance.clone(), location);
        group.instances.insert(instance.clone(), LifecycleState::InService);
        group.desired = Some(group.instances.len());
        let mut member = Member::new(instance.clone(), group.name.clone(), Phase::InService, Cause::Found, launched);
        (member.roles, member.managed) = (group.roles.clone(), true);
        member.host = Some(Host { launched, address: None, name: None });
        member.nodes.insert(node_id(node).into());
        records.members.insert(instance, member);
    }
    Ok((groups, records))
}

/// The other reads of a cluster in which all is well.
fn answers(groups: Vec<Group>, now: Timestamp) -> Observed {
    let hooks = [("muster-launch", HookKind::Launch), ("muster-terminate", HookKind::Terminate)].map(|(name, kind)| {
        let (heartbeat_timeout, global_timeout) = (SignedDuration::from_mins(5), SignedDuration::from_hours(8));
        HookSpec { name: name.into(), kind, heartbeat_timeout, global_timeout }
    });
    let names = || groups.iter().map(|group| group.name.clone());
    Observed {
        hooks: names().map(|name| (name, seen(hooks.to_vec(), now))).collect(),
        rollouts: names().map(|name| (name, seen(None, now))).collect(),
        may_resize: names().map(|name| (name, seen(true, now))).collect(),
        servers: [RaftGroup::Orchestrator, RaftGroup::Registry].map(|raft| (raft, seen(Vec::new(), now))).into(),
        agents: seen(None, now),
        pools: seen(Pools::new(), now),
        roll_orders: seen(Vec::new(), now),
        groups: seen(groups.into(), now),
        ..Observed::default()
    }
}

fn seen<T>(value: T, now: Timestamp) -> Seen<T> {
    Seen { last: Some((value, now)), fault: None }
}
