//! A new image behind a `resolve:ssm:` parameter replaces a group's instances, one of them first.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{DISRUPTION_BUDGET_TAG, DRIFT_TAG, GroupRecord, HookKind, RollStatus, RollStop, Verdict};
use muster_sandbox::{Ami, GroupSpec, Instance, Launch, Sandbox, SandboxBuilder, ServiceSpec, TemplateVersion, When};

use super::{GROUP, builder, measured, recorded, several_passes, start, terminations, veterans};
use crate::expect::{answered, released_empty};

const PARAMETER: &str = "/aws/service/debian/release/12/latest/amd64";

fn publish(sandbox: &Sandbox) -> String {
    sandbox.aws.publish(Ami::new("136693071363", "debian-12", 0), Some(PARAMETER))
}

/// Three current instances, which the budget would let go all at once. Later ones boot when they are told to.
async fn tagged_group(builder: SandboxBuilder) -> Result<(Sandbox, [Instance; 3])> {
    let group = GroupSpec::adopted(GROUP).image(&format!("resolve:ssm:{PARAMETER}"));
    let group = group.template_version(TemplateVersion::Latest).tag(DRIFT_TAG, "replace");
    let sandbox = start(builder, group.tag(DISRUPTION_BUDGET_TAG, "100%")).await?;
    publish(&sandbox);
    let instances = veterans(&sandbox).await?;
    sandbox.aws.set_launches(GROUP, Launch { user_data: When::Told, ..Launch::default() })?;
    Ok((sandbox, instances))
}

async fn canary(sandbox: &Sandbox) -> Result<Instance> {
    sandbox.eventually("a new instance is launched", async || Ok(sandbox.aws.instances(GROUP).get(3).cloned())).await
}

fn status(record: &GroupRecord) -> Option<&RollStatus> {
    record.roll.as_ref().map(|roll| &roll.status)
}

#[tokio::test]
async fn the_rest_follow_once_the_first_replacement_has_passed_the_gate() -> Result<()> {
    let (sandbox, old) = tagged_group(builder()).await?;
    let web = ServiceSpec { copies: 2, ..ServiceSpec::new("web") }.run(&sandbox.cluster).await?;
    several_passes(&sandbox).await?;
    assert_eq!(terminations(&sandbox), []);

    let image = publish(&sandbox);
    let roll = async {
        let canary = canary(&sandbox).await?;
        several_passes(&sandbox).await?;
        assert_eq!(terminations(&sandbox).len(), 1);
        sandbox.aws.set_launches(GROUP, Launch::default())?;
        canary.run_user_data();
        recorded(&sandbox, "the roll is done", |record| status(record) == Some(&RollStatus::Done)).await
    };
    let (record, outage) = web.outage_during(roll).await?;
    assert_eq!((record.roll.context("there is no roll")?.replaced, outage), (3, Duration::ZERO));
    for instance in &old {
        released_empty(&sandbox, instance).await?;
    }
    let new = sandbox.aws.instances(GROUP).split_off(old.len());
    assert_eq!(Vec::from_iter(new.iter().map(Instance::image)), [image.as_str(); 3]);
    assert_eq!(sandbox.aws.desired(GROUP)?, 3);
    Ok(())
}

#[tokio::test]
async fn an_image_that_does_not_join_stops_the_roll_after_one_instance() -> Result<()> {
    let (sandbox, old) = tagged_group(builder().setting("MUSTER_JOIN_TIMEOUT", "2s")).await?;
    publish(&sandbox);
    let canary = canary(&sandbox).await?;
    answered(&sandbox, &canary, HookKind::Launch, Verdict::Abandon).await?;

    let stopped = RollStatus::Stopped(RollStop::LaunchFailed(canary.id().clone()));
    recorded(&sandbox, "the roll has stopped", |record| status(record) == Some(&stopped)).await?;
    measured(&sandbox, "StoppedRolls", 1.0).await?;
    several_passes(&sandbox).await?;
    assert_eq!((terminations(&sandbox).len(), old.iter().filter(|one| one.is_in_service()).count()), (1, 2));
    Ok(())
}
