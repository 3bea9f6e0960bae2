//! A swarm that Muster itself has started, of real engines under mutual TLS. It needs `make test-hosts`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use muster_sandbox::{Aws, CustomResource, Function, FunctionOptions, GroupSpec, Instance, Sandbox, SandboxBuilder};
use serde_json::{Value, json};

use super::Platform;
use crate::job::{JobSpec, TASK};

const PREFIX: &str = "/muster/sandbox";
/// No host has a registry to pull from, so each makes the image from its own programs.
const IMAGE: &str = "localhost:1/task";

pub struct Swarm {
    resources: Function,
}

impl Swarm {
    /// The managers' group.
    pub const MANAGERS: &str = "managers";

    /// The settings that lead to its managers.
    pub fn settings() -> BTreeMap<String, String> {
        let names =
            [("CACERT", "ca-certificate"), ("CLIENT_CERT", "function-certificate"), ("CLIENT_KEY", "function-key")];
        names.map(|(setting, name)| (format!("MUSTER_SWARM_{setting}"), format!("ssm:{PREFIX}/{name}"))).into()
    }

    /// Deploys Muster, with a group for managers that has none yet.
    pub async fn prepare(builder: SandboxBuilder) -> Result<Sandbox<Self>> {
        let aws = Aws::with_docker_hosts().await?;
        let resources = Function::deploy(&aws, "cluster", FunctionOptions::for_cluster())?;
        let properties = json!({ "Orchestrator": "swarm", "IssueCredentials": true });
        CustomResource::new(&aws, &resources, "Custom::MusterCluster", "secrets").set(properties).await?;
        let sandbox = builder.deploy(Self { resources }, aws, "lifecycle-swarm", Self::settings())?;

        Self::set_managers(&sandbox, "").await?;
        sandbox.aws.create_group(GroupSpec::pool(Self::MANAGERS).tag("muster:role", "swarm-manager"))?;
        Ok(sandbox)
    }

    /// Sets the managers' pool, with a first step.
    pub async fn set_managers(sandbox: &Sandbox<Self>, before: &str) -> Result<()> {
        let properties =
            json!({ "SwarmRole": "manager", "FoundSwarm": true, "Credentials": PREFIX, "BeforeScript": before });
        Self::set_pool(sandbox, Self::MANAGERS, properties).await
    }

    async fn set_pool(sandbox: &Sandbox<Self>, name: &str, mut properties: Value) -> Result<()> {
        let make_image = format!(
            r#"programs='/bin/sh /bin/sleep /bin/touch'
            tar --create --dereference $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) | docker import - {IMAGE}"#
        );
        (properties["Name"], properties["AfterScript"]) = (json!(name), json!(make_image));
        CustomResource::new(&sandbox.aws, &sandbox.cluster.resources, "Custom::MusterPool", name)
            .set(properties)
            .await
            .map(drop)
    }

    /// Runs `docker` on the newest manager that is in service.
    pub async fn docker(sandbox: &Sandbox<Self>, arguments: &str) -> Result<String> {
        let manager = sandbox.aws.instances(Self::MANAGERS).into_iter().rfind(Instance::is_in_service);
        manager.context("no manager is in service")?.host().output(&format!("docker {arguments}")).await
    }

    /// What `docker` calls the instance's node.
    pub fn host_name(instance: &Instance) -> String {
        format!("host-{}", instance.id())
    }

    /// The instance's line of `docker node ls`.
    pub async fn node(sandbox: &Sandbox<Self>, instance: &Instance) -> Result<Option<Value>> {
        let listed = Self::docker(sandbox, "node ls --format '{{json .}}'").await?;
        let nodes = listed.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
        Ok(nodes.into_iter().find(|node| node["Hostname"] == Self::host_name(instance)))
    }
}

impl Platform for Swarm {
    async fn start(builder: SandboxBuilder) -> Result<Sandbox<Self>> {
        let sandbox = Self::prepare(builder).await?;
        let [manager] = sandbox.launch_in_service(Self::MANAGERS).await?;
        Self::docker(&sandbox, &format!("node update --availability pause {}", Self::host_name(&manager))).await?;
        Ok(sandbox)
    }

    async fn create_workers(sandbox: &Sandbox<Self>, name: &str, group: GroupSpec) -> Result<()> {
        Self::set_pool(sandbox, name, json!({ "SwarmRole": "worker" })).await?;
        sandbox.aws.create_group(group.tag("muster:role", "swarm-worker"))
    }

    async fn submit(sandbox: &Sandbox<Self>, job: &JobSpec, _: &[&Instance], directory: &str) -> Result<()> {
        ensure!(!job.is_pinned && job.kind != "batch", "only services and system jobs run here");
        let JobSpec { name, copies, .. } = job;
        let mode = if job.kind == "system" { "--mode global".into() } else { format!("--replicas {copies}") };
        let launch = r#"export SANDBOX_TASK_HOST=${NODE#host-}; exec /bin/sh -c "$0" task /job "$SANDBOX_TASK_HOST""#;
        let script = TASK.replace('\'', r"'\''");
        let create = format!(
            "service create --name {name} {mode} --detach --no-resolve-image --stop-grace-period 5m \
             --env SANDBOX_TASK_JOB={name} --env 'NODE={{{{.Node.Hostname}}}}' \
             --mount type=bind,source={directory},target=/job {IMAGE} /bin/sh -c '{launch}' '{script}'"
        );
        Self::docker(sandbox, &create).await.map(drop)
    }

    async fn running_on(sandbox: &Sandbox<Self>, job: &str) -> Result<Vec<String>> {
        let listed =
            Self::docker(sandbox, &format!("service ps {job} --format '{{{{.Node}}}} {{{{.CurrentState}}}}'")).await?;
        Ok(listed
            .lines()
            .filter_map(|line| Some(line.strip_prefix("host-")?.split_once(" Running")?.0.to_owned()))
            .collect())
    }

    async fn takes_work(sandbox: &Sandbox<Self>, instance: &Instance) -> Result<Option<bool>> {
        Ok(Self::node(sandbox, instance)
            .await?
            .map(|node| node["Status"] == "Ready" && node["Availability"] == "Active"))
    }
}
