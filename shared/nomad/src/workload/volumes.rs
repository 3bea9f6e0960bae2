//! Where the CSI volumes of the copies that are to move, or wait for room, can be attached.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_http::{Connection, Request};
use muster_planner::{
    FaultKind,
    workload::{Allocation, CsiVolume, Job, JobKind, TaskGroup, VolumeKind, WorkloadScope},
};
use muster_reconciler::ports::Result;
use serde::Deserialize;
use tokio::time::Instant;

use super::jobs::TRUSTED_IN_BACKGROUND;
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

/// A volume's namespace and id.
type Key = (Arc<str>, String);

/// The volumes last read, and when each was. `None` is one that is missing, or hidden from the token.
#[derive(Default)]
pub struct VolumeCache(RefCell<HashMap<Key, (Instant, Option<CsiVolume>)>>);

impl VolumeCache {
    /// The volumes of the services in scope, and of the copies that wait. Those in the background may be some minutes
    /// old, and one of them that cannot be read is left out, so that it fails no drain's read.
    pub async fn read(
        &self,
        connection: &Connection,
        jobs: &[Job],
        allocations: &[Allocation],
        scope: &WorkloadScope,
    ) -> Result<BTreeMap<Key, CsiVolume>> {
        let wanted = wanted(jobs, allocations, scope);
        let is_trusted =
            |key: &Key, at: &Instant| wanted.get(key) == Some(&true) && at.elapsed() < TRUSTED_IN_BACKGROUND;
        self.0.borrow_mut().retain(|key, (at, _)| is_trusted(key, at));
        let unread = Vec::from_iter(wanted.iter().filter(|(key, _)| !self.0.borrow().contains_key(key)));
        let reads = stream::iter(unread).map(async |(key, is_background)| {
            match read_one(connection, &key.0, &key.1).await {
                Ok(volume) => drop(self.0.borrow_mut().insert(key.clone(), (Instant::now(), volume))),
                Err(_) if *is_background => {}
                Err(fault) => return Err(fault),
            }
            Ok(())
        });
        reads.buffer_unordered(READS_AT_ONCE).try_collect::<()>().await?;
        Ok(self.0.borrow().iter().filter_map(|(key, (_, volume))| Some((key.clone(), volume.clone()?))).collect())
    }
}

/// Each volume to read, and whether it is in the background: in scope only because everything is.
fn wanted(jobs: &[Job], allocations: &[Allocation], scope: &WorkloadScope) -> BTreeMap<Key, bool> {
    let mut wanted = BTreeMap::new();
    let mut want = |job: &Job, group: &TaskGroup, index: u32, is_background: bool| {
        for request in group.requirements.volumes.iter().filter(|one| one.kind == VolumeKind::Csi) {
            *wanted.entry((job.id.namespace.clone(), request.name(index))).or_insert(true) &= is_background;
        }
    };
    let services: HashMap<_, _> =
        jobs.iter().filter(|job| job.kind == JobKind::Service).map(|job| (&job.id, job)).collect();
    for one in allocations.iter().filter(|one| one.is_unmoved()) {
        let is_background = !scope.nodes.contains(&one.node);
        let Some(job) = services.get(&one.job).filter(|_| scope.everything || !is_background) else { continue };
        job.groups.get(&*one.group).into_iter().for_each(|group| want(job, group, one.index, is_background));
    }
    for (job, group) in jobs.iter().flat_map(|job| job.groups.values().map(move |group| (job, group))) {
        let indexes = (0..MAX_WAITING_VOLUMES).take(if group.queued > 0 { group.count } else { 0 });
        indexes.for_each(|index| want(job, group, index, false));
    }
    wanted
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
