//! An unneeded node goes, but never at the cost of its work.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{DISRUPTION_WINDOW_TAG, GroupRecord, RemovalStage, Wait};
use muster_sandbox::{BatchJob, GroupSpec, Instance, Load, Sandbox, ServiceSpec};

use super::{GROUP, builder, raises, recorded, run, several_passes, start, terminations, turn_scaling_on, veterans};
use crate::{expect::released_empty, node};

/// Has what `submit` places land on one instance, although it may run on any.
async fn placed_on<T>(sandbox: &Sandbox, instance: &Instance, submit: impl Future<Output = Result<T>>) -> Result<T> {
    let others = Vec::from_iter(sandbox.aws.instances(GROUP).into_iter().filter(|other| other.id() != instance.id()));
    for other in &others {
        node::cordon(sandbox, other).await?;
    }
    let placed = submit.await?;
    for other in &others {
        node::uncordon(sandbox, other).await?;
    }
    Ok(placed)
}

#[tokio::test]
async fn services_move_onto_fewer_nodes_in_the_window_with_no_outage_and_then_the_group_stays_as_it_is() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    let cluster = &sandbox.cluster;
    let [busy, light, empty] = veterans(&sandbox).await?;
    placed_on(&sandbox, &busy, run(&sandbox, Load { memory: 500, ..Load::nodes("base", 4) })).await?;
    let pair = ServiceSpec { copies: 2, ..ServiceSpec::new("pair") };
    let single = ServiceSpec { more: ServiceSpec::SURGE, ..ServiceSpec::new("single") };
    let both = async { tokio::try_join!(pair.run(cluster), single.run(cluster)) };
    let (pair, single) = placed_on(&sandbox, &light, both).await?;

    let another_day = (Timestamp::now() + SignedDuration::from_hours(72)).strftime("%a");
    sandbox.aws.set_tag(GROUP, DISRUPTION_WINDOW_TAG, Some(&format!("{another_day} 02:00-05:00 Europe/Berlin")))?;
    turn_scaling_on(&sandbox, GROUP)?;
    let waits = |record: &GroupRecord| matches!(&record.scale_in_waits, Some(Wait::OutsideWindow(why)) if why.contains("Berlin"));
    recorded(&sandbox, "the scale-in waits for its window", waits).await?;
    assert!(node::is_open(&sandbox, &empty).await?);

    sandbox.aws.set_tag(GROUP, DISRUPTION_WINDOW_TAG, None)?;
    let ((_, of_pair), of_single) = single.outage_during(pair.outage_during(released_empty(&sandbox, &light))).await?;
    assert_eq!((of_pair, of_single), (Duration::ZERO, Duration::ZERO));
    sandbox.eventually("the count is restored", async || Ok(single.count(cluster).await? == 1)).await?;
    several_passes(&sandbox).await?;
    assert_eq!(terminations(&sandbox), [&empty, &light].map(|instance| (instance.name().to_owned(), true)));
    assert_eq!((sandbox.aws.desired(GROUP)?, raises(&sandbox, GROUP)), (1, vec![]));
    assert!(node::is_open(&sandbox, &busy).await?);
    Ok(())
}

#[tokio::test]
async fn batch_work_a_single_copy_and_do_not_disrupt_each_hold_a_node_until_they_end() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    let cluster = &sandbox.cluster;
    // All the work would fit on the first.
    let [roomy, of_batch, of_single, of_guarded] = veterans(&sandbox).await?;
    roomy.protect();
    let batch = placed_on(&sandbox, &of_batch, BatchJob::run(cluster, "render", "")).await?;
    let single = Load { memory: 100, ..Load::nodes("single", 1) };
    let more = "meta {\n  muster_do_not_disrupt = \"true\"\n}\n";
    let guarded = Load { memory: 100, more, ..Load::nodes("guarded", 2) };
    placed_on(&sandbox, &of_single, run(&sandbox, single)).await?;
    placed_on(&sandbox, &of_guarded, run(&sandbox, guarded)).await?;

    turn_scaling_on(&sandbox, GROUP)?;
    for instance in [&of_batch, &of_single, &of_guarded] {
        node::cordoned(&sandbox, instance).await?;
    }
    several_passes(&sandbox).await?;
    assert_eq!(terminations(&sandbox), []);
    assert_eq!(cluster.running_on(single.name).await?, [of_single.name()]);
    assert_eq!(cluster.running_on(guarded.name).await?, [of_guarded.name(); 2]);

    batch.let_finish()?;
    released_empty(&sandbox, &of_batch).await?;
    assert_eq!((batch.starts(), batch.finishes(), terminations(&sandbox).len()), (1, 1, 1));
    for (job, instance) in [(single, &of_single), (guarded, &of_guarded)] {
        job.stop(cluster).await?;
        released_empty(&sandbox, instance).await?;
    }
    assert_eq!((sandbox.aws.desired(GROUP)?, terminations(&sandbox).len()), (1, 3));
    Ok(())
}

#[tokio::test]
async fn a_node_that_was_about_to_go_is_uncordoned_in_place_of_a_launch() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    let [roomy, lingering] = veterans(&sandbox).await?;
    roomy.protect();
    placed_on(&sandbox, &lingering, BatchJob::run(&sandbox.cluster, "render", "")).await?;
    turn_scaling_on(&sandbox, GROUP)?;
    let stage = |record: &GroupRecord| Some(record.removals.get(lingering.id())?.stage);
    recorded(&sandbox, "the node lingers", |record| stage(record) == Some(RemovalStage::Lingering)).await?;
    node::cordoned(&sandbox, &lingering).await?;
    let warned = sandbox.cli().ok(&["adopt", GROUP, "--observe", "--dry-run"]).await?.stderr;
    assert!(warned.contains("nomad node eligibility -enable"), "{warned}");

    run(&sandbox, Load::nodes("web", 2)).await?;
    assert_eq!((raises(&sandbox, GROUP), terminations(&sandbox)), (vec![], vec![]));
    Ok(())
}
