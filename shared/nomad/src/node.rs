//! Nodes. The list lacks their attributes and drains, so those are read node by node, and remembered.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_http::{Connection, Request, Response};
use muster_planner::{Drain, InstanceId, Node, NodeId, NodeStatus};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::{
    NO_SUCH_NODE,
    drain::{LastDrain, Strategy},
};

pub(crate) const NODE_READ: &str = r#"node { policy = "read" }"#;
/// Fewer than the connection allows, so that other reads pass a cold start's thousands.
const READS_AT_ONCE: usize = 8;

/// A node as the list shows it. A whole node has these fields too, but for the address.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Stub {
    #[serde(rename = "ID")]
    id: NodeId,
    name: String,
    #[serde(default)]
    address: String,
    status: String,
    scheduling_eligibility: String,
    drain: bool,
    #[serde(default, deserialize_with = "crate::or_empty")]
    last_drain: LastDrain,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FullNode {
    #[serde(default, deserialize_with = "crate::or_empty")]
    attributes: Attributes,
    drain_strategy: Option<Strategy>,
    #[serde(default, deserialize_with = "crate::or_empty")]
    last_drain: LastDrain,
}

#[derive(Default, Deserialize)]
struct Attributes {
    #[serde(rename = "unique.platform.aws.instance-id")]
    instance_id: Option<String>,
}

/// What a node's stub lacks.
#[derive(Clone)]
struct Detail {
    instance: Option<InstanceId>,
    drain: Option<Drain>,
    foreign_drain: Option<Timestamp>,
    /// Of the stub that it was read for.
    modify_index: u64,
    address: String,
}

impl Detail {
    fn new(stub: &Stub, full: FullNode) -> Self {
        Self {
            instance: full.attributes.instance_id.and_then(|id| id.parse().ok()),
            foreign_drain: full.last_drain.foreign_start(full.drain_strategy.as_ref()),
            drain: full.drain_strategy.map(|strategy| strategy.drain(&full.last_drain)),
            modify_index: stub.modify_index,
            address: stub.address.clone(),
        }
    }

    /// A node keeps its instance, unless its data directory is moved to another, which then has another address.
    fn still_fits(&self, stub: &Stub) -> bool {
        self.modify_index == stub.modify_index
            || (self.instance.is_some() && !stub.drain && self.address == stub.address)
    }
}

/// The details of the nodes last listed.
#[derive(Default)]
pub(crate) struct Details(RefCell<HashMap<NodeId, Detail>>);

impl Details {
    /// Makes nodes of a whole list of stubs, less any that were purged since it was read.
    pub async fn complete(&self, connection: &Connection, stubs: Vec<Stub>) -> Result<Vec<Node>> {
        let listed: HashSet<_> = stubs.iter().map(|stub| &stub.id).collect();
        self.0.borrow_mut().retain(|id, _| listed.contains(id));

        let reads = stream::iter(stubs).map(|stub| self.node(connection, stub)).buffer_unordered(READS_AT_ONCE);
        let mut nodes: Vec<_> = reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        nodes.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(nodes)
    }

    async fn node(&self, connection: &Connection, stub: Stub) -> Result<Option<Node>> {
        let known = self.0.borrow().get(&stub.id).filter(|detail| detail.still_fits(&stub)).cloned();
        if let Some(detail) = known {
            return Ok(Some(stub.into_node(detail)));
        }
        let Some(response) = read(connection, &stub.id).await? else { return Ok(None) };
        let detail = Detail::new(&stub, response.json()?);
        // Kept one by one, so that a call that is cut short still spares the next some work.
        self.0.borrow_mut().insert(stub.id.clone(), detail.clone());
        Ok(Some(stub.into_node(detail)))
    }
}

/// Reads these nodes and no others, less any that is unknown.
pub(crate) async fn by_id(connection: &Connection, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
    let reads = stream::iter(ids).map(async |id| {
        let Some(response) = read(connection, id).await? else { return Ok(None) };
        let stub: Stub = response.json()?;
        let detail = Detail::new(&stub, response.json()?);
        Ok(Some(stub.into_node(detail)))
    });
    Ok(reads.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn read(connection: &Connection, id: &NodeId) -> Result<Option<Response>> {
    connection.send_unless(Request::get(&["node", id.as_str()]).needs(NODE_READ), NO_SUCH_NODE).await
}

impl Stub {
    fn into_node(self, detail: Detail) -> Node {
        Node {
            instance: detail.instance.or_else(|| self.name.parse().ok()),
            status: match self.status.as_str() {
                "initializing" => NodeStatus::Starting,
                "ready" => NodeStatus::Ready,
                _ => NodeStatus::Silent,
            },
            cordoned: self.scheduling_eligibility == "ineligible",
            drain: detail.drain.filter(|_| self.drain),
            foreign_drain: if self.drain { detail.foreign_drain } else { self.last_drain.foreign_start(None) },
            drained_itself: false,
            address: None,
            reconnected: None,
            balancing: muster_planner::Balancing::Unmanaged,
            id: self.id,
            name: self.name,
        }
    }
}
