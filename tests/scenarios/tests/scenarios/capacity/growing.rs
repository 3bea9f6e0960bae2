//! Work that waits gets nodes, or else a reason.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{Backlog, Hindrance, Outlook, Phase, SCALING_TAG, SPARE_TAG};
use muster_sandbox::{GroupSpec, Load, ServiceSpec, scheduled, throughout};

use super::{
    GROUP, builder, measured, raises, recorded, run, several_passes, start, terminations, turn_scaling_on, veterans,
};
use crate::expect::{A_WHILE, idle, released_empty};

#[tokio::test]
async fn jobs_alone_take_a_group_from_zero_nodes_to_several_and_back_to_zero() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP).limits(0, 6).zones(2)).await?;
    let aws = &sandbox.aws;
    turn_scaling_on(&sandbox, GROUP)?;
    several_passes(&sandbox).await?;
    assert_eq!(aws.desired(GROUP)?, 0);

    // No node has been seen yet, so one comes first.
    let web = Load::nodes("web", 3);
    run(&sandbox, web).await?;
    several_passes(&sandbox).await?;
    assert_eq!((raises(&sandbox, GROUP), terminations(&sandbox)), (vec![1, 3], vec![]));

    web.stop(&sandbox.cluster).await?;
    let is_empty = async || Ok(aws.desired(GROUP)? == 0);
    sandbox.eventually_within(Duration::from_mins(4), "the group is empty", is_empty).await?;
    let instances = aws.instances(GROUP);
    for instance in &instances {
        released_empty(&sandbox, instance).await?;
        sandbox.await_phase(instance, Phase::CleanedUp).await?;
    }
    // A fourth would be a rebalance's.
    assert_eq!((instances.len(), terminations(&sandbox).len()), (3, 3));
    assert!(sandbox.cluster.nomad().list("/v1/nodes").await?.is_empty());

    // The shape has outlived the nodes, so this takes one step.
    run(&sandbox, Load { memory: 2000, ..Load::nodes("api", 4) }).await?;
    assert_eq!(raises(&sandbox, GROUP), [1, 3, 2]);
    Ok(())
}

#[tokio::test]
async fn the_watch_finds_a_blocked_job_with_no_schedule_or_event() -> Result<()> {
    let sandbox =
        start(builder().without_schedule().setting("MUSTER_WATCH", "true"), GroupSpec::adopted(GROUP)).await?;
    turn_scaling_on(&sandbox, GROUP)?;
    sandbox.lifecycle.send(scheduled());
    measured(&sandbox, "ScheduledPasses", 1.0).await?;
    let stays = async || Ok(!sandbox.lifecycle.is_idle());
    throughout(A_WHILE, "the invocation keeps watching", stays).await?;

    run(&sandbox, Load::nodes("web", 1)).await?;
    let (resizes, invocations) = (sandbox.aws.resizes(GROUP), sandbox.lifecycle.invocations());
    assert!(matches!(resizes[..], [(at, 1)] if invocations[1..].iter().all(|one| one.at > at)), "{resizes:?}");

    sandbox.aws.set_tag(GROUP, SCALING_TAG, None)?;
    idle(&sandbox).await
}

#[tokio::test]
async fn a_burst_of_batch_work_is_first_observed_and_then_gets_nodes_that_allow_for_system_jobs() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP).tag(SCALING_TAG, "observe")).await?;
    veterans::<1>(&sandbox).await?;
    run(&sandbox, Load { kind: "system", memory: 1500, ..Load::nodes("logs", 1) }).await?;
    // A node would have room for two of these, but for the system job.
    let render = Load { kind: "batch", memory: 1500, ..Load::nodes("render", 3) };
    render.submit(&sandbox.cluster).await?;
    recorded(&sandbox, "two nodes would be added", |record| record.would_add == 2).await?;
    assert_eq!(sandbox.aws.desired(GROUP)?, 1);

    turn_scaling_on(&sandbox, GROUP)?;
    sandbox.eventually("the job runs", async || render.runs(&sandbox.cluster).await).await?;
    several_passes(&sandbox).await?;
    assert_eq!(raises(&sandbox, GROUP), [3]);
    Ok(())
}

