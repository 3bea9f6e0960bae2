//! Servers come and go, and the quorum stays.

mod ledger;
mod mistagged;
mod raft;

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use muster_planner::{
    HookKind::{Launch, Terminate},
    Phase,
    Verdict::Continue,
    Wait,
};
use muster_sandbox::{ClusterOptions, GroupSpec, Instance, Sandbox, SandboxBuilder, When, throughout};
use serde_json::json;

use self::{
    ledger::Ledger,
    raft::{Peers, both, set_autopilot},
};
use crate::expect::{A_WHILE, answered, held, waiting};

const GROUP: &str = "servers";
/// Nomad's servers gossip at the pace of a WAN, which no setting changes, and take up to a minute to notice a death.
const A_DEPARTURE: Duration = Duration::from_secs(150);

/// Three servers, which the function finds by tag.
fn three_servers() -> SandboxBuilder {
    let builder = Sandbox::builder().cluster(ClusterOptions { servers: 3, ..ClusterOptions::default() });
    builder.without_setting("NOMAD_ADDR").without_setting("CONSUL_HTTP_ADDR").schedule(Duration::from_secs(3))
}

/// Puts the first servers in a group, and waits until Muster knows them.
async fn enlist(sandbox: &Sandbox, group: GroupSpec) -> Result<[Instance; 3]> {
    let servers = sandbox.aws.create_server_group(group)?;
    for server in &servers {
        sandbox.await_phase(server, Phase::InService).await?;
    }
    servers.try_into().ok().context("there are not three servers")
}

fn is_released(server: &Instance) -> bool {
    server.hook_end(Terminate).is_some()
}

/// Fails as soon as two released servers are peers at once, the others are no majority, or Nomad's leader is released.
async fn watch_departures(sandbox: &Sandbox, servers: &[Instance]) -> Result<Infallible> {
    let (mut pace, mut known) = (tokio::time::interval(Duration::from_millis(200)), BTreeSet::new());
    loop {
        pace.tick().await;
        let released: Vec<_> = servers.iter().filter(|server| is_released(server)).collect();
        for (name, api) in ["Nomad", "Consul"].into_iter().zip(both(sandbox)) {
            // There is no answer during an election.
            let Ok(peers) = Peers::of(api).await else { continue };
            let lost = released.iter().filter(|server| peers.has(server)).count();
            ensure!(lost <= 1 && 2 * lost < peers.voters(), "{released:?} are released, and {name} has {peers:?}");
            for server in &released {
                let is_news = name == "Nomad" && known.insert(server.id());
                ensure!(!(is_news && peers.is_led_by(server)), "{server:?} was released while it led Nomad");
            }
        }
    }
}

#[tokio::test]
async fn all_three_servers_are_replaced_one_at_a_time_and_no_acknowledged_write_is_lost() -> Result<()> {
    let sandbox = three_servers().start().await?;
    // A released leader would live long enough to be seen leading.
    let old = enlist(&sandbox, GroupSpec::adopted(GROUP).shutdown_delay(Duration::from_secs(1))).await?;
    let ledger = Ledger::default();
    let replace = async {
        ledger.grows(&sandbox).await?;
        let new: [_; 3] = sandbox.launch_in_service(GROUP).await?;
        sandbox.aws.terminate(&old)?;
        for count in 1..=old.len() {
            let has_gone = async || Ok(old.iter().filter(|server| server.is_terminated()).count() >= count);
            sandbox.eventually_within(A_DEPARTURE, &format!("{count} of the old are gone"), has_gone).await?;
            ledger.grows(&sandbox).await?;
        }
        for api in both(&sandbox) {
            let are_alone = async || {
                let peers = Peers::of(api).await?;
                Ok(new.iter().all(|server| peers.has_voter(server)) && !old.iter().any(|server| peers.has(server)))
            };
            sandbox.eventually_within(A_DEPARTURE, "only the new are peers", are_alone).await?;
        }
        ledger.grows(&sandbox).await
    };
    tokio::select! {
        replaced = replace => replaced?,
        Err(breach) = watch_departures(&sandbox, &old) => return Err(anyhow!("{breach}\n{}", sandbox.report())),
        never = ledger.keep_writing(&sandbox) => match never {},
    }
    for server in &old {
        answered(&sandbox, server, Terminate, Continue).await?;
    }
    ledger.audit(&sandbox).await
}

