//! The servers of the region.

use muster_http::{Connection, Raft, Request, is_at_least, lowest_version};
use muster_planner::{Fault, FaultKind, Finding, NonVoter, Peer, PeerId, Service};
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
    #[serde(rename = "raft_vsn")]
    raft_protocol: String,
    /// Its id in Raft.
    id: String,
    /// Its address in Raft, which may not be the one that it gossips on.
    rpc_addr: String,
    /// `1` with `non_voting_server`.
    nonvoter: String,
    #[serde(rename = "ap_zone")]
    redundancy_zone: String,
    /// What autopilot's upgrades compare in place of `build`, if it is set.
    #[serde(rename = "ap_version")]
    upgrade_version: String,
}

impl Tags {
    /// Enterprise's autopilot gives the votes to one version at a time.
    fn awaits_upgrade(&self, leader: &Self) -> bool {
        self.build.contains("+ent") && (self.build != leader.build || self.upgrade_version != leader.upgrade_version)
    }
}

/// The Raft peers. Autopilot's list does not say why a server has no vote, so gossip is asked about any such.
pub(crate) async fn peers(connection: &Connection) -> Result<Vec<Peer>> {
    let mut peers = Raft(connection).peers().await?;
    if !peers.iter().any(Peer::is_healthy_non_voter) {
        return Ok(peers);
    }
    let members = members(connection).await?;
    let tags_of = |peer: &Peer| members.iter().map(|member| &member.tags).find(|tags| tags.id == peer.id.as_str());
    let leader = peers.iter().find(|peer| peer.leader).and_then(tags_of);
    let voters = Vec::from_iter(peers.iter().filter(|peer| peer.is_healthy_voter()).filter_map(tags_of));
    let is_zone_served = |zone: &str| !zone.is_empty() && voters.iter().any(|voter| voter.redundancy_zone == zone);
    for peer in peers.iter_mut().filter(|peer| !peer.voter) {
        let Some(tags) = tags_of(peer) else { continue };
        if tags.nonvoter == "1" {
            peer.non_voter = Some(NonVoter::ReadReplica);
        } else if is_zone_served(&tags.redundancy_zone) || leader.is_some_and(|leader| tags.awaits_upgrade(leader)) {
            peer.non_voter = Some(NonVoter::Standby);
        }
    }
    Ok(peers)
}

/// Takes a dead server out of gossip, if the token may. Autopilot does not once its peer is removed from a set of three.
/// Nomad 1.3 then keeps asking it for its health, and meanwhile takes new servers for unhealthy and gives them no vote.
pub(crate) async fn force_leave(connection: &Connection, peer: &PeerId) -> Result<()> {
    let servers = match all(connection).await {
        Err(fault) if fault.kind == FaultKind::Denied => return Ok(()),
        servers => servers?,
    };
    for server in servers.iter().filter(|server| server.id == *peer) {
        let request = Request::put(&["agent", "force-leave"]).query("node", &server.name);
        connection.send_if_allowed(request, &[]).await?;
    }
    Ok(())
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

/// What a version as old as the AWS Quick Start's cannot do. A token that may not ask is another check's finding.
pub(crate) async fn too_old(connection: &Connection) -> Vec<Finding> {
    const CHECK: &str = "nomad version";
    let mut members = members(connection).await.unwrap_or_default();
    members.retain(Member::is_alive);
    let lowest = lowest_version(members.iter().map(|member| member.tags.build.as_str()));
    let cgroups = lowest.filter(|version| !is_at_least(version, 1, 3)).map(|version| {
        Finding::warning(
            CHECK,
            format!("a server runs {version}, and a client that old cannot stop tasks reliably on cgroups v2"),
            "upgrade to Nomad 1.3 or later; until then, give clients an image with cgroups v1, such as Ubuntu 20.04",
        )
    });
    let raft = members.iter().any(|member| member.tags.raft_protocol == "2").then(|| {
        Finding::warning(
            CHECK,
            "a server speaks Raft protocol 2, so Nomad reports no server's health, and Muster cannot guard their quorum",
            "set `raft_protocol = 3` in each server's `server` block, one server at a time",
        )
    });
    cgroups.into_iter().chain(raft).collect()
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
            non_voter: None,
        }
    }
}
