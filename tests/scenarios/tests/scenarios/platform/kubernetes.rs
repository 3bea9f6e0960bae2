//! Kubernetes, which Muster reaches as it would EKS.

use anyhow::{Result, ensure};
use muster_planner::Pool;
use muster_sandbox::{Aws, GroupSpec, Instance, Kubernetes, Sandbox, SandboxBuilder};
use serde_json::{Value, json};

use super::Platform;
use crate::job::{JobSpec, TASK};

/// A pod that runs a script. Like Nomad's tasks here, it has five minutes to stop.
pub fn pod_spec(job: &str, script: &str, arguments: &[&str]) -> Value {
    let command = [&["/bin/sh", "-c", script, "task"], arguments].concat();
    let container = json!({ "name": "main", "image": "none", "command": command, "env": [{ "name": "SANDBOX_TASK_JOB", "value": job }] });
    json!({ "terminationGracePeriodSeconds": 300, "containers": [container] })
}

impl Platform for Kubernetes {
    async fn start(builder: SandboxBuilder) -> Result<Sandbox<Self>> {
        let aws = Aws::start().await?;
        let cluster = Self::start(&aws).await?;
        let settings = cluster.eks_settings();
        builder.deploy(cluster, aws, "lifecycle-kubernetes", settings)
    }

    async fn create_workers(sandbox: &Sandbox<Self>, name: &str, group: GroupSpec) -> Result<()> {
        sandbox.aws.table().put_pool(&Pool::new(name.into(), sandbox.cluster.start_kubelet()))?;
        sandbox.aws.create_group(group.tag("muster:role", "kubernetes-node").tag("muster:maintenance-delay", "0s"))
    }

    async fn submit(sandbox: &Sandbox<Self>, job: &JobSpec, _: &[&Instance], directory: &str) -> Result<()> {
        ensure!(!job.is_pinned && job.kind != "batch", "only services and system jobs run here");
        let labels = json!({ "job": job.name });
        let mut pod = pod_spec(job.name, &format!("set -- \"$1\" \"$INSTANCE_ID\"\n{TASK}"), &[directory]);
        let spread = json!({ "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor", "labelSelector": { "matchLabels": labels } });
        let kind = if job.kind == "system" { "daemonsets" } else { "replicasets" };
        let mut spec = json!({ "selector": { "matchLabels": labels } });
        if job.kind == "service" {
            (spec["replicas"], pod["topologySpreadConstraints"]) = (json!(job.copies), json!([spread]));
        }
        spec["template"] = json!({ "metadata": { "labels": labels }, "spec": pod });
        let object = json!({ "metadata": { "name": job.name }, "spec": spec });
        sandbox.cluster.post(&format!("/apis/apps/v1/namespaces/default/{kind}"), object).await.map(drop)
    }

    async fn running_on(sandbox: &Sandbox<Self>, job: &str) -> Result<Vec<String>> {
        let nodes = sandbox.cluster.list("/api/v1/nodes").await?;
        let pods = sandbox
            .cluster
            .list(&format!("/api/v1/pods?labelSelector=job={job}&fieldSelector=status.phase=Running"))
            .await?;
        let instance = |pod: &Value| {
            let node = nodes.iter().find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"])?;
            Some(node["spec"]["providerID"].as_str()?.rsplit('/').next()?.to_owned())
        };
        Ok(pods.iter().filter_map(instance).collect())
    }

    async fn takes_work(sandbox: &Sandbox<Self>, instance: &Instance) -> Result<Option<bool>> {
        let node = sandbox.cluster.node(instance).await?;
        Ok(node
            .map(|node| node["status"]["conditions"][0]["status"] == "True" && node["spec"]["unschedulable"] != true))
    }
}