#[tokio::test]
async fn a_drain_that_waits_for_room_gets_a_node_and_so_does_spare_room() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    let [leaving, _] = veterans(&sandbox).await?;
    let web = ServiceSpec { copies: 2, memory: 3000, ..ServiceSpec::new("web") }.run(&sandbox.cluster).await?;
    turn_scaling_on(&sandbox, GROUP)?;
    sandbox.aws.terminate([&leaving])?;
    released_empty(&sandbox, &leaving).await?;
    sandbox.eventually("both copies serve", async || Ok(web.serving() == 2)).await?;
    assert_eq!(raises(&sandbox, GROUP), [2]);

    sandbox.aws.set_tag(GROUP, SPARE_TAG, Some("1"))?;
    sandbox.eventually("there is a spare node", async || Ok(sandbox.aws.desired(GROUP)? > 2)).await?;
    several_passes(&sandbox).await?;
    assert_eq!((raises(&sandbox, GROUP), terminations(&sandbox)), (vec![2, 3], vec![]));
    Ok(())
}

#[tokio::test]
async fn work_that_can_get_no_node_launches_none_and_is_reported_with_its_reason() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP).limits(0, 2)).await?;
    turn_scaling_on(&sandbox, GROUP)?;
    let reported = async |job: &str, fits: fn(&Outlook) -> bool| {
        let is_named = async || {
            let backlog: Backlog = sandbox.aws.table().get("capacity#backlog")?.unwrap_or_default();
            Ok(backlog.work.iter().any(|work| work.job == format!("default/{job}.main") && fits(&work.outlook)))
        };
        sandbox.eventually(&format!("{job} is reported"), is_named).await
    };

    let huge = Load { memory: 8000, ..Load::nodes("huge", 1) };
    let more = "constraint {\n  attribute = \"${meta.gpu}\"\n  value = \"yes\"\n}\n";
    let picky = Load { memory: 100, more, ..Load::nodes("picky", 2) };
    for job in [huge, picky] {
        job.submit(&sandbox.cluster).await?;
        reported(job.name, |outlook| matches!(outlook, Outlook::Unsuited(_))).await?;
    }
    measured(&sandbox, "UnplaceableWork", 3.0).await?;
    several_passes(&sandbox).await?;
    assert_eq!(raises(&sandbox, GROUP), [1]);

    let many = Load::nodes("many", 3);
    many.submit(&sandbox.cluster).await?;
    reported(many.name, |outlook| matches!(outlook, Outlook::AtMaximum(_))).await?;
    sandbox.eventually("two copies run", async || Load { copies: 2, ..many }.runs(&sandbox.cluster).await).await?;
    assert_eq!(raises(&sandbox, GROUP), [1, 2]);

    for job in [huge, picky, many] {
        job.stop(&sandbox.cluster).await?;
    }
    measured(&sandbox, "UnplaceableWork", 0.0).await
}

#[tokio::test]
async fn a_group_that_cannot_launch_gives_way_to_one_that_wastes_more_and_counts_in_weights() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    let aws = &sandbox.aws;
    aws.create_group(GroupSpec::adopted("big").weighted(&[("m5.xlarge", 2)]))?;
    veterans::<1>(&sandbox).await?;
    sandbox.launch_in_service::<1>("big").await?;
    run(&sandbox, Load::nodes("base", 3)).await?;
    aws.sell_out("m5.large");
    [GROUP, "big"].into_iter().try_for_each(|group| turn_scaling_on(&sandbox, group))?;

    run(&sandbox, Load::nodes("web", 1)).await?;
    assert_eq!((raises(&sandbox, GROUP), raises(&sandbox, "big")), (vec![2], vec![4]));
    let names_the_cause = |why: &Hindrance| matches!(why, Hindrance::LaunchRefused(why) if why.contains("m5.large"));
    recorded(&sandbox, "the cause is on record", |record| record.hindrance.as_ref().is_some_and(names_the_cause))
        .await?;
    Ok(())
}
