//! A node that is down proves nothing about its tasks, for as long as EC2 says that its instance runs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_planner::{HookKind::Terminate, Verdict, Wait};
use muster_sandbox::{GroupSpec, Instance, Sandbox};
use serde_json::Value;

use crate::{
    expect::{answered, waiting},
    job::JobSpec,
    node,
};

const GROUP: &str = "workers";
/// The drain deadline and the stop grace together.
const PATIENCE: Duration = Duration::from_secs(15);

async fn start() -> Result<Sandbox> {
    let builder = Sandbox::builder().setting("MUSTER_STOP_GRACE", "5s").setting("MUSTER_REGISTRATION_GRACE", "1s");
    let sandbox = builder.without_consul().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).tag("muster:drain-deadline", "10s"))?;
    Ok(sandbox)
}

async fn freeze(sandbox: &Sandbox, instances: &[&Instance]) -> Result<()> {
    instances.iter().for_each(|instance| instance.host().nomad().freeze());
    for instance in instances {
        let is_down = async || Ok(node::read(sandbox, instance).await?["Status"] == "down");
        sandbox.eventually("its node is down", is_down).await?;
    }
    Ok(())
}

async fn given_up_at_the_deadline(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    let end = answered(sandbox, instance, Terminate, Verdict::Continue).await?;
    let waited = end.at.duration_since(instance.hook(Terminate).context("no hook")?.began);
    ensure!(waited.unsigned_abs() >= PATIENCE, "released after {waited:#} with {:?}\n{}", end.tasks, sandbox.report());
    ensure!(sandbox.member(instance.id())?.left.is_some(), "the record does not say that something may have run");
    Ok(())
}

#[tokio::test]
async fn a_frozen_client_is_held_though_nomad_collects_its_allocations_before_or_during_the_drain() -> Result<()> {
    let sandbox = start().await?;
    let [before, during] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").copies(2).run_on(&sandbox, &[&before, &during]).await?;
    freeze(&sandbox, &[&before, &during]).await?;

    sandbox.aws.terminate([&during])?;
    waiting(&sandbox, &during, |wait| matches!(wait, Wait::NodeSilent(_))).await?;
    let is_collected = async || {
        sandbox.cluster.nomad().put("/v1/system/gc", Value::Null).await?;
        Ok(sandbox.cluster.allocations("web").await?.is_empty())
    };
    sandbox.eventually("the lost allocations are collected", is_collected).await?;
    assert!(web.runs_on(&before));
    sandbox.aws.terminate([&before])?;

    futures::try_join!(given_up_at_the_deadline(&sandbox, &before), given_up_at_the_deadline(&sandbox, &during))?;
    Ok(())
}

#[tokio::test]
async fn a_down_node_that_lists_no_allocation_is_held_unless_its_instance_is_dead() -> Result<()> {
    let sandbox = start().await?;
    sandbox.aws.create_group(GroupSpec::adopted("patient").without_replacement())?;
    let ([running], [dead]) =
        futures::try_join!(sandbox.launch_in_service(GROUP), sandbox.launch_in_service("patient"))?;
    freeze(&sandbox, &[&running, &dead]).await?;

    sandbox.aws.terminate([&running])?;
    dead.terminate_through_ec2().await?;
    given_up_at_the_deadline(&sandbox, &running).await?;
    answered(&sandbox, &dead, Terminate, Verdict::Continue).await?;
    assert_eq!(sandbox.member(dead.id())?.left, None);
    Ok(())
}
