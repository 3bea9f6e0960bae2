//! How often an allocation moves before it is on a node that stays.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_planner::HookKind;
use muster_sandbox::scheduled;

use crate::{
    report::Row,
    rivals::{Programs, Rival, answers, warm},
    workload::{self, GROUP},
};

const NODES: usize = 12;
const BATCH: usize = 4;

#[derive(Clone, Copy)]
enum Change {
    ScaleIn,
    Refresh,
}

pub async fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (change, when) in [(Change::ScaleIn, "6 of 12 nodes leave"), (Change::Refresh, "12 nodes are refreshed")] {
        let row = Row::new(
            format!("Moves per allocation, as {when}"),
            "moves",
            moves(programs, Rival::Muster, change).await?,
        );
        rows.push(row.beside("Python", moves(programs, Rival::Python, change).await?).at_most(1.0, "once each"));
    }
    Ok(rows)
}

async fn moves(programs: &Programs, rival: Rival, change: Change) -> Result<f64> {
    let (cluster, aws) = workload::start(false).await?;
    let deployment = programs.deploy(&aws, rival, cluster.environment());
    let old = workload::add_nodes(&cluster, &aws, NODES).await?;
    workload::run_service(&cluster, "web", ".", NODES, Duration::ZERO).await?;
    warm(&deployment.terminate, NODES / 2).await?;
    if rival == Rival::Muster {
        deployment.terminate.invoke(scheduled()).await?;
    }

    let (leaving, batch) = match change {
        Change::ScaleIn => (&old[..NODES / 2], NODES / 2),
        Change::Refresh => aws.start_refresh(GROUP).map(|()| (&old[..], BATCH))?,
    };
    let placed = cluster.running_on("web").await?;
    let to_move = placed.iter().filter(|node| leaving.iter().any(|instance| instance.name() == *node)).count();
    ensure!(to_move > 0, "no allocation is on a leaving node");
    // Nomad may collect a purged node's allocations, so they are noted as they come.
    let mut seen = std::collections::BTreeSet::new();
    for batch in leaving.chunks(batch) {
        if let Change::Refresh = change {
            let new = aws.launch_many(GROUP, batch.len(), &muster_sandbox::Launch::default())?;
            answers(&aws, &new, HookKind::Launch).await?;
        }
        aws.terminate(batch)?;
        let has_settled = async || {
            seen.extend(cluster.allocations("web").await?.iter().map(|allocation| allocation["ID"].to_string()));
            let is_released = batch.iter().all(|instance| instance.hook_end(HookKind::Terminate).is_some());
            Ok(is_released && cluster.running_on("web").await?.len() == NODES)
        };
        cluster.eventually("the batch has left", has_settled).await?;
        answers(&aws, batch, HookKind::Terminate).await?;
    }
    Ok((seen.len() - NODES) as f64 / to_move as f64)
}
