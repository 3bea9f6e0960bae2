//! A node is held until the kubelet is done with its pods and their volumes.

use anyhow::{Context, Result};
use muster_planner::{HookKind::Terminate, RemainingTasks, Verdict, Wait};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{GroupSpec, Instance, Kubernetes, Sandbox};
use serde_json::{Value, json};

use super::{
    PODS, Rig,
    access::{ROLE, adapter, ills},
    node_name,
};
use crate::{
    everywhere::{GROUP, start},
    expect::{answered, held, released_empty, waiting},
    platform::pod_spec,
};

const DRIVER: &str = "ebs.csi.aws.com";

/// Makes a claim that is bound to a volume, and gives a pod's entry for it. `source` is the volume's kind.
async fn claim(rig: &Rig, name: &str, mut source: Value) -> Result<Value> {
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Gi" }));
    (source["accessModes"], source["capacity"]) = (modes.clone(), size.clone());
    rig.cluster.post("/api/v1/persistentvolumes", json!({ "metadata": { "name": name }, "spec": source })).await?;
    let spec = json!({ "accessModes": modes, "resources": { "requests": size }, "volumeName": name });
    let claim = json!({ "metadata": { "name": name }, "spec": spec });
    rig.cluster.post("/api/v1/namespaces/default/persistentvolumeclaims", claim).await?;
    Ok(json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }))
}

async fn disk(rig: &Rig, name: &str) -> Result<Value> {
    claim(rig, name, json!({ "csi": { "driver": DRIVER, "volumeHandle": format!("vol-{name}") } })).await
}

/// Runs the pod `database` with a disk, and a DaemonSet with the volumes that are to stay. Gives the node's name.
async fn run_pods(rig: &Rig, instance: &Instance, staying: &[Value]) -> Result<String> {
    let node = node_name(rig, instance).await?;
    let spec = |job: &str, volumes: &[Value]| {
        let mut spec = pod_spec(job, "exec sleep 600", &[]);
        (spec["nodeName"], spec["volumes"]) = (node.clone(), json!(volumes));
        spec
    };
    let database = spec("database", &[disk(rig, "data").await?]);
    rig.cluster.post(PODS, json!({ "metadata": { "name": "database" }, "spec": database })).await?;
    let labels = json!({ "job": "logs" });
    let template = json!({ "metadata": { "labels": labels }, "spec": spec("logs", staying) });
    let set = json!({ "metadata": { "name": "logs" }, "spec": { "selector": { "matchLabels": labels }, "template": template } });
    rig.cluster.post("/apis/apps/v1/namespaces/default/daemonsets", set).await?;
    rig.eventually("both pods run", async || Ok(instance.host().tasks().len() == 2)).await?;
    Ok(node.as_str().context("the node has no name")?.into())
}

/// Does the part of the controller that attaches and detaches volumes.
async fn set_attached(rig: &Rig, node: &str, disks: &[&str]) -> Result<()> {
    let entry = |disk| json!({ "name": format!("kubernetes.io/csi/{DRIVER}^vol-{disk}"), "devicePath": "" });
    let status = json!({ "status": { "volumesAttached": Vec::from_iter(disks.iter().map(entry)) } });
    rig.cluster.patch(&format!("/api/v1/nodes/{node}/status"), status).await.map(drop)
}

async fn held_for(rig: &Rig, instance: &Instance, names: &[&str]) -> Result<()> {
    held(instance, Terminate).await?;
    waiting(rig, instance, |wait| matches!(wait, Wait::TasksRunning(tasks) if tasks.names == names)).await.map(drop)
}

#[tokio::test]
async fn an_evicted_pod_and_then_its_volume_hold_the_node_even_without_the_optional_rights() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let needed = muster_kubernetes::Kubernetes::RIGHTS
        .map(|(verb, resource)| json!({ "apiGroups": [""], "resources": [resource], "verbs": [verb] }));
    rig.cluster.patch(ROLE, json!({ "rules": needed })).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let node = run_pods(&rig, &instance, &[disk(&rig, "logs").await?]).await?;
    set_attached(&rig, &node, &["data", "logs"]).await?;
    instance.host().run("touch pods-busy devices-busy").await?;

    rig.aws.terminate([&instance])?;
    let has_failed =
        async || anyhow::Ok(rig.cluster.get(&format!("{PODS}/database")).await?["status"]["phase"] == "Failed");
    let is_over = async || Ok(instance.hook_end(Terminate).is_some() || has_failed().await?);
    rig.eventually("the pod is in its last phase", is_over).await?;
    held_for(&rig, &instance, &["default/database"]).await?;

    // Two are mounted, and the pod that stays explains only one.
    instance.host().run("rm pods-busy").await?;
    held_for(&rig, &instance, &["volume vol-data", "volume vol-logs"]).await?;

    instance.host().run("rm devices-busy").await?;
    held_for(&rig, &instance, &["volume vol-data"]).await?;

    set_attached(&rig, &node, &["logs"]).await?;
    answered(&rig, &instance, Terminate, Verdict::Continue).await?;
    assert_eq!(rig.member(instance.id())?.left, None);
    let ills = ills(&rig).await?;
    assert!(ills.contains("may not get persistentvolumeclaims, get persistentvolumes"), "{ills}");
    Ok(())
}

#[tokio::test]
async fn a_volume_that_never_leaves_is_named_at_the_deadline_and_those_that_stay_are_not() -> Result<()> {
    let group = GroupSpec::pool(GROUP).tag("muster:drain-deadline", "3s");
    let rig = start::<Kubernetes>(Sandbox::builder().setting("MUSTER_STOP_GRACE", "5s"), group).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    // The share is never attached, so counting would take the database's disk for it.
    let share = claim(&rig, "share", json!({ "nfs": { "server": "files.invalid", "path": "/" } })).await?;
    let node = run_pods(&rig, &instance, &[share, disk(&rig, "logs").await?]).await?;
    set_attached(&rig, &node, &["data", "logs"]).await?;
    instance.host().run("touch devices-busy").await?;

    rig.aws.terminate([&instance])?;
    answered(&rig, &instance, Terminate, Verdict::Continue).await?;
    assert_eq!(rig.member(instance.id())?.left, Some(RemainingTasks::Tasks(["volume vol-data"].into_iter().collect())));
    Ok(())
}

#[tokio::test]
async fn a_failed_pod_holds_its_node_while_any_container_runs() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let mut spec = pod_spec("job", "exit 1", &[]);
    spec["initContainers"] = json!([{ "name": "sidecar", "image": "none", "restartPolicy": "Always" }]);
    (spec["nodeName"], spec["restartPolicy"]) = (node_name(&rig, &instance).await?, json!("Never"));
    rig.cluster.post(PODS, json!({ "metadata": { "name": "job" }, "spec": spec })).await?;
    let path = format!("{PODS}/job/status");
    rig.eventually("it has failed", async || Ok(rig.cluster.get(&path).await?["status"]["phase"] == "Failed")).await?;
    let set_sidecar = async |state: Value| {
        let sidecar = json!({ "name": "sidecar", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": state });
        rig.cluster.patch(&path, json!({ "status": { "initContainerStatuses": [sidecar] } })).await
    };
    set_sidecar(json!({ "running": {} })).await?;
    let address = adapter(&rig).await?.nodes(None).await?.0.pop().and_then(|node| node.address);
    assert_eq!(address, Some(instance.host().address().into()));

    rig.aws.terminate([&instance])?;
    held_for(&rig, &instance, &["default/job"]).await?;
    set_sidecar(json!({ "terminated": { "exitCode": 0 } })).await?;
    released_empty(&rig, &instance).await.map(drop)
}
