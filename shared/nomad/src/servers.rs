//! The servers of the region.

use muster_http::{Connection, Request, lowest_version};
use muster_planner::{Fault, FaultKind, Peer, Service};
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
    #[serde(default)]
    name: String,
    #[serde(default)]
    addr: String,
    status: String,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    region: String,
    build: String,
    /// Its id in Raft.
    id: String,
    /// Its address in Raft, which may not be the one that it gossips on.
    rpc_addr: String,
}

/// Those that gossip knows, less any that has left.
pub(crate) async fn all(connection: &Connection) -> Result<Vec<Peer>> {
    let members = members(connection).await?.into_iter().filter(|member| member.status != "left");
    let mut servers: Vec<_> = members.map(Member::into_peer).collect();
    servers.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(servers)
}

pub(crate) async fn version(connection: &Connection) -> Result<String> {
    let members = members(connection).await?;
    lowest_version(members.iter().filter(|member| member.is_alive()).map(|member| member.tags.build.as_str()))
        .ok_or_else(|| Fault::new(Service::Nomad, FaultKind::Invalid, "no server says its version; set NomadVersion"))
}

/// Gossip spans all regions. Ours is `NOMAD_REGION`, or else that of the server that answers.
async fn members(connection: &Connection) -> Result<Vec<Member>> {
    let gossip: Gossip = connection.send(Request::get(&["agent", "members"]).needs(NODE_READ)).await?.json()?;
    let region = connection.region().unwrap_or(&gossip.server_region);
    Ok(gossip.members.into_iter().filter(|member| member.tags.region == region).collect())
}

impl Member {
    fn is_alive(&self) -> bool {
        self.status == "alive"
    }

    fn into_peer(self) -> Peer {
        Peer {
            alive: self.is_alive(),
            address: self.tags.rpc_addr.parse().or_else(|_| self.addr.parse()).ok(),
            id: self.tags.id.into(),
            name: self.name,
            healthy: false,
            voter: false,
            leader: false,
            resigns: false,
        }
    }
}
