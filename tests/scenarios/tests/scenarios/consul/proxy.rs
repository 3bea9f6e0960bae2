//! Consul behind a proxy that passes each call to the next agent.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use muster_planner::FaultKind;
use muster_reconciler::ports::Registry;
use muster_sandbox::{Cluster, ClusterOptions, plain_client};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{POLICY, join, once_failed};
use crate::connection::{Setup, StandIn, assert_fault};

/// Serves reads from each of the `agents` in turn, and gives its own address.
async fn round_robin(agents: Vec<String>) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let (client, turn) = (plain_client()?, Arc::new(AtomicUsize::new(0)));
    let pass_on = async move |uri: Uri, headers: HeaderMap| {
        let agent = &agents[turn.fetch_add(1, Ordering::Relaxed) % agents.len()];
        match client.get(format!("{agent}{uri}")).headers(headers).send().await {
            Ok(answer) => (answer.status(), answer.bytes().await.unwrap_or_default()).into_response(),
            Err(_) => StatusCode::BAD_GATEWAY.into_response(),
        }
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(pass_on)).into_future());
    Ok(url)
}

#[tokio::test]
async fn old_agents_that_know_different_members_give_no_false_fault_and_hide_no_true_one() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..Default::default() }).await?;
    let setup = Setup::of(&cluster);
    join(&cluster, "dead").await?.power_off().await?;
    once_failed(&cluster, &setup.consul()?, "dead").await?;
    let (server, late) =
        (cluster.consul().url().to_owned(), format!("http://{}:8500", join(&cluster, "late").await?.address()));

    let setup = setup.with("CONSUL_HTTP_TOKEN", &cluster.consul_token(POLICY).await?);
    let narrow = cluster.consul_token(&format!(r#"{POLICY} node "late" {{ policy = "deny" }}"#)).await?;
    let count = async |url: &str| {
        let agents = setup.with("CONSUL_HTTP_ADDR", url).consul()?.agents().await?;
        anyhow::Ok(agents.context("there is no Consul")?.len())
    };
    let differ = async || Ok((count(&server).await?, count(&late).await?) == (3, 2));
    cluster.eventually("the late agent knows all but the dead one", differ).await?;

    for agents in [vec![server.clone(), late.clone()], vec![late.clone(), server.clone()]] {
        let proxy = round_robin(agents).await?;
        for _ in 0..4 {
            assert_eq!(count(&proxy).await?, 3);
            let consul = setup.with("CONSUL_HTTP_ADDR", &proxy).with("CONSUL_HTTP_TOKEN", &narrow).consul()?;
            assert_fault(consul.agents().await, FaultKind::Filtered, "ACLs hide some members");
        }
    }
    Ok(())
}

#[tokio::test]
async fn from_1_11_the_header_is_trusted_if_there_is_a_token_and_no_older_server() -> Result<()> {
    // Its count is one more than its list, which only counting would find.
    let agents = async |oldest: &'static str, token: &str| {
        let server = StandIn::start(move |call, _| {
            let server =
                |build| json!({ "Name": build, "Addr": "", "Status": 1, "Tags": { "role": "consul", "build": build } });
            let answer: Value = match call.uri.path() {
                "/v1/agent/self" => {
                    json!({ "Config": { "Version": "1.11.4" }, "Stats": { "serf_lan": { "members": "3" } } })
                }
                _ => json!([server("1.11.4:944e8ce6"), server(oldest)]),
            };
            Json(answer).into_response()
        })
        .await?;
        let setup = Setup::default().with("CONSUL_HTTP_ADDR", &server.url).with("CONSUL_HTTP_TOKEN", token);
        anyhow::Ok(setup.consul()?.agents().await)
    };
    assert_eq!(agents("1.11.0:a1b2c3d4", "token").await??.map(|agents| agents.len()), Some(2));
    assert_fault(agents("1.11.0:a1b2c3d4", "").await?, FaultKind::Filtered, "ACLs hide some members");
    assert_fault(agents("1.10.12:a1b2c3d4", "token").await?, FaultKind::Filtered, "ACLs hide some members");
    Ok(())
}
