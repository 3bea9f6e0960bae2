//! Runs a job on a group that has no instances, and stops it. Only Muster changes the group's size.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{Phase, SCALE_IN_AFTER_TAG, SCALING_TAG};

use super::{GROUP, timeline::Timeline};
use crate::{GroupSpec, Load, Sandbox};

const JOB: Load<'_> = Load::nodes("render", 3);
const PATIENCE: Duration = Duration::from_mins(4);

/// Runs the demo, printing as it goes. Returns the group's desired capacity before, during and after the job.
pub async fn sizing_demo() -> Result<[usize; 3]> {
    let timeline = Timeline::new();
    println!("Starting a cluster with no clients, and an empty group that has {SCALING_TAG}=on");
    let sandbox = Sandbox::builder().without_consul().setting("MUSTER_WATCH", "true").start().await?;
    let Sandbox { cluster, aws, .. } = &sandbox;
    sandbox.create_pool(GroupSpec::pool(GROUP).limits(0, 10).tag(SCALING_TAG, "on").tag(SCALE_IN_AFTER_TAG, "5s"))?;
    sandbox.lifecycle.send(crate::scheduled());

    let story = async {
        let before = aws.desired(GROUP)?;
        timeline.announce(aws, "Running a job of three large copies. Muster learns from one node how many it takes")?;
        JOB.submit(cluster).await?;
        sandbox.eventually_within(PATIENCE, "the job runs", async || JOB.runs(cluster).await).await?;
        for instance in aws.instances(GROUP) {
            sandbox.await_phase(&instance, Phase::InService).await?;
        }
        let during = aws.desired(GROUP)?;
        timeline.announce(aws, format!("{} runs on {}", JOB.name, cluster.running_on(JOB.name).await?.join(", ")))?;

        println!("Stopping it. Muster removes no node within a minute of adding one, and then one at a time");
        JOB.stop(cluster).await?;
        let are_gone = async || Ok(sandbox.members()?.iter().all(|member| member.phase == Phase::CleanedUp));
        sandbox.eventually_within(PATIENCE, "every instance is gone", are_gone).await?;
        Ok([before, during, aws.desired(GROUP)?])
    };
    timeline.during(aws, story).await
}
