//! Where the CSI volumes of the copies that are to move can be attached.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_http::{Connection, Request};
use muster_planner::{
    FaultKind,
    workload::{Allocation, CsiVolume, Job, VolumeKind},
};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::node::READS_AT_ONCE;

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

/// The volumes of those allocations that belong to the jobs. One that is missing, or hidden from the token, is left out.
pub async fn read<'a>(
    connection: &Connection,
    jobs: impl Iterator<Item = &'a Job>,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Result<BTreeMap<(Arc<str>, String), CsiVolume>> {
    let jobs: HashMap<_, _> = jobs.map(|job| (&job.id, job)).collect();
    let mut wanted = BTreeSet::new();
    for allocation in allocations.filter(|one| one.is_unmoved()) {
        let group = jobs.get(&allocation.job).and_then(|job| job.groups.get(&*allocation.group));
        let requests = group.iter().flat_map(|group| &group.requirements.volumes);
        let names = requests.filter(|one| one.kind == VolumeKind::Csi).map(|one| one.name(allocation.index));
        wanted.extend(names.map(|name| (allocation.job.namespace.clone(), name)));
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
