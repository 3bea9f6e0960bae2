//! Real Docker engines in Swarm mode, each on a host of its own.

use std::{collections::BTreeSet, rc::Rc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_aws::{Aws, ClusterSafe, Product, SecretStores, TaggedServers};
use muster_planner::{
    Drain, Gate,
    HookKind::{Launch, Terminate},
    Phase, Scope, Verdict, Wait,
};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{CLUSTER, GroupSpec, Instance, Sandbox};

use crate::{
    connection::limit::a_frozen_function_holds_no_connection,
    everywhere::{GROUP, removed, scenarios, start},
    expect::{answered, held, released_empty, waiting},
    job::JobSpec,
    platform::{Platform, Swarm, does_nothing_to},
};

scenarios!(Swarm, ignore = "needs `make test-hosts`");

async fn info(instance: &Instance, field: &str) -> Result<String> {
    instance.host().output(&format!("docker info --format '{{{{.Swarm.{field}}}}}' 2>/dev/null")).await
}

async fn leader<'a>(sandbox: &Sandbox<Swarm>, managers: &'a [Instance]) -> Result<&'a Instance> {
    let listed = Swarm::docker(sandbox, "node ls --format '{{.ManagerStatus}} {{.Hostname}}'").await?;
    managers
        .iter()
        .find(|one| listed.contains(&format!("Leader {}", Swarm::host_name(one))))
        .context("none of them leads")
}

