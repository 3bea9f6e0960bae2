//! Where the CSI volumes of the copies that are to move, or wait for room, can be attached.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_http::{Connection, Request};
use muster_planner::{
    FaultKind,
    workload::{Allocation, CsiVolume, Job, JobKind, TaskGroup, VolumeKind},
};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::node::READS_AT_ONCE;

/// Bounds the reads for a group that waits, and has a volume for each copy.
const MAX_WAITING_VOLUMES: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Topology {
    #[serde(default, deserialize_with = "crate::or_empty")]
    pub segments: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    #[serde(rename = "PluginID")]
    plugin: String,
    #[serde(default, deserialize_with = "crate::or_empty")]
    topologies: Vec<Option<Topology>>,
    #[serde(default)]
    schedulable: bool,
}

/// The volumes of the services among those allocations, and of the jobs' copies that wait. One that is missing, or hidden
/// from the token, is left out.
pub async fn read<'a>(
    connection: &Connection,
    jobs: &[Job],
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Result<BTreeMap<(Arc<str>, String), CsiVolume>> {
    let mut wanted = BTreeSet::new();
    let mut want = |job: &Job, group: &TaskGroup, index: u32| {
        let requests = group.requirements.volumes.iter().filter(|one| one.kind == VolumeKind::Csi);
        wanted.extend(requests.map(|one| (job.id.namespace.clone(), one.name(index))));
    };
    let services: HashMap<_, _> =
        jobs.iter().filter(|job| job.kind == JobKind::Service).map(|job| (&job.id, job)).collect();
    for allocation in allocations.filter(|one| one.is_unmoved()) {
        let Some(job) = services.get(&allocation.job) else { continue };
        job.groups.get(&*allocation.group).into_iter().for_each(|group| want(job, group, allocation.index));
    }
    for (job, group) in jobs.iter().flat_map(|job| job.groups.values().map(move |group| (job, group))) {
        let indexes = (0..MAX_WAITING_VOLUMES).take(if group.queued > 0 { group.count } else { 0 });
        indexes.for_each(|index| want(job, group, index));
    }
    let reads =
        stream::iter(wanted).map(async |key| Ok(read_one(connection, &key.0, &key.1).await?.map(|one| (key, one))));
    Ok(reads.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn read_one(connection: &Connection, namespace: &str, id: &str) -> Result<Option<CsiVolume>> {
    let request = Request::get(&["volume", "csi", id]).query("namespace", namespace);
    let Volume { plugin, topologies, schedulable } = match connection.send_unless(request, &["volume not found"]).await
    {
        Ok(Some(response)) => response.json()?,
        Err(fault) if fault.kind != FaultKind::Denied => return Err(fault),
        Ok(None) | Err(_) => return Ok(None),
    };
    let topologies = topologies.into_iter().flatten().map(|topology| topology.segments).collect();
    Ok(Some(CsiVolume { plugin, topologies, is_schedulable: schedulable }))
}
