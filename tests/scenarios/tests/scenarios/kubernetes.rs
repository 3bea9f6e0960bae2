//! What only Kubernetes does, against a real control plane and with the rights of `rbac.yaml`.

mod access;
mod traffic;
mod volumes;

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{
    Failure, Gate,
    HookKind::{Launch, Terminate},
    Phase, Pool, Verdict, Wait,
};
use muster_sandbox::{GroupSpec, HookSpec, Instance, Kubernetes, Sandbox, When};
use serde_json::{Value, json};

use crate::{
    everywhere::{GROUP, removed, start},
    expect::{answered, held, outlives_its_timeout, released_empty, waiting},
    job::JobSpec,
    platform::{Platform, does_nothing_to, pod_spec},
};

type Rig = Sandbox<Kubernetes>;

const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Forbids every eviction of a job's pods.
async fn protect(rig: &Rig, job: &str) -> Result<()> {
    let spec = json!({ "maxUnavailable": 0, "selector": { "matchLabels": { "job": job } } });
    rig.cluster.post(BUDGETS, json!({ "metadata": { "name": job }, "spec": spec })).await?;
    let is_counted = async || Ok(rig.cluster.get(&format!("{BUDGETS}/{job}")).await?["status"]["currentHealthy"] == 1);
    rig.eventually("the budget counts its pod", is_counted).await
}

async fn node_name(rig: &Rig, instance: &Instance) -> Result<Value> {
    Ok(rig.cluster.node(instance).await?.context("it has no node")?["metadata"]["name"].take())
}

async fn adopted(group: impl FnOnce(GroupSpec, String) -> GroupSpec) -> Result<Rig> {
    let rig = <Kubernetes as Platform>::start(Sandbox::builder().setting("MUSTER_JOIN_TIMEOUT", "20s")).await?;
    rig.aws.create_group(group(
        GroupSpec::adopted(GROUP).tag("muster:role", "kubernetes-node").tag("muster:maintenance-delay", "0s"),
        rig.cluster.start_kubelet(),
    ))?;
    Ok(rig)
}

#[tokio::test]
async fn a_budget_that_refuses_is_asked_again_and_the_hook_is_kept_alive() -> Result<()> {
    let timeout = Duration::from_secs(12);
    let group = GroupSpec::pool(GROUP).hook(HookSpec::terminate().heartbeat_timeout(timeout));
    let rig = start::<Kubernetes>(Sandbox::builder(), group).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let guarded = JobSpec::service("guarded").lingering().run_on(&rig, &[&instance]).await?;
    let free = JobSpec::service("free").run_on(&rig, &[&instance]).await?;
    protect(&rig, "guarded").await?;

    rig.aws.terminate([&instance])?;
    outlives_its_timeout(&rig, &instance, timeout).await?;
    assert!(free.was_told_to_stop(&instance) && !guarded.was_told_to_stop(&instance));
    let member = rig.member(instance.id())?;
    assert!(matches!(&member.reason, Some(Wait::TasksRunning(pods)) if pods.names[0].starts_with("default/guarded-")));
    assert_eq!(member.evacuation.and_then(|evacuation| evacuation.paused), None, "the deadline's clock stands still");

    rig.cluster.patch(&format!("{BUDGETS}/guarded"), json!({ "spec": { "maxUnavailable": 1 } })).await?;
    guarded.await_stop_signal(&rig, &instance).await?;
    held(&instance, Terminate).await?;
    guarded.let_stop()?;
    released_empty(&rig, &instance).await.map(drop)
}

#[tokio::test]
async fn a_budget_holds_until_the_deadline_and_its_pod_then_stops_with_grace() -> Result<()> {
    let rig =
        start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP).tag("muster:drain-deadline", "8s")).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let guarded = JobSpec::service("guarded").lingering().run_on(&rig, &[&instance]).await?;
    protect(&rig, "guarded").await?;

    rig.aws.terminate([&instance])?;
    guarded.await_stop_signal(&rig, &instance).await?;
    assert!(jiff::Timestamp::now() >= instance.hook(Terminate).context("no hook")?.began + Duration::from_secs(8));
    held(&instance, Terminate).await?;
    guarded.let_stop()?;
    released_empty(&rig, &instance).await.map(drop)
}

