//! What it costs to read a large cluster and to place the work of a tenth of its nodes.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use muster_planner::{Forecast, NodeId, forecast, workload::WorkloadScope};
use muster_reconciler::ports::orchestrator::WorkControl;

use crate::{
    large_cluster::{self, Cost, Task, node_id},
    report::Row,
    stand_in::Samples,
};

pub async fn measure(samples: &Samples) -> Result<Vec<Row>> {
    let task = |share, nodes| (format!("Placing the work of {share} nodes"), Task::Place { nodes });
    large_cluster::compare(samples, [task("100 of 1,000", 1_000), task("1,000 of 10,000", 10_000)], 1.0).await
}

/// What the measured process does: a cold read of the cluster, and then the placement.
pub async fn place(nodes: usize) -> Result<Cost> {
    let nomad = large_cluster::connect()?;
    let leaving = BTreeSet::from_iter((0..nodes).step_by(10).map(|node| NodeId::from(node_id(node))));
    let workload = nomad.workload(&WorkloadScope { nodes: leaving.clone(), ..WorkloadScope::default() }).await?;
    let groups = forecast(&workload, &leaving);
    let without_room = groups.iter().filter(|group| matches!(group.forecast, Forecast::NoRoom(_))).count();
    ensure!((1..groups.len()).contains(&without_room), "{without_room} of {} groups lack room", groups.len());
    Cost::so_far()
}
