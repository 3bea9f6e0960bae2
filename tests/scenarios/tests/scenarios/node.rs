//! An instance's node, as Nomad itself shows it, and what an operator would do to it.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_sandbox::{Instance, Sandbox};
use serde_json::{Value, json};

/// The whole of the instance's newest node.
pub async fn read(sandbox: &Sandbox, instance: &Instance) -> Result<Value> {
    sandbox.cluster.nomad().get(&path(sandbox, instance).await?).await
}

/// Whether it is ready and eligible.
pub async fn is_open(sandbox: &Sandbox, instance: &Instance) -> Result<bool> {
    let node = read(sandbox, instance).await?;
    Ok(node["Status"] == "ready" && node["SchedulingEligibility"] == "eligible")
}

/// Whether it is ineligible.
pub async fn is_cordoned(sandbox: &Sandbox, instance: &Instance) -> Result<bool> {
    Ok(read(sandbox, instance).await?["SchedulingEligibility"] == "ineligible")
}

/// Waits until it is ready and eligible.
pub async fn opened(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    sandbox.eventually(&format!("{} is open", instance.id()), async || is_open(sandbox, instance).await).await
}

/// Waits until it is ineligible.
pub async fn cordoned(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    sandbox.eventually(&format!("{} is cordoned", instance.id()), async || is_cordoned(sandbox, instance).await).await
}

/// The Raft index of its first event whose message holds `words`.
pub async fn index_of_event(sandbox: &Sandbox, instance: &Instance, words: &str) -> Result<u64> {
    let node = read(sandbox, instance).await?;
    let mut events = node["Events"].as_array().into_iter().flatten();
    let event = events.find(|event| event["Message"].as_str().is_some_and(|message| message.contains(words)));
    event.and_then(|event| event["CreateIndex"].as_u64()).with_context(|| format!("no {words:?} in {}", node["Events"]))
}

/// The Raft index at which the first copy of a job was placed on it.
pub async fn index_of_placement(sandbox: &Sandbox, instance: &Instance, job: &str) -> Result<u64> {
    let allocations = sandbox.cluster.allocations(job).await?;
    let own = allocations.iter().filter(|one| one["NodeName"] == instance.name());
    own.filter_map(|one| one["CreateIndex"].as_u64()).min().with_context(|| format!("no copy of {job} is on it"))
}

/// Cordons it, as an operator would.
pub async fn cordon(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    let path = path(sandbox, instance).await? + "/eligibility";
    sandbox.cluster.nomad().post(&path, json!({ "Eligibility": "ineligible" })).await.map(drop)
}

/// Uncordons it, as an operator would.
pub async fn uncordon(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    let path = path(sandbox, instance).await? + "/eligibility";
    sandbox.cluster.nomad().post(&path, json!({ "Eligibility": "eligible" })).await.map(drop)
}

/// Drains it, as an operator would.
pub async fn drain(sandbox: &Sandbox, instance: &Instance, deadline: Duration) -> Result<()> {
    let request = json!({ "DrainSpec": { "Deadline": deadline.as_nanos() }, "Meta": { "by": "operator" } });
    sandbox.cluster.nomad().post(&(path(sandbox, instance).await? + "/drain"), request).await.map(drop)
}

async fn path(sandbox: &Sandbox, instance: &Instance) -> Result<String> {
    let stub =
        sandbox.cluster.node(instance.name()).await?.with_context(|| format!("{} has no node", instance.id()))?;
    Ok(format!("/v1/node/{}", stub["ID"].as_str().context("the node has no id")?))
}
