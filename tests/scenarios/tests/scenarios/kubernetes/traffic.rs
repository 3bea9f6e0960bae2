//! What keeps requests answered during a drain: load balancers let go of the node, and critical pods stop last.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use muster_planner::{Balancing, Drain, HookKind::Terminate, Phase, Scope};
use muster_reconciler::ports::orchestrator::{BalancerExclusion, OrchestratorCore};
use muster_sandbox::{GroupSpec, Instance, Kubernetes, Sandbox, throughout};
use serde_json::{Value, json};

use super::{PODS, Rig, access::adapter, node_name};
use crate::{
    everywhere::{GROUP, start},
    expect::{A_WHILE, released_empty},
    job::JobSpec,
    platform::pod_spec,
};

const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

async fn label(rig: &Rig, instance: &Instance) -> Result<Value> {
    Ok(rig.cluster.node(instance).await?.context("it has no node")?["metadata"]["labels"][LABEL].take())
}

#[tokio::test]
async fn critical_pods_are_evicted_after_ordinary_ones() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").lingering().run_on(&rig, &[&instance]).await?;
    for class in ["system-cluster-critical", "system-node-critical"] {
        let mut spec = pod_spec(class, "exec sleep 600", &[]);
        (spec["nodeName"], spec["priorityClassName"]) = (node_name(&rig, &instance).await?, json!(class));
        rig.cluster.post(PODS, json!({ "metadata": { "name": class }, "spec": spec })).await?;
    }
    let all_run = async || Ok(instance.host().tasks().len() == 3);
    rig.eventually("all pods run", all_run).await?;

    rig.aws.terminate([&instance])?;
    web.await_stop_signal(&rig, &instance).await?;
    throughout(A_WHILE, "the critical pods run on", all_run).await?;
    web.let_stop()?;
    released_empty(&rig, &instance).await?;
    assert_eq!(rig.member(instance.id())?.left, None);
    Ok(())
}

#[tokio::test]
async fn the_adapter_keeps_the_time_of_its_exclusion_and_never_touches_another_persons_label() -> Result<()> {
    const NODE: &str = "/api/v1/nodes/node";
    let rig = start::<Kubernetes>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let adapter = adapter(&rig).await?;
    rig.cluster.post("/api/v1/nodes", json!({ "metadata": { "name": "node" } })).await?;
    let node = rig.eventually("the role is in force", async || Ok(adapter.nodes(None).await?.0.pop())).await?;
    let exclude = async |excluded| {
        adapter.exclude_from_balancers(&node.id, excluded).await?;
        anyhow::Ok(adapter.nodes(None).await?.0[0].balancing)
    };
    let before = Timestamp::now();
    assert_eq!(node.balancing, Balancing::Included);
    let Balancing::ExcludedSince(since) = exclude(true).await? else { bail!("it is not excluded") };
    assert!((before..=Timestamp::now()).contains(&since));

    adapter.drain(&node.id, Drain { deadline: Timestamp::MAX, scope: Scope::Work }).await?;
    adapter.cancel_drain(&node.id).await?;
    assert_eq!(adapter.nodes(None).await?.0.pop().map(|node| (node.cordoned, node.drain)), Some((true, None)));
    adapter.uncordon(&node.id).await?;
    assert_eq!(exclude(true).await?, Balancing::ExcludedSince(since));
    assert_eq!(exclude(false).await?, Balancing::Included);
    let metadata = rig.cluster.get(NODE).await?["metadata"].take();
    assert!(metadata["labels"].is_null() && metadata["annotations"].is_null(), "{metadata}");

    // An operator overwrites Muster's label, which leaves Muster's annotation behind.
    exclude(true).await?;
    rig.cluster.patch(NODE, json!({ "metadata": { "labels": { LABEL: "" } } })).await?;
    assert_eq!([exclude(true).await?, exclude(false).await?], [Balancing::Unmanaged; 2]);
    assert_eq!(rig.cluster.get(NODE).await?["metadata"]["labels"][LABEL], "");

    for gone in ["node/another-uid", "unknown/uid"] {
        adapter.exclude_from_balancers(&gone.into(), true).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_node_leaves_its_load_balancers_for_the_delay_before_its_release_and_rejoins_them_on_return() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    rig.aws.set_tag(GROUP, "muster:maintenance-delay", Some("6s"))?;
    let [leaving, resting, excluded] = rig.launch_in_service(GROUP).await?;
    let path = format!("/api/v1/nodes/{}", node_name(&rig, &excluded).await?.as_str().context("it has no name")?);
    rig.cluster.patch(&path, json!({ "metadata": { "labels": { LABEL: "true" } } })).await?;

    rig.aws.terminate([&leaving])?;
    let mut last_included = Timestamp::now();
    let is_labelled = async || {
        let asked = Timestamp::now();
        let is_labelled = leaving.hook_end(Terminate).is_some() || label(&rig, &leaving).await?.is_string();
        last_included = if is_labelled { last_included } else { asked };
        Ok(is_labelled)
    };
    rig.eventually("it is excluded", is_labelled).await?;
    // Muster takes the time just before it sends the label.
    assert!(released_empty(&rig, &leaving).await?.at >= last_included + Duration::from_secs(5));

    for instance in [&resting, &excluded] {
        rig.aws.enter_standby(instance)?;
    }
    for instance in [&resting, &excluded] {
        rig.await_phase(instance, Phase::Parked).await?;
        assert!(label(&rig, instance).await?.is_string());
        rig.aws.exit_standby(instance)?;
    }
    let is_back = async |instance: &Instance| {
        let node = rig.cluster.node(instance).await?.context("it has no node")?;
        anyhow::Ok(node["spec"]["unschedulable"] != true && rig.member(instance.id())?.phase == Phase::InService)
    };
    rig.eventually("both are back", async || Ok(is_back(&resting).await? && is_back(&excluded).await?)).await?;
    rig.eventually("Muster's label is gone", async || Ok(label(&rig, &resting).await?.is_null())).await?;
    assert_eq!(label(&rig, &excluded).await?, "true");
    Ok(())
}
