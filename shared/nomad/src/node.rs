//! Nodes. The list lacks their attributes and drains, so those are read node by node, and remembered.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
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
    node_events::{Event, Reconnection, has_explicit_cordon, registration},
};

pub(crate) const NODE_READ: &str = r#"node { policy = "read" }"#;
/// Fewer than the connection allows, so that other reads pass a cold start's thousands.
pub(crate) const READS_AT_ONCE: usize = 8;

/// A node as the list shows it. A whole node has these fields too.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Stub {
    #[serde(rename = "ID")]
    id: NodeId,
    name: String,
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
    #[serde(rename = "HTTPAddr", default)]
    http_address: String,
    #[serde(default)]
    status: String,
    /// In seconds since 1970.
    #[serde(default)]
    status_updated_at: i64,
    #[serde(default, deserialize_with = "crate::or_empty")]
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
struct Attributes {
    #[serde(rename = "unique.platform.aws.instance-id")]
    instance_id: Option<String>,
    #[serde(rename = "unique.network.ip-address")]
    ip_address: Option<String>,
}

/// What a node's stub lacks.
///
/// It is read again after any change to the node. Hosts that share a node id overwrite each other's attributes, and
/// may have the same name and address, so nothing else in the stub shows that the instance is still the same.
#[derive(Clone)]
struct Detail {
    instance: Option<InstanceId>,
    /// From the same read as the instance, so that both are one host's.
    address: Option<IpAddr>,
    interface_address: Option<IpAddr>,
    drain: Option<Drain>,
    foreign_drain: Option<Timestamp>,
    has_explicit_cordon: bool,
    reconnection: Option<Reconnection>,
    registered: Option<Timestamp>,
    /// Of the stub that it was read for.
    modify_index: u64,
}

impl Detail {
    fn new(stub: &Stub, full: FullNode, earlier: Option<&Self>) -> Self {
        let is_heard = status(&full.status) != NodeStatus::Silent;
        let heard_by = Timestamp::from_second(full.status_updated_at).ok().filter(|_| is_heard);
        Self {
            instance: full.attributes.instance_id.and_then(|id| id.parse().ok()),
            address: full.http_address.parse().ok().map(|socket: SocketAddr| socket.ip()),
            interface_address: full.attributes.ip_address.and_then(|address| address.parse().ok()),
            foreign_drain: full.last_drain.foreign_start(full.drain_strategy.as_ref()),
            drain: full.drain_strategy.map(|strategy| strategy.drain(&full.last_drain)),
            has_explicit_cordon: has_explicit_cordon(&full.events),
            reconnection: Reconnection::find(&full.events, heard_by, earlier.and_then(|earlier| earlier.reconnection)),
            registered: registration(&full.events),
            modify_index: stub.modify_index,
        }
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
        let known = self.0.borrow().get(&stub.id).cloned();
        if let Some(detail) = known.as_ref().filter(|detail| detail.modify_index == stub.modify_index) {
            return Ok(Some(stub.into_node(detail.clone())));
        }
        let Some(response) = read(connection, &stub.id).await? else { return Ok(None) };
        let detail = Detail::new(&stub, response.json()?, known.as_ref());
        // Kept one by one, so that a call that is cut short still spares the next some work.
        self.0.borrow_mut().insert(stub.id.clone(), detail.clone());
        Ok(Some(stub.into_node(detail)))
    }

    /// Reads these nodes and no others, less any that is unknown.
    pub async fn by_id(&self, connection: &Connection, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        let reads = stream::iter(ids).map(async |id| {
            let Some(response) = read(connection, id).await? else { return Ok(None) };
            let stub: Stub = response.json()?;
            let detail = Detail::new(&stub, response.json()?, self.0.borrow().get(id));
            Ok(Some(stub.into_node(detail)))
        });
        Ok(reads.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}

fn status(text: &str) -> NodeStatus {
    match text {
        "initializing" => NodeStatus::Starting,
        "ready" => NodeStatus::Ready,
        _ => NodeStatus::Silent,
    }
}

pub(crate) async fn read(connection: &Connection, id: &NodeId) -> Result<Option<Response>> {
    connection.send_unless(Request::get(&["node", id.as_str()]).needs(NODE_READ), NO_SUCH_NODE).await
}

impl Stub {
    fn into_node(self, detail: Detail) -> Node {
        Node {
            instance: detail.instance.or_else(|| self.name.parse().ok()),
            status: status(&self.status),
            cordoned: self.scheduling_eligibility == "ineligible",
            drain: detail.drain.filter(|_| self.drain),
            foreign_drain: if self.drain { detail.foreign_drain } else { self.last_drain.foreign_start(None) },
            drained_itself: self.last_drain.is_by_own_agent() && !detail.has_explicit_cordon,
            address: detail.address,
            interface_address: detail.interface_address,
            reconnected: detail.reconnection.map(|reconnection| reconnection.at),
            registered: detail.registered,
            balancing: muster_planner::Balancing::Unmanaged,
            id: self.id,
            name: self.name,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_that_advertises_a_name_has_its_interfaces_address() {
        let node = json!({
            "ID": "a", "Name": "render-blue-7", "Status": "ready", "SchedulingEligibility": "eligible", "Drain": false,
            "ModifyIndex": 1, "HTTPAddr": "render-7.corp:4646", "Attributes": { "unique.network.ip-address": "10.0.0.7" },
        });
        let stub = from_value(node.clone()).unwrap();
        let detail = Detail::new(&stub, from_value(node).unwrap(), None);
        let node = stub.into_node(detail);
        assert_eq!((node.address, node.interface_address), (None, "10.0.0.7".parse().ok()));
    }
}
