//! Events that come before their instance has a record, or that take back an earlier one.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{Cause, Phase, Wait};
use muster_sandbox::{EventKind, GroupSpec, Launch, Sandbox, throughout};
use serde_json::json;

use crate::{
    expect::{A_WHILE, idle, released_empty, waiting},
    gate::Gate,
    job::JobSpec,
    node,
};

const GROUP: &str = "workers";

#[tokio::test]
async fn maintenance_that_is_cancelled_before_the_instances_turn_terminates_nothing() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().schedule(Duration::from_secs(1)).start().await?;
    let events = sandbox.aws.events();
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).user_data(&Gate::script()))?;
    let [first, spared] = sandbox.launch_in_service(GROUP).await?;
    // The first one's turn lasts until its replacement may start.
    let gate = Gate::shut(&sandbox)?;
    events.schedule_retirement(first.id());
    waiting(&sandbox, &first, |wait| *wait == Wait::Replacement).await?;
    events.schedule_retirement(spared.id());
    waiting(&sandbox, &spared, |_| true).await?;

    let mut closed = events.find(spared.id(), EventKind::Retirement).context("no event")?.payload;
    closed["detail"]["statusCode"] = json!("closed");
    closed["time"] = json!(format!("{:.0}", jiff::Timestamp::now()));
    sandbox.lifecycle.send(closed);
    sandbox.eventually("it no longer waits", async || Ok(sandbox.member(spared.id())?.reason.is_none())).await?;

    gate.open()?;
    released_empty(&sandbox, &first).await?;
    let is_untouched = async || Ok(spared.is_in_service() && node::is_open(&sandbox, &spared).await?);
    throughout(A_WHILE, "the other stays in service", is_untouched).await
}

#[tokio::test]
async fn a_spot_warning_for_an_instance_with_no_record_drains_its_node() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    let events = sandbox.aws.events();
    events.drop_all();
    sandbox.aws.create_group(GroupSpec::adopted(GROUP))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;
    idle(&sandbox).await?;
    assert_eq!(sandbox.members()?, []);

    events.resume();
    events.warn_of_interruption(instance.id(), Duration::ZERO);
    web.await_stop_signal(&sandbox, &instance).await?;
    let member = sandbox.await_phase(&instance, Phase::Drained).await?;
    assert!(instance.host().tasks().is_empty() && member.history.iter().any(|step| step.cause == Cause::Interrupted));
    Ok(())
}