#[tokio::test]
async fn pods_that_belong_to_the_node_or_come_straight_back_do_not_hold_it() -> Result<()> {
    let rig =
        start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP).shutdown_delay(Duration::from_mins(5))).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let logs = JobSpec::system("logs").run_on(&rig, &[&instance]).await?;
    let node = node_name(&rig, &instance).await?;
    let with = |job: &str, script: &str, field: &str, value: &Value| {
        let mut spec = pod_spec(job, script, &[]);
        spec[field] = value.clone();
        spec
    };
    for (name, script, annotations) in [
        ("mirror", "sleep 600", json!({ "kubernetes.io/config.mirror": "1" })),
        ("finished", "true", json!({})),
        ("bare", "exec sleep 600", json!({})),
    ] {
        let metadata = json!({ "name": name, "annotations": annotations });
        rig.cluster.post(PODS, json!({ "metadata": metadata, "spec": with(name, script, "nodeName", &node) })).await?;
    }
    for (name, field, value) in
        [("tolerant", "tolerations", &json!([{ "operator": "Exists" }])), ("pinned", "nodeName", &node)]
    {
        let labels = json!({ "job": name });
        let template = json!({ "metadata": { "labels": labels }, "spec": with(name, "exec sleep 600", field, value) });
        let set = json!({ "metadata": { "name": name }, "spec": { "selector": { "matchLabels": labels }, "template": template } });
        rig.cluster.post("/apis/apps/v1/namespaces/default/replicasets", set).await?;
    }
    let all_started = async || {
        let pods = rig.cluster.list(PODS).await?;
        // A pod's age is known only to the second.
        let is_old = |pod: &Value| {
            let created =
                pod["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
            created.is_some_and(|created| created + Duration::from_secs(1) < jiff::Timestamp::now())
        };
        Ok(Some(pods).filter(|pods| {
            pods.len() == 6 && pods.iter().all(|pod| pod["status"]["phase"] != "Pending" && is_old(pod))
        }))
    };
    let before = rig.eventually("every pod has started", all_started).await?;

    rig.aws.terminate([&instance])?;
    answered(&rig, &instance, Terminate, Verdict::Continue).await?;
    let after = rig.cluster.list(PODS).await?;
    let spared =
        before.iter().filter(|pod| after.iter().any(|other| other["metadata"]["uid"] == pod["metadata"]["uid"]));
    let spared = Vec::from_iter(spared.filter_map(|pod| pod["metadata"]["name"].as_str()?.split('-').next()));
    assert_eq!(spared, ["finished", "logs", "mirror"]);
    assert!(logs.runs_on(&instance) && !logs.was_told_to_stop(&instance));
    assert_eq!(rig.member(instance.id())?.left, None);
    Ok(())
}

#[tokio::test]
async fn a_node_that_is_not_ready_holds_its_launch_and_in_the_end_fails_it() -> Result<()> {
    let rig =
        adopted(|group, kubelet| group.user_data(&format!("touch not-ready\n{kubelet}")).without_replacement()).await?;
    let (slow, broken) = (rig.aws.launch(GROUP)?, rig.aws.launch(GROUP)?);
    waiting(&rig, &slow, |wait| *wait == Wait::NodeNotReady).await?;
    held(&slow, Launch).await?;
    slow.host().run("rm not-ready").await?;
    answered(&rig, &slow, Launch, Verdict::Continue).await?;

    answered(&rig, &broken, Launch, Verdict::Abandon).await?;
    assert_eq!(removed(&rig, &broken).await?.failure, Some(Failure::NeverJoined(Wait::NodeNotReady)));
    Ok(())
}

#[tokio::test]
async fn a_launch_waits_for_the_daemon_sets_that_its_pool_names() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let gate = Gate { system_jobs: ["logs".to_owned()].into(), ..Gate::default() };
    rig.aws.table().put_pool(&Pool { gate, ..Pool::new(GROUP.into(), rig.cluster.start_kubelet()) })?;
    let instance = rig.aws.launch(GROUP)?;
    waiting(&rig, &instance, |wait| matches!(wait, Wait::Unhealthy(parts) if parts.names == ["DaemonSet logs"]))
        .await?;
    JobSpec::system("logs").run_on(&rig, &[&instance]).await?;
    answered(&rig, &instance, Launch, Verdict::Continue).await.map(drop)
}

#[tokio::test]
async fn nothing_done_for_a_dead_instance_touches_the_one_that_has_its_nodes_name() -> Result<()> {
    const NODE: &str = "/api/v1/nodes/ip-10-0-0-7";
    let rig =
        adopted(|group, kubelet| group.user_data(&format!("NODE_NAME=ip-10-0-0-7\n{kubelet}")).without_replacement())
            .await?;

    // While the object is still the dead one's, it is removed.
    let [first] = rig.launch_in_service(GROUP).await?;
    first.crash().await?;
    removed(&rig, &first).await?;

    // Muster hears of this death only once the name has passed on.
    let [a] = rig.launch_in_service(GROUP).await?;
    let b = rig.aws.launch_with(
        GROUP,
        muster_sandbox::Launch { user_data: When::Told, skips_hooks: true, ..Default::default() },
    )?;
    rig.cli().ok(&["pause", "--yes"]).await?;
    a.crash().await?;
    rig.cluster.delete(NODE).await?;
    b.run_user_data();
    let web = JobSpec::service("web").run_on(&rig, &[&b]).await?;
    let uid = rig.cluster.get(NODE).await?["metadata"]["uid"].take();

    rig.cli().ok(&["resume", "--yes"]).await?;
    let stale = removed(&rig, &a).await?.nodes.pop_first().context("A had no node")?;

    // And calls for it that were already on their way.
    let adapter = access::adapter(&rig).await?;
    does_nothing_to(&adapter, &stale).await?;
    assert_eq!(rig.cluster.get(NODE).await?["metadata"]["uid"], uid);
    assert_eq!(Kubernetes::takes_work(&rig, &b).await?, Some(true));
    assert!(web.runs_on(&b) && !web.was_told_to_stop(&b));
    Ok(())
}

#[tokio::test]
async fn a_node_is_opened_again_when_its_instance_comes_back() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&rig, &[&instance]).await?;
    rig.aws.enter_standby(&instance)?;
    rig.await_phase(&instance, Phase::Parked).await?;
    assert!(!web.runs_on(&instance));

    rig.aws.exit_standby(&instance)?;
    rig.eventually_within(Duration::from_mins(3), "the work is back", async || Ok(web.runs_on(&instance))).await?;
    assert_eq!(rig.cluster.node(&instance).await?.context("no node")?["metadata"]["annotations"], Value::Null);
    Ok(())
}
