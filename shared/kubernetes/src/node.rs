//! Nodes as Kubernetes shows them, and the patches that close and open one.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use muster_planner::{Drain, InstanceId, Node, NodeId, NodeStatus};
use serde_json::{Value, json};

use crate::balancers;

const DRAIN_KEY: &str = "muster/drain";
const SINCE_KEY: &str = "muster/draining-since";
/// The cloud's controller has yet to look at such a node, which takes no pods until then.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// A node's name and uid.
pub fn name_and_uid(id: &NodeId) -> (&str, &str) {
    id.as_str().split_once('/').unwrap_or((id.as_str(), ""))
}

pub fn id(node: &core::Node) -> NodeId {
    format!("{}/{}", node.name_any(), node.uid().unwrap_or_default()).into()
}

pub fn read(node: &core::Node) -> Node {
    Node {
        id: id(node),
        name: node.name_any(),
        instance: instance(node),
        status: status(node),
        cordoned: is_cordoned(node),
        drain: mark(node, DRAIN_KEY).and_then(Drain::from_mark),
        // Someone else's drain is only a cordon and some evictions, and leaves no record.
        foreign_drain: None,
        drained_itself: false,
        address: address(node),
        interface_address: None,
        // A silent node's pods stay listed until its kubelet has ended them, so its return hides nothing.
        reconnected: None,
        registered: None,
        balancing: balancers::read(node),
    }
}

/// When Muster began to drain it.
pub fn draining_since(node: &core::Node) -> Option<Timestamp> {
    mark(node, SINCE_KEY)?.parse().ok()
}

pub fn is_cordoned(node: &core::Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

/// Whoever opens a node ends its drain, and leaves the annotations behind.
fn mark<'a>(node: &'a core::Node, key: &str) -> Option<&'a str> {
    node.annotations().get(key).map(String::as_str).filter(|_| is_cordoned(node))
}

/// By `aws:///<zone>/<instance id>`, or until that is set by a name that begins with the id.
fn instance(node: &core::Node) -> Option<InstanceId> {
    let provider = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
    match provider.and_then(|provider| provider.strip_prefix("aws://")) {
        Some(path) => path.rsplit('/').next()?.parse().ok(),
        None => node.metadata.name.as_ref()?.split('.').next()?.parse().ok(),
    }
}

/// Its first internal address, and an IPv4 one if it has both kinds, since that is what EC2 calls the private address.
fn address(node: &core::Node) -> Option<IpAddr> {
    let internal = node.status.as_ref()?.addresses.iter().flatten().filter(|one| one.type_ == "InternalIP");
    internal.filter_map(|one| one.address.parse().ok()).min_by_key(IpAddr::is_ipv6)
}

fn status(node: &core::Node) -> NodeStatus {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    match conditions.find(|condition| condition.type_ == "Ready").map(|ready| ready.status.as_str()) {
        Some("True") if taints.all(|taint| taint.key != UNINITIALIZED) => NodeStatus::Ready,
        Some("Unknown") => NodeStatus::Silent,
        _ => NodeStatus::Starting,
    }
}

/// A merge patch that closes or opens a node, and says how it is drained and since when. The server refuses it if the
/// node has changed since it was read, or its name has passed on.
pub fn patch(node: &core::Node, cordoned: bool, drain: Option<(Drain, Timestamp)>) -> Value {
    json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "annotations": {
                DRAIN_KEY: drain.map(|(drain, _)| drain.to_mark()),
                // A pod's own time has no fraction.
                SINCE_KEY: drain.map(|(_, since)| format!("{since:.0}")),
            },
        },
        "spec": { "unschedulable": cordoned },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "i-0123456789abcdef0";

    fn node(name: &str, spec: Value, ready: &str) -> Node {
        let status = json!({ "conditions": [{ "type": "Ready", "status": ready }] });
        read(&serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec, "status": status })).unwrap())
    }

    #[test]
    fn the_provider_id_outranks_the_name() {
        for (name, provider, instance) in [
            ("ip-10-0-0-1.ec2.internal", "aws:///us-east-1a/i-0123456789abcdef0", Some(ID)),
            ("i-0fffffffffffffff0", "aws:////i-0123456789abcdef0", Some(ID)),
            ("i-0123456789abcdef0.ec2.internal", "", Some(ID)),
            (ID, "k3s://node", Some(ID)),
            ("ip-10-0-0-1.ec2.internal", "", None),
            (ID, "aws:///us-east-1a/0a1b/fargate-ip-10-0-0-1", None),
        ] {
            let found = node(name, json!({ "providerID": provider }), "True").instance;
            assert_eq!(found.as_ref().map(InstanceId::as_str), instance, "{name} {provider}");
        }
    }

    #[test]
    fn the_address_is_the_first_internal_ipv4_one() {
        let addresses = [
            ("ExternalIP", "192.0.2.1"),
            ("InternalIP", "fd00::1"),
            ("InternalIP", "10.0.0.9"),
            ("InternalIP", "10.0.0.2"),
        ]
        .map(|(kind, address)| json!({ "type": kind, "address": address }));
        let node = serde_json::from_value(json!({ "status": { "addresses": addresses } })).unwrap();
        assert_eq!(read(&node).address, Some([10, 0, 0, 9].into()));
    }

    #[test]
    fn a_node_is_ready_only_once_the_cloud_has_seen_it() {
        let tainted = json!({ "taints": [{ "key": UNINITIALIZED, "effect": "NoSchedule" }] });
        assert_eq!(
            [(json!({}), "True"), (tainted, "True"), (json!({}), "False"), (json!({}), "Unknown")]
                .map(|(spec, ready)| node(ID, spec, ready).status),
            [NodeStatus::Ready, NodeStatus::Starting, NodeStatus::Starting, NodeStatus::Silent]
        );
    }
}
