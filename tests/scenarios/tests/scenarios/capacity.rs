//! Muster sizes, repairs and rolls a group by itself, on real Nomad.

mod growing;
mod repair;
mod rights;
mod rolls;
mod shrinking;

use std::time::Duration;

use anyhow::Result;
use muster_planner::{GroupRecord, Phase, SCALE_IN_AFTER_TAG, SCALING_TAG};
use muster_sandbox::{ClusterOptions, GroupSpec, Instance, Launch, Load, Sandbox, SandboxBuilder};

use crate::{
    node,
    policies::{NOMAD, NOMAD_MOVES},
};

const GROUP: &str = "workers";
const TICK: Duration = Duration::from_secs(3);

fn builder() -> SandboxBuilder {
    Sandbox::builder().cluster(ClusterOptions { acls: true, consul: false, ..ClusterOptions::default() }).schedule(TICK)
}

/// Starts a cluster with one group, and gives the function a token with the manual's policies.
async fn start(builder: SandboxBuilder, group: GroupSpec) -> Result<Sandbox> {
    let sandbox = builder.start().await?;
    use_policy(&sandbox, &format!("{NOMAD}{NOMAD_MOVES}")).await?;
    sandbox.aws.create_group(group)?;
    Ok(sandbox)
}

async fn use_policy(sandbox: &Sandbox, rules: &str) -> Result<()> {
    sandbox.lifecycle.configure("NOMAD_TOKEN", Some(&sandbox.cluster.nomad_token(rules).await?));
    Ok(())
}

/// Has Muster size the group from now on, and remove a node as soon as it is unneeded.
fn turn_scaling_on(sandbox: &Sandbox, group: &str) -> Result<()> {
    sandbox.aws.set_tag(group, SCALE_IN_AFTER_TAG, Some("1s"))?;
    sandbox.aws.set_tag(group, SCALING_TAG, Some("on"))
}

/// Adds instances that have served for a day, and waits until Muster has them on record with their nodes.
async fn veterans<const N: usize>(sandbox: &Sandbox) -> Result<[Instance; N]> {
    let instances = sandbox.aws.launch_many(GROUP, N, &Launch::long_ago())?;
    for instance in &instances {
        node::opened(sandbox, instance).await?;
        let has_node = async || {
            let member = sandbox.member(instance.id())?;
            Ok(member.phase == Phase::InService && !member.nodes.is_empty())
        };
        sandbox.eventually("its node is on record", has_node).await?;
    }
    Ok(std::array::from_fn(|index| instances[index].clone()))
}

async fn run(sandbox: &Sandbox, job: Load<'_>) -> Result<()> {
    job.submit(&sandbox.cluster).await?;
    sandbox.eventually(&format!("{} runs", job.name), async || job.runs(&sandbox.cluster).await).await
}

/// Waits until the group's record `fits`.
async fn recorded(sandbox: &Sandbox, what: &str, fits: impl Fn(&GroupRecord) -> bool) -> Result<GroupRecord> {
    let key = format!("capacity#group#{GROUP}");
    sandbox.eventually(what, async || Ok(sandbox.aws.table().get(&key)?.filter(&fits))).await
}

/// Waits until a pass has given a metric this value.
async fn measured(sandbox: &Sandbox, metric: &str, value: f64) -> Result<()> {
    let latest = || sandbox.lifecycle.logs().iter().rev().find_map(|line| line[metric].as_f64());
    sandbox.eventually(&format!("{metric} is {value}"), async || Ok(latest() == Some(value))).await
}

/// Waits until three more scheduled passes have begun, by when a step that is going to be taken has been.
async fn several_passes(sandbox: &Sandbox) -> Result<()> {
    let passes = || sandbox.lifecycle.logs().iter().filter(|line| line["ScheduledPasses"].is_number()).count();
    let before = passes();
    sandbox.eventually("several passes have run", async || Ok(passes() >= before + 3)).await
}

/// Each capacity that the group has been set to.
fn raises(sandbox: &Sandbox, group: &str) -> Vec<usize> {
    sandbox.aws.resizes(group).into_iter().map(|(_, to)| to).collect()
}

/// Each call to terminate an instance, whether or not it succeeded: the instance, and whether it lowers the capacity.
fn terminations(sandbox: &Sandbox) -> Vec<(String, bool)> {
    let calls = sandbox.aws.calls_to("TerminateInstanceInAutoScalingGroup").into_iter().map(|call| call.parameters);
    let read = |given: serde_json::Value| {
        (given["InstanceId"].as_str().unwrap_or_default().into(), given["ShouldDecrementDesiredCapacity"] == "true")
    };
    calls.map(read).collect()
}
