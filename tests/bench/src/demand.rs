//! How soon the watch raises a group's capacity for a job that Nomad cannot place.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use muster_planner::{HookKind, SCALING_TAG};
use muster_sandbox::{Cluster, Load, scheduled};

use crate::{
    bench::Bench,
    report::{Figure, Row, millis},
    rivals::{Rival, answers},
    workload::{self, GROUP},
};

const JOBS: usize = 11;
/// Lets the last node's launch end, and Nomad fall quiet.
const SETTLE: Duration = Duration::from_secs(3);

pub async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (cluster, aws) = workload::start(false).await?;
    let mut deployment = bench.deploy(&aws, bench.setup(Rival::Muster), cluster.environment()).await?;
    deployment.terminate.configure("MUSTER_WATCH", Some("true"));
    let run = async |job: Load<'_>| {
        job.submit(&cluster).await?;
        cluster.eventually("the job runs", async || job.runs(&cluster).await).await
    };
    workload::add_nodes(&cluster, &aws, 1).await?;
    run(Load::nodes("first", 1)).await?;
    aws.set_tag(GROUP, SCALING_TAG, Some("on"))?;
    deployment.terminate.send(scheduled());
    deployment.start_schedule();

    // Each job takes a node of its own.
    let mut delays = Vec::new();
    for desired in (2..).take(JOBS) {
        tokio::time::sleep(SETTLE).await;
        ensure!(aws.desired(GROUP)? == desired - 1, "the capacity has changed with no job waiting");
        let name = format!("job-{desired}");
        run(Load::nodes(&name, 1)).await?;
        answers(&aws, &aws.instances(GROUP)[1..], HookKind::Launch).await?;
        let (raised, _) =
            aws.resizes(GROUP).into_iter().find(|(_, to)| *to == desired).context("there was no raise")?;
        delays.push(millis(blocked_at(&cluster, &name).await?, raised));
    }
    bench.keep_details("demand", &aws, &deployment.terminate)?;
    let row = Row::new("A job is blocked, until the watch has raised the capacity", "ms", Figure::from_iter(delays));
    Ok(vec![row.at_most(2000.0, "2 s")])
}

/// When the scheduler made the job's first blocked evaluation.
async fn blocked_at(cluster: &Cluster, job: &str) -> Result<Timestamp> {
    let evaluations = cluster.nomad().list(&format!("/v1/job/{job}/evaluations")).await?;
    let blocked = evaluations.iter().filter(|one| one["TriggeredBy"] == "queued-allocs");
    let created = blocked.filter_map(|one| one["CreateTime"].as_i64()).min().context("the job was never blocked")?;
    Ok(Timestamp::from_nanosecond(created.into())?)
}