/// The script that its command carried as base64, and what that printed.
async fn script_on(instance: &Instance) -> Result<String> {
    instance.host().output("cat /var/lib/muster/bootstrap-*/script /var/lib/muster/bootstrap-*/output").await
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn managers_make_one_swarm_and_the_leaders_replacement_joins_through_the_living() -> Result<()> {
    let sandbox = Swarm::prepare(Sandbox::builder()).await?;
    let managers = sandbox.launch_in_service::<3>(Swarm::MANAGERS).await?;
    let mut swarms = BTreeSet::new();
    for manager in &managers {
        swarms.insert(info(manager, "Cluster.ID").await?);
    }
    let founders = sandbox.members()?.into_iter().filter(|member| member.founder).count();
    assert_eq!((swarms.len(), founders), (1, 1));
    assert_eq!(info(&managers[0], "Cluster.DefaultAddrPool").await?, "[10.200.0.0/16]");

    // The tokens are the swarm's as it is now, too.
    Swarm::docker(&sandbox, "swarm join-token --rotate manager").await?;
    let dead = leader(&sandbox, &managers).await?;
    dead.crash().await?;
    let replacement =
        async || Ok(sandbox.aws.instances(Swarm::MANAGERS).get(3).filter(|one| one.is_in_service()).cloned());
    let replacement = sandbox.eventually("the replacement is in service", replacement).await?;
    assert!(swarms.contains(&info(&replacement, "Cluster.ID").await?));
    removed(&sandbox, dead).await?;
    assert_eq!(info(&replacement, "Managers").await?, "3");

    let token = Swarm::docker(&sandbox, "swarm join-token --quiet manager").await?;
    assert_eq!(sandbox.aws.parameters()["/muster/sandbox/swarm-manager-token"], token);
    let founder = managers.iter().find(|one| one.id() != dead.id()).context("no manager is left")?;
    let commands = Vec::from_iter(sandbox.aws.calls_to("SendCommand").into_iter().map(|call| call.parameters));
    let everywhere = format!(
        "{commands:?} {:?} {:?} {} {}",
        sandbox.lifecycle.logs(),
        sandbox.aws.table().items()?,
        script_on(&replacement).await?,
        script_on(founder).await?
    );
    assert!(token.starts_with("SWMTKN") && !everywhere.contains("SWMTKN"));

    let without_certificate = format!("curl --silent --insecure https://{}:2376/nodes", replacement.host().address());
    assert!(founder.host().output(&without_certificate).await.is_err());
    let checkup = sandbox.cli().run(&["doctor"]).await?.stdout;
    assert!(
        checkup.contains("it has a leader") && checkup.contains("MUSTER_SWARM_CLIENT_CERT lasts until"),
        "{checkup}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn a_manager_is_drained_then_demoted_and_none_leaves_that_the_quorum_needs() -> Result<()> {
    let sandbox = Swarm::prepare(Sandbox::builder()).await?;
    let managers = sandbox.launch_in_service::<3>(Swarm::MANAGERS).await?;
    let logs = JobSpec::system("logs").lingering().run_on(&sandbox, &managers.each_ref()).await?;
    let first = leader(&sandbox, &managers).await?;
    let second = managers.iter().find(|one| one.id() != first.id()).context("there is no other")?;
    Swarm::docker(&sandbox, &format!("node update --label-add zone=a {}", Swarm::host_name(first))).await?;
    sandbox.aws.put_hook(Swarm::MANAGERS, muster_sandbox::HookSpec::terminate().named("backup"))?;

    sandbox.aws.terminate([first])?;
    logs.await_stop_signal(&sandbox, first).await?;
    assert_eq!(info(first, "ControlAvailable").await?, "true");
    logs.let_stop()?;
    released_empty(&sandbox, first).await?;
    // The other hook keeps it alive, to be looked at.
    let spec = format!(
        "node inspect --format '{{{{.Spec.Role}}}} {{{{.ManagerStatus}}}} {{{{.Spec.Labels.zone}}}}' {}",
        Swarm::host_name(first)
    );
    assert_eq!(Swarm::docker(&sandbox, &spec).await?, "worker <nil> a");
    first.abandon_hooks();
    removed(&sandbox, first).await?;

    sandbox.aws.terminate([second])?;
    waiting(&sandbox, second, |wait| *wait == Wait::Quorum("Swarm".into())).await?;
    held(second, Terminate).await?;
    sandbox.launch_in_service::<1>(Swarm::MANAGERS).await?;
    released_empty(&sandbox, second).await.map(drop)
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn no_second_swarm_is_started_while_a_node_of_the_first_lives() -> Result<()> {
    let sandbox = Swarm::start(Sandbox::builder()).await?;
    Swarm::create_workers(&sandbox, GROUP, GroupSpec::pool(GROUP)).await?;
    sandbox.launch_in_service::<1>(GROUP).await?;

    sandbox.aws.instances(Swarm::MANAGERS)[0].crash().await?;
    let replacement = async || Ok(sandbox.aws.instances(Swarm::MANAGERS).get(1).cloned());
    let replacement = sandbox.eventually("a replacement is launched", replacement).await?;
    let member = waiting(
        &sandbox,
        &replacement,
        |wait| matches!(wait, Wait::Refused(fault) if fault.detail.contains("join tokens")),
    )
    .await?;
    assert_eq!((member.founder, member.phase, replacement.commands()), (false, Phase::Bootstrapping, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn when_all_managers_go_each_waits_for_the_others_tasks() -> Result<()> {
    let sandbox = Swarm::prepare(Sandbox::builder()).await?;
    let [busy] = sandbox.launch_in_service(Swarm::MANAGERS).await?;
    let web = JobSpec::service("web").lingering().run_on(&sandbox, &[&busy]).await?;
    let [spare] = sandbox.launch_in_service(Swarm::MANAGERS).await?;

    sandbox.aws.scale(Swarm::MANAGERS, 0)?;
    waiting(&sandbox, &spare, |wait| *wait == Wait::ServerDraining(busy.id().clone())).await?;
    web.let_stop()?;
    released_empty(&sandbox, &busy).await?;
    answered(&sandbox, &spare, Terminate, Verdict::Continue).await.map(drop)
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn a_founder_that_fails_is_abandoned_and_the_next_takes_its_place() -> Result<()> {
    let sandbox = Swarm::prepare(Sandbox::builder()).await?;
    let mark = sandbox.aws.shared_directory().join("has-failed");
    Swarm::set_managers(&sandbox, &format!("! mkdir '{}'", mark.display())).await?;
    let first = sandbox.aws.launch(Swarm::MANAGERS)?;
    answered(&sandbox, &first, Launch, Verdict::Abandon).await?;

    let next = async || Ok(sandbox.aws.instances(Swarm::MANAGERS).into_iter().find(Instance::is_in_service));
    let next = sandbox.eventually("another is in service", next).await?;
    assert!(sandbox.member(first.id())?.founder && sandbox.member(next.id())?.founder);
    removed(&sandbox, &first).await.map(drop)
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn a_task_that_never_fitted_does_not_hold_its_node() -> Result<()> {
    let sandbox = start::<Swarm>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let create =
        "service create --name huge --mode global --reserve-memory 1000G --detach --no-resolve-image localhost:1/none";
    Swarm::docker(&sandbox, create).await?;
    let is_pending =
        async || Ok(Swarm::docker(&sandbox, "service ps --no-trunc huge").await?.contains("insufficient resources"));
    sandbox.eventually("it finds no room", is_pending).await?;

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    assert_eq!(sandbox.member(instance.id())?.left, None);
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn the_adapter_shows_what_it_has_sent_and_tells_an_operators_drain_apart() -> Result<()> {
    let sandbox = Swarm::prepare(Sandbox::builder().without_schedule()).await?;
    let [manager] = sandbox.launch_in_service(Swarm::MANAGERS).await?;
    let (aws, settings) = (Aws::stand_in(sandbox.aws.endpoint()).await, Swarm::settings());
    let env = &|name: &str| settings.get(name).cloned();
    let managers = Rc::new(TaggedServers::new(&aws, CLUSTER, Product::Swarm, env));
    let adapter = muster_swarm::Swarm::new(
        env,
        Rc::new(SecretStores::new(&aws)),
        managers,
        Rc::new(ClusterSafe::new(&aws, CLUSTER, env)),
    )?;
    let node = async || adapter.nodes(None).await?.0.pop().context("there is no node");
    let id = node().await?.id;
    assert_eq!(node().await?.instance.as_ref(), Some(manager.id()));

    let gate = Gate { system_jobs: ["logs".to_owned()].into(), ..Gate::default() };
    assert_eq!(adapter.unhealthy(&id, &gate).await?, ["service logs"]);
    JobSpec::system("logs").run_on(&sandbox, &[&manager]).await?;
    // Docker takes this, though its API's specification lists the action only for updates.
    let rolls_back = "--update-failure-action rollback --rollback-failure-action rollback";
    Swarm::docker(&sandbox, &format!("service update --detach --no-resolve-image {rolls_back} logs")).await?;
    assert_eq!(adapter.unhealthy(&id, &gate).await?, [""; 0]);
    // Docker would take the host's name for the node.
    for unknown in ["0123456789abcdefghijklmno".into(), Swarm::host_name(&manager)] {
        assert_eq!(adapter.nodes_by_id(&[unknown.into()].into()).await?, []);
    }
    does_nothing_to(&adapter, &"0123456789abcdefghijklmno".into()).await?;

    assert_eq!(adapter.unplaced().await?, None);
    let drain = Drain { deadline: Timestamp::MAX, scope: Scope::Work };
    // Side by side, so that they meet each other's versions.
    futures::try_join!(adapter.cordon(&id), adapter.drain(&id, drain), adapter.cordon(&id))?;
    assert_eq!(node().await.map(|node| (node.cordoned, node.drain, node.foreign_drain))?, (true, Some(drain), None));
    Swarm::docker(&sandbox, "service create --name homeless --detach --no-resolve-image localhost:1/none").await?;
    sandbox.eventually("work has found no room", async || Ok(adapter.unplaced().await?)).await?;

    adapter.cancel_drain(&id).await?;
    assert_eq!(node().await.map(|node| (node.cordoned, node.drain))?, (true, None));
    adapter.drain(&id, drain).await?;
    adapter.uncordon(&id).await?;
    assert_eq!(node().await.map(|node| (node.cordoned, node.drain))?, (false, None));
    Swarm::docker(&sandbox, &format!("node update --availability drain {id}")).await?;
    assert_eq!(node().await.map(|node| (node.cordoned, node.drain, node.foreign_drain.is_some()))?, (true, None, true));
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-hosts`"]
async fn a_frozen_function_holds_no_connection_to_a_manager() -> Result<()> {
    let sandbox = start::<Swarm>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    a_frozen_function_holds_no_connection(&sandbox).await
}
