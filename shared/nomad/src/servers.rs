//! The servers of the region.

use muster_http::{Connection, Request, lowest_version};
use muster_planner::{Fault, FaultKind, Service};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::node::NODE_READ;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Gossip {
    server_region: String,
    members: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    status: String,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    region: String,
    build: String,
}

pub(crate) async fn version(connection: &Connection) -> Result<String> {
    let gossip: Gossip = connection.send(Request::get(&["agent", "members"]).needs(NODE_READ)).await?.json()?;
    let own =
        gossip.members.iter().filter(|member| member.status == "alive" && member.tags.region == gossip.server_region);
    lowest_version(own.map(|member| member.tags.build.as_str()))
        .ok_or_else(|| Fault::new(Service::Nomad, FaultKind::Invalid, "no server says its version; set NomadVersion"))
}
