//! The function takes events by every route, and only those that concern it change anything.

use anyhow::{Context, Result};
use muster_planner::{HookKind, Phase, Verdict};
use muster_sandbox::{EndedBy, EventKind, GroupSpec, HookSpec, Launch, Route, Sandbox, When};
use serde_json::{Value, json};

use crate::expect::{answered, idle, released_empty};

const GROUP: &str = "workers";
const WITHOUT_AGENTS: Launch = Launch {
    id: None,
    runs_nothing: false,
    ssm_agent: When::Told,
    user_data: When::Told,
    shown_by_ec2: When::AtOnce,
    age: std::time::Duration::from_hours(1),
    skips_hooks: true,
};

#[tokio::test]
async fn a_hook_is_answered_by_its_token_whichever_way_its_event_came() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP))?;
    for route in [Route::EventBridge, Route::Sns, Route::Sqs, Route::SnsInSqs] {
        idle(&sandbox).await?;
        sandbox.aws.events().route(route);
        let instance = sandbox.aws.launch_with(GROUP, WITHOUT_AGENTS)?;
        sandbox.aws.terminate([&instance])?;
        assert_eq!(released_empty(&sandbox, &instance).await?.by, EndedBy::Token, "{route:?}");
        // The events of its end start a pass, which could find the next hook before that hook's event has come.
        sandbox.await_phase(&instance, Phase::CleanedUp).await?;
    }
    Ok(())
}

#[tokio::test]
async fn other_peoples_instances_change_nothing() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.aws.create_group(GroupSpec::adopted("another-cluster").tag("muster:cluster", "another"))?;
    sandbox.aws.create_group(GroupSpec::bare("untagged").hook(HookSpec::launch()).hook(HookSpec::terminate()))?;
    for group in ["another-cluster", "untagged"] {
        sandbox.aws.launch_with(group, Launch { user_data: When::Told, ..Launch::default() })?;
        sandbox.aws.terminate([&sandbox.aws.launch_with(group, WITHOUT_AGENTS)?])?;
    }
    sandbox.aws.run_instance(&[("muster:cluster", "sandbox")])?.crash().await?;

    idle(&sandbox).await?;
    assert!(sandbox.lifecycle.invocations().iter().all(|invocation| matches!(invocation.result, Some(Ok(_)))));
    assert_eq!(sandbox.aws.table().items()?, Vec::<Value>::new());
    sandbox.tick().await?;
    assert_eq!(sandbox.members()?, []);
    assert!(sandbox.aws.calls().iter().all(|call| !call.action.contains("LifecycleAction")));
    Ok(())
}

#[tokio::test]
async fn input_that_is_no_event_fails_alone_and_says_why() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP))?;
    sandbox.aws.events().route(Route::Sqs);
    sandbox.aws.events().drop_all();
    let instance = sandbox.aws.launch_with(GROUP, WITHOUT_AGENTS)?;
    sandbox.aws.terminate([&instance])?;

    let broken = json!({ "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "EC2InstanceId": "web-1" });
    let error = sandbox.lifecycle.invoke(broken).await.unwrap_err();
    assert!(error.error_type == "NotAnEvent" && error.error_message.contains("EC2InstanceId"), "{error}");

    let event = sandbox.aws.events().find(instance.id(), EventKind::Hook(HookKind::Terminate)).context("no event")?;
    let good = &event.payload["Records"][0];
    let mut bad = good.clone();
    (bad["messageId"], bad["body"]) = (json!("bad"), json!("not JSON"));
    let reply = sandbox.lifecycle.invoke(json!({ "Records": [bad, good] })).await?;
    assert_eq!(reply, json!({ "batchItemFailures": [{ "itemIdentifier": "bad" }] }));
    answered(&sandbox, &instance, HookKind::Terminate, Verdict::Continue).await.map(drop)
}