#[tokio::test]
async fn a_dead_server_is_removed_so_that_a_second_death_costs_no_quorum() -> Result<()> {
    let sandbox = three_servers().servers_named_by_id().start().await?;
    for api in both(&sandbox) {
        set_autopilot(api, "CleanupDeadServers", json!(false)).await?;
    }
    let [first, second, _] = enlist(&sandbox, GroupSpec::adopted(GROUP)).await?;

    first.crash().await?;
    let replacement =
        sandbox.eventually("it is replaced", async || Ok(sandbox.aws.instances(GROUP).get(3).cloned())).await?;
    for api in both(&sandbox) {
        let is_mended = async || Peers::of(api).await.map(|peers| !peers.has(&first) && peers.has_voter(&replacement));
        sandbox.eventually_within(A_DEPARTURE, "the replacement has its seat", is_mended).await?;
    }
    answered(&sandbox, &replacement, Launch, Continue).await?;

    second.crash().await?;
    let ledger = Ledger::default();
    tokio::select! {
        written = ledger.grows(&sandbox) => written,
        never = ledger.keep_writing(&sandbox) => match never {},
    }
}

#[tokio::test]
async fn a_server_that_is_no_voter_yet_holds_its_launch_and_its_predecessor() -> Result<()> {
    let sandbox = three_servers().servers_named_by_id().start().await?;
    let [old, ..] = enlist(&sandbox, GroupSpec::adopted(GROUP)).await?;
    // Nomad would ignore a time that is longer than its leader has led.
    let [nomad, consul] = both(&sandbox);
    set_autopilot(consul, "ServerStabilizationTime", json!("1h0m0s")).await?;

    let new = sandbox.aws.launch(GROUP)?;
    sandbox.aws.terminate([&old])?;
    let is_half_way = async || Ok(Peers::of(nomad).await?.has_voter(&new) && Peers::of(consul).await?.has(&new));
    sandbox.eventually("it votes in Nomad, and is known to Consul", is_half_way).await?;
    waiting(&sandbox, &new, |wait| *wait == Wait::NotVoter("Consul".into())).await?;
    waiting(&sandbox, &old, |wait| *wait == Wait::ServerJoining(new.id().clone())).await?;
    futures::try_join!(held(&new, Launch), held(&old, Terminate))?;
    assert!(!Peers::of(consul).await?.has_voter(&new));

    set_autopilot(consul, "ServerStabilizationTime", json!("2s")).await?;
    let joined = answered(&sandbox, &new, Launch, Continue).await?;
    sandbox.eventually("it votes in Consul", async || Ok(Peers::of(consul).await?.has_voter(&new))).await?;
    assert!(answered(&sandbox, &old, Terminate, Continue).await?.at >= joined.at);
    Ok(())
}

#[tokio::test]
async fn the_second_of_two_waits_for_a_replacement_and_a_group_scaled_to_zero_waits_for_nothing() -> Result<()> {
    let sandbox = three_servers().servers_named_by_id().without_consul().start().await?;
    let [a, b, last] = enlist(&sandbox, GroupSpec::adopted(GROUP)).await?;

    sandbox.aws.terminate([&a, &b])?;
    sandbox.eventually("one is released", async || Ok(is_released(&a) || is_released(&b))).await?;
    let (first, second) = if is_released(&a) { (a, b) } else { (b, a) };
    let is_out = async || Ok(!Peers::of(sandbox.cluster.nomad()).await?.has(&first));
    sandbox.eventually_within(A_DEPARTURE, "the first is no peer", is_out).await?;
    waiting(&sandbox, &second, |wait| matches!(wait, Wait::Quorum(_))).await?;
    held(&second, Terminate).await?;

    let new = sandbox.aws.launch(GROUP)?;
    let joined = answered(&sandbox, &new, Launch, Continue).await?;
    assert!(answered(&sandbox, &second, Terminate, Continue).await?.at >= joined.at);

    sandbox.aws.scale(GROUP, 0)?;
    for server in [&last, &new] {
        answered(&sandbox, server, Terminate, Continue).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_retained_server_is_terminated_once_the_quorum_allows() -> Result<()> {
    let sandbox = three_servers().servers_named_by_id().without_consul().start().await?;
    let [leaving, ..] = enlist(&sandbox, GroupSpec::adopted(GROUP).retaining()).await?;
    let slow = muster_sandbox::Launch { user_data: When::Told, ..Default::default() };
    let new = sandbox.aws.launch_with(GROUP, slow)?;
    sandbox.aws.terminate([&leaving])?;
    waiting(&sandbox, &leaving, |wait| matches!(wait, Wait::ServerJoining(_))).await?;

    leaving.abandon_hooks();
    let is_retained = async || Ok(leaving.lifecycle_state() == Some("Terminating:Retained"));
    sandbox.eventually("it is retained", is_retained).await?;
    throughout(2 * A_WHILE, "it stays retained", is_retained).await?;

    new.run_user_data();
    sandbox.eventually("it is terminated", async || Ok(leaving.is_terminated())).await?;
    let joined = answered(&sandbox, &new, Launch, Continue).await?;
    let calls = sandbox.aws.calls_to("TerminateInstanceInAutoScalingGroup");
    assert!(calls.iter().all(|call| call.at >= joined.at && call.mentions(leaving.name())), "{calls:?}");
    Ok(())
}
