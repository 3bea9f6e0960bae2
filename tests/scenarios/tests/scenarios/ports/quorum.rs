//! Nomad's and Consul's peer sets, on real servers.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use axum::{Json, http::StatusCode, response::IntoResponse};
use muster_planner::{FaultKind, Peer};
use muster_reconciler::ports::{Quorum, Registry};
use muster_sandbox::{Cluster, ClusterOptions};
use serde_json::json;

use crate::{
    connection::{Setup, StandIn, assert_fault},
    consul, nomad,
};

const THREE_SERVERS: ClusterOptions = ClusterOptions { servers: 3, acls: true, ..nomad::NOMAD_ALONE };

/// Waits out elections, during which there is no answer.
async fn peers_once(cluster: &Cluster, quorum: &dyn Quorum, fit: impl Fn(&[Peer]) -> bool) -> Result<Vec<Peer>> {
    let find = async || Ok(Some(quorum.peers().await?).filter(|peers| fit(peers)));
    cluster.eventually("the peers are as expected", find).await
}

async fn three_voters(cluster: &Cluster, quorum: &dyn Quorum) -> Result<Vec<Peer>> {
    let peers =
        peers_once(cluster, quorum, |peers| peers.iter().filter(|it| it.is_healthy_voter()).count() == 3).await?;
    let seen = peers.iter().map(|peer| (peer.name.trim_end_matches(".global"), peer.address));
    let hosts = cluster.servers().iter().map(|host| (host.name(), Some(host.address().into())));
    assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from_iter(hosts));
    assert_eq!(peers.iter().filter(|peer| peer.leader).count(), 1);
    Ok(peers)
}

/// A follower, and not the server that is called.
fn spare<'a>(cluster: &Cluster, peers: &'a [Peer]) -> Result<&'a Peer> {
    let called = Some(cluster.servers()[0].address().into());
    peers.iter().find(|peer| !peer.leader && peer.address != called).context("there is no follower")
}

/// Autopilot must have been told to leave dead servers alone.
async fn a_dead_peer_shows_and_is_removed(cluster: &Cluster, reader: &dyn Quorum, writer: &dyn Quorum) -> Result<()> {
    let peers = three_voters(cluster, reader).await?;
    let victim = spare(cluster, &peers)?;
    let host = cluster.servers().iter().find(|host| victim.address == Some(host.address().into()));
    host.context("no such host")?.power_off().await?;

    // This answer has the status 429.
    let dead = Peer { alive: false, healthy: false, ..victim.clone() };
    peers_once(cluster, reader, |peers| peers.contains(&dead)).await?;
    assert!(!reader.remove_peer(&dead.id).await?);
    for _repeat in 0..2 {
        assert!(writer.remove_peer(&dead.id).await?);
    }
    peers_once(cluster, reader, |peers| peers.len() == 2 && peers.iter().all(Peer::is_healthy_voter)).await.map(drop)
}

#[tokio::test]
async fn nomads_peers_are_read_with_a_policy_and_changed_only_with_a_management_token() -> Result<()> {
    let cluster = Cluster::start_with(THREE_SERVERS).await?;
    let setup = Setup::of(&cluster);
    let with_rules = async |rules| setup.with("NOMAD_TOKEN", &cluster.nomad_token(rules).await?).nomad();
    let rule = r#"operator { policy = "read" }"#;
    assert_fault(with_rules(nomad::POLICY).await?.peers().await, FaultKind::Denied, rule);
    let (reader, manager) = (with_rules(rule).await?, setup.nomad()?);

    let peers = three_voters(&cluster, &reader).await?;
    let heir = &spare(&cluster, &peers)?.id;
    assert!(!with_rules(r#"operator { policy = "write" }"#).await?.hand_over(heir).await?);
    let hands_over = cluster.nomad_is_at_least(1, 7).await?;
    assert_eq!(manager.hand_over(heir).await?, hands_over);
    peers_once(&cluster, &reader, |peers| peers.iter().any(|peer| peer.leader && peer.id == *heir) == hands_over)
        .await?;

    let path = "/v1/operator/autopilot/configuration";
    let mut settings = cluster.nomad().get(path).await?;
    settings["CleanupDeadServers"] = json!(false);
    cluster.nomad().put(path, settings).await?;
    a_dead_peer_shows_and_is_removed(&cluster, &reader, &manager).await?;
    let has_left = async || {
        let gossip = cluster.nomad().get("/v1/agent/members").await?;
        Ok(gossip["Members"].as_array().is_some_and(|all| all.iter().any(|member| member["Status"] == "left")))
    };
    cluster.eventually("gossip has it as left, and not as failed", has_left).await
}

#[tokio::test]
async fn consuls_peers_are_read_and_removed_and_its_old_version_hands_nothing_over() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { consul: true, ..THREE_SERVERS }).await?;
    let setup = Setup::of(&cluster);
    let with_rules = async |rules| setup.with("CONSUL_HTTP_TOKEN", &cluster.consul_token(rules).await?).consul();
    let rule = r#"operator = "read""#;
    assert_fault(setup.without(&["CONSUL_HTTP_TOKEN"]).consul()?.peers().await, FaultKind::Denied, rule);
    let (reader, writer) = (with_rules(rule).await?, with_rules(consul::POLICY).await?);

    let peers = three_voters(&cluster, &reader).await?;
    let hands_over = !writer.version().await?.starts_with("1.7.");
    assert_eq!(writer.hand_over(&spare(&cluster, &peers)?.id).await?, hands_over);

    let path = "/v1/operator/autopilot/configuration";
    let mut settings = cluster.consul().get(path).await?;
    settings["CleanupDeadServers"] = json!(false);
    cluster.consul().put(path, settings).await?;
    a_dead_peer_shows_and_is_removed(&cluster, &reader, &writer).await
}

#[tokio::test]
async fn a_rate_limit_or_a_list_without_a_leader_is_no_answer() -> Result<()> {
    let limited =
        StandIn::start(|_, _| (StatusCode::TOO_MANY_REQUESTS, "too many connections").into_response()).await?;
    assert_fault(limited.as_nomad().nomad()?.peers().await, FaultKind::Throttled, "too many connections");
    assert_fault(limited.as_nomad().nomad()?.remove_peer(&"a".into()).await, FaultKind::Throttled, "429");

    let empty = || (StatusCode::TOO_MANY_REQUESTS, Json(json!({ "Healthy": false, "Servers": null })));
    let elected = StandIn::start(move |_, _| empty().into_response()).await?;
    assert_fault(elected.as_nomad().nomad()?.peers().await, FaultKind::Unavailable, "no leader");
    Ok(())
}

#[tokio::test]
async fn a_newer_consul_is_told_who_should_lead() -> Result<()> {
    let server = StandIn::start(|_, _| Json(json!({ "Success": true })).into_response()).await?;
    assert!(Setup::default().with("CONSUL_HTTP_ADDR", &server.url).consul()?.hand_over(&"a".into()).await?);
    let call = server.take_calls().remove(0);
    assert_eq!(format!("{} {}", call.method, call.uri), "POST /v1/operator/raft/transfer-leader?id=a");
    Ok(())
}
