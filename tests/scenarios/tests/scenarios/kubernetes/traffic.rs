//! What keeps requests answered during a drain: load balancers let go of the node, and critical pods stop last.

use anyhow::{Result, bail};
use jiff::Timestamp;
use muster_planner::Balancing;
use muster_reconciler::ports::Orchestrator;
use muster_sandbox::{GroupSpec, Kubernetes, Sandbox, throughout};
use serde_json::json;

use super::{PODS, access::adapter, node_name};
use crate::{
    everywhere::{GROUP, start},
    expect::{A_WHILE, released_empty},
    job::JobSpec,
    platform::pod_spec,
};

const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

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

    adapter.cordon(&node.id).await?;
    adapter.restore(&node.id).await?;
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
