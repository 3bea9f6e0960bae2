//! The label that takes a node out of the load balancers of Services. A cordon does not do that.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use muster_planner::Balancing;
use serde_json::{Value, json};

const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Any value but a false one excludes the node, so the value can say who set the label.
const OURS: &str = "muster";
const SINCE_KEY: &str = "muster/excluded-since";

pub fn read(node: &core::Node) -> Balancing {
    match node.labels().get(LABEL).map(String::as_str) {
        None => Balancing::Included,
        // Even if someone has removed the time, the label is Muster's to remove.
        Some(OURS) => {
            let since = node.annotations().get(SINCE_KEY).and_then(|time| time.parse().ok());
            Balancing::ExcludedSince(since.unwrap_or(Timestamp::UNIX_EPOCH))
        }
        Some(_) => Balancing::Unmanaged,
    }
}

/// The merge patch that sets or removes Muster's label, unless that is done already or the label is someone else's.
/// The server refuses the patch if the node has changed since it was read.
pub fn patch(node: &core::Node, excluded: bool) -> Option<Value> {
    let is_due = matches!((read(node), excluded), (Balancing::Included, true) | (Balancing::ExcludedSince(_), false));
    is_due.then(|| {
        json!({
            "metadata": {
                "resourceVersion": node.resource_version(),
                "labels": { LABEL: excluded.then_some(OURS) },
                "annotations": { SINCE_KEY: excluded.then(|| Timestamp::now().to_string()) },
            },
        })
    })
}
