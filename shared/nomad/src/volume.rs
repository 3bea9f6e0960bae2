//! CSI volumes that ended allocations still hold. Only the node's own plugin can let go of one cleanly.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use muster_http::{Connection, Request};
use muster_planner::{FaultKind, Task};
use muster_reconciler::ports::Result;
use serde::{Deserialize, de::IgnoredAny};

/// How long a volume that we may not read is taken to be held.
const BLIND_WAIT: SignedDuration = SignedDuration::from_mins(1);

/// An ended allocation's use of a volume.
#[derive(Clone)]
pub(crate) struct Claim {
    pub namespace: String,
    pub volume: String,
    pub allocation: String,
    /// When the allocation last changed.
    pub changed: Timestamp,
}

/// An allocation's id stays a key until the volume is detached from its node.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    #[serde(default, deserialize_with = "crate::or_empty")]
    read_allocs: BTreeMap<String, IgnoredAny>,
    #[serde(default, deserialize_with = "crate::or_empty")]
    write_allocs: BTreeMap<String, IgnoredAny>,
}

/// One task for each volume on which any of the claims still stands.
pub(crate) async fn held(connection: &Connection, claims: &[Claim]) -> Result<Vec<Task>> {
    let mut by_volume = BTreeMap::<_, Vec<_>>::new();
    for claim in claims {
        by_volume.entry((&claim.namespace, &claim.volume)).or_default().push(claim);
    }
    let reads = by_volume.iter().map(|((namespace, id), claims)| task(connection, namespace, id, claims));
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

async fn task(connection: &Connection, namespace: &str, id: &str, claims: &[&Claim]) -> Result<Option<Task>> {
    let request = Request::get(&["volume", "csi", id]).query("namespace", namespace);
    let (is_held, note) = match connection.send_unless(request, &["volume not found"]).await {
        Ok(Some(response)) => {
            let Volume { read_allocs, write_allocs } = response.json()?;
            let stands = |id: &String| read_allocs.contains_key(id) || write_allocs.contains_key(id);
            (claims.iter().any(|claim| stands(&claim.allocation)), "")
        }
        Ok(None) => (false, ""),
        Err(fault) if fault.kind == FaultKind::Denied => (
            claims.iter().any(|claim| Timestamp::now().duration_since(claim.changed) < BLIND_WAIT),
            " (perhaps; give NOMAD_TOKEN csi-read-volume to know)",
        ),
        Err(fault) => return Err(fault),
    };
    let name = format!("volume {namespace}/{id}{note}");
    Ok(is_held.then_some(Task { name, system: false, stays_put: true, stopping: true, needs_prompting: false }))
}
