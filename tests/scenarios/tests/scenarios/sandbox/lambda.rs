//! The function is invoked, retried and killed as Lambda would do it.

use anyhow::Result;
use muster_planner::Phase;
use muster_sandbox::{GroupSpec, Launch, Sandbox, When};
use serde_json::json;

fn errors(sandbox: &Sandbox) -> Vec<String> {
    sandbox.lifecycle.invocations().into_iter().filter_map(|one| Some(one.result?.err()?.error_type)).collect()
}

#[tokio::test]
async fn a_failing_event_is_tried_three_times() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.lifecycle.send(json!({ "Records": [{ "EventSource": "aws:sns", "Sns": 7 }] }));
    sandbox.eventually("all tries have failed", async || Ok(errors(&sandbox).len() == 3)).await?;
    assert!(sandbox.lifecycle.is_idle());
    Ok(())
}

#[tokio::test]
async fn a_busy_function_can_be_killed() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.create_pool(GroupSpec::pool("workers"))?;
    let instance = sandbox.aws.launch_with("workers", Launch { ssm_agent: When::Told, ..Launch::default() })?;
    sandbox.await_phase(&instance, Phase::WaitingForAgent).await?;

    sandbox.lifecycle.kill();
    sandbox.eventually("it has died", async || Ok(errors(&sandbox).contains(&"Runtime.ExitError".into()))).await
}
