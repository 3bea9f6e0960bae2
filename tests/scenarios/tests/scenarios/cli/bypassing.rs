//! Promise 10: Muster can be paused, bypassed and removed while its function is dead.

use anyhow::Result;
use muster_planner::{HookKind, Verdict, Wait};
use muster_sandbox::{Aws, GroupSpec, HookSpec, Instance, Launch, Sandbox, Service};
use serde_json::json;

use super::{refused, says, writes};
use crate::{
    expect::{in_state, waiting},
    job::JobSpec,
};

const GROUP: &str = "workers";

fn is_released(instance: &Instance, kind: HookKind) -> bool {
    instance.hook_end(kind).and_then(|end| end.answer()) == Some(Verdict::Continue)
}

#[tokio::test]
async fn a_function_that_dies_in_mid_drain_is_paused_bypassed_and_removed() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().start().await?;
    let (aws, cli) = (&sandbox.aws, sandbox.cli());
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    JobSpec::batch("render").run_on(&sandbox, &[&instance]).await?;
    aws.terminate([&instance])?;
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::TasksRunning(_))).await?;
    sandbox.lifecycle.break_down();
    assert!(sandbox.tick().await.is_err());

    cli.ok(&["pause", "--yes"]).await?;
    assert!(cli.json(&["status"]).await?["paused"].is_string());
    says(&cli.ok(&["resume", "--yes", "--function", "deleted"]).await?.stderr, "was not woken");
    assert!(cli.json(&["status"]).await?["paused"].is_null());

    refused(cli.run(&["unadopt", GROUP, "--yes"]).await?, 1, &format!("muster release {}", instance.id()));
    says(&cli.ok(&["release", instance.name(), "--dry-run"]).await?.stderr, "although tasks still run");
    assert!(instance.hook_end(HookKind::Terminate).is_none());
    cli.ok(&["release", instance.name(), "--yes"]).await?;
    assert!(is_released(&instance, HookKind::Terminate));
    sandbox.eventually("it has left its group", async || Ok(instance.lifecycle_state().is_none())).await?;

    let stranded = aws.launch(GROUP)?;
    cli.ok(&["unadopt", GROUP, "--yes"]).await?;
    assert_eq!(json!([aws.tags(GROUP)?, aws.hook_names(GROUP)?]), json!([{}, []]));
    in_state(&sandbox, &stranded, "InService").await
}

#[tokio::test]
async fn release_needs_only_auto_scaling_and_spares_servers_and_others_hooks() -> Result<()> {
    let aws = Aws::start().await?;
    let cli = aws.cli();
    aws.create_group(GroupSpec::pool(GROUP).hook(HookSpec::terminate().named("theirs")))?;
    aws.create_group(GroupSpec::pool("servers").tag("muster:role", "nomad-server"))?;
    aws.create_group(GroupSpec::pool("foreign").tag("muster:cluster", "blue"))?;
    let leave = |group| {
        let instance = aws.launch_with(group, Launch::long_ago())?;
        aws.terminate([&instance]).map(|()| instance)
    };
    let (first, second, server, foreign) = (leave(GROUP)?, leave(GROUP)?, leave("servers")?, leave("foreign")?);
    let launching = aws.launch(GROUP)?;
    for service in [Service::DynamoDb, Service::Lambda, Service::CloudFormation, Service::Ec2] {
        aws.take_away(service);
    }

    refused(cli.run(&["release", server.name(), "--yes"]).await?, 1, "--force");
    refused(cli.run(&["release", foreign.name(), "--yes"]).await?, 1, "in no group of sandbox");
    assert_eq!(writes(&aws), [""; 0]);
    cli.ok(&["release", first.name(), "--yes"]).await?;
    assert!(is_released(&first, HookKind::Terminate) && !is_released(&second, HookKind::Terminate));

    says(&cli.ok(&["release", "--all", "--yes"]).await?.stderr, &format!("{} is a server", server.id()));
    assert!(is_released(&second, HookKind::Terminate) && is_released(&launching, HookKind::Launch));
    for held in [&first, &second, &server, &foreign] {
        assert_eq!(held.lifecycle_state(), Some("Terminating:Wait"));
    }
    cli.ok(&["release", server.name(), "--force", "--yes"]).await?;
    assert!(is_released(&server, HookKind::Terminate));
    Ok(())
}
