//! What was done to an instance's node as it left service does not keep it out when it returns.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{Gate, HookKind::Launch, Phase, Pool, Verdict::Continue};
use muster_sandbox::{GroupSpec, Instance, START_AGENTS, Sandbox, WarmPool, WarmState};

use crate::{
    expect::{answered, in_state, released_empty},
    job::{Job, JobSpec},
    node,
};

const GROUP: &str = "workers";

/// Launches one instance into a pool that reuses it, and runs the system job `logs` there.
async fn start(pool: Pool) -> Result<(Sandbox, Instance, Job)> {
    let sandbox = Sandbox::builder().without_consul().schedule(Duration::from_secs(2)).start().await?;
    sandbox.aws.table().put_pool(&pool)?;
    sandbox.aws.create_group(GroupSpec::pool(GROUP).warm_pool(WarmPool { state: WarmState::Stopped, reuses: true }))?;
    let instance = sandbox.aws.launch(GROUP)?;
    let logs = JobSpec::system("logs").run_on(&sandbox, &[&instance]).await?;
    answered(&sandbox, &instance, Launch, Continue).await?;
    in_state(&sandbox, &instance, "InService").await?;
    Ok((sandbox, instance, logs))
}

fn gated_pool() -> Pool {
    let gate = Gate { system_jobs: ["default/logs".to_owned()].into(), ..Gate::default() };
    Pool { gate, ..Pool::new(GROUP.into(), START_AGENTS) }
}

async fn stop_in_warm_pool(sandbox: &Sandbox, instance: &Instance) -> Result<()> {
    sandbox.aws.terminate([instance])?;
    released_empty(sandbox, instance).await?;
    in_state(sandbox, instance, "Warmed:Stopped").await?;
    sandbox.await_phase(instance, Phase::Parked).await.map(drop)
}

async fn back_in_service(sandbox: &Sandbox, instance: &Instance, logs: &Job) -> Result<()> {
    let is_back = async || {
        let member = sandbox.member(instance.id())?;
        let is_admitted = instance.is_in_service() && member.phase == Phase::InService && member.failure.is_none();
        Ok(is_admitted && node::is_open(sandbox, instance).await? && logs.runs_on(instance))
    };
    sandbox.eventually("it is in service, with its node open and its system job", is_back).await
}

#[tokio::test]
async fn an_instance_that_needs_a_system_job_returns_from_standby() -> Result<()> {
    let (sandbox, instance, logs) = start(gated_pool()).await?;
    sandbox.aws.enter_standby(&instance)?;
    sandbox.await_phase(&instance, Phase::Parked).await?;
    assert!(!logs.runs_on(&instance));

    sandbox.aws.exit_standby(&instance)?;
    back_in_service(&sandbox, &instance, &logs).await
}

#[tokio::test]
async fn an_instance_that_needs_a_system_job_returns_from_the_warm_pool() -> Result<()> {
    let (sandbox, instance, logs) = start(gated_pool()).await?;
    stop_in_warm_pool(&sandbox, &instance).await?;

    sandbox.aws.launch(GROUP)?;
    answered(&sandbox, &instance, Launch, Continue).await?;
    back_in_service(&sandbox, &instance, &logs).await
}

#[tokio::test]
async fn a_client_that_drains_itself_as_the_warm_pool_stops_it_returns() -> Result<()> {
    let settings = r#"leave_on_terminate = true\nclient {\n  drain_on_shutdown {\n    deadline = "10s"\n  }"#;
    let script = format!("sed -i 's/^client {{/{settings}/' nomad.hcl\n{START_AGENTS}");
    let (sandbox, instance, logs) = start(Pool::new(GROUP.into(), &script)).await?;
    stop_in_warm_pool(&sandbox, &instance).await?;
    assert_eq!(node::read(&sandbox, &instance).await?["LastDrain"]["Meta"]["message"], "shutting down");

    sandbox.aws.launch(GROUP)?;
    answered(&sandbox, &instance, Launch, Continue).await?;
    back_in_service(&sandbox, &instance, &logs).await
}
