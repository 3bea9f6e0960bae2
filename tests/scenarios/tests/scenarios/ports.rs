//! One suite for the ports, run against the simulation's and the real ones, so that the two cannot drift.

mod aws;
mod deprecated;
mod quorum;
mod real;
mod simulated;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action, Author, Breaker, Cause, Change, Drain, FaultKind, HookKind, InstanceId, LifecycleState, MachineState,
    Member, Node, NodeStatus, Notice, Phase, Pool, RunStatus, Scope, Verdict, Versions,
};
use muster_reconciler::ports::{Delivery, Lease, Pending, PortSet, Written};

/// A pool of this cluster with the usual hooks. Its script succeeds unless the instance is launched to fail.
const POOL: &str = "pool";
/// An adopted group of this cluster.
const ADOPTED: &str = "adopted";
/// A group that is not tagged.
const STRANGERS: &str = "strangers";

/// Ports, and the means to move the world behind them.
trait Rig {
    fn ports(&self) -> PortSet<'_>;
    fn pool(&self) -> Pool;
    /// Launches into [`POOL`].
    fn launch(&self, has_ssm_agent: bool, script_fails: bool) -> Result<InstanceId>;
    /// Adds an instance to [`ADOPTED`] that is in service, and whose agents start.
    fn add_member(&self) -> Result<InstanceId>;
    async fn kill(&self, instance: &InstanceId) -> Result<()>;
    /// Submits a batch job and a system job, neither of which ends by itself.
    async fn run_jobs(&self) -> Result<()>;

    /// Waits, by the rig's own clock, until `find` finds something.
    async fn until<T>(&self, what: &str, find: impl AsyncFn(PortSet<'_>) -> Result<Option<T>>) -> Result<T> {
        for _ in 0..900 {
            if let Some(found) = find(self.ports()).await? {
                return Ok(found);
            }
            self.ports().clock.sleep(SignedDuration::from_millis(100)).await;
        }
        bail!("waited in vain until {what}")
    }

    async fn await_state(&self, instance: &InstanceId, state: LifecycleState) -> Result<()> {
        self.until(&format!("{instance} is {state:?}"), async |ports| {
            let groups = ports.scaling.groups().await?;
            Ok(groups.iter().any(|group| group.instances.get(instance) == Some(&state)).then_some(()))
        })
        .await
    }

    async fn await_node(&self, what: &str, fits: impl Fn(&Node) -> bool) -> Result<Node> {
        self.until(what, async |ports| Ok(ports.orchestrator()?.nodes(None).await?.0.into_iter().find(&fits))).await
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn simulated() -> anyhow::Result<()> {
                let rig = super::simulated::Simulated::new();
                rig.simulation.block_on(super::$test(&rig))
            }

            #[tokio::test]
            async fn real() -> anyhow::Result<()> {
                super::$test(&super::real::Real::start().await?).await
            }
        }
    )*};
}

on_both!(
    the_lease,
    hints,
    commits,
    groups_and_hooks,
    commands,
    nodes_and_tasks,
    a_dead_instance,
    a_replacement,
    maintenance
);

fn lease(epoch: u64, holder: &str) -> Lease {
    Lease { epoch, holder: holder.into(), until: Timestamp::constant(1_900_000_000, 0) }
}

async fn hints(rig: &impl Rig) -> Result<()> {
    let (store, at) = (rig.ports().store, |seconds: i64| Timestamp::constant(1_800_000_000 + seconds, 0));
    assert!(store.heartbeats().await?.is_empty());
    for size in [2000, 3] {
        let entry = |n: i64| anyhow::Ok(((format!("i-{n:017x}").parse()?, format!("muster-{}", n % 2).into()), at(n)));
        let log = (0..size).map(entry).collect::<Result<_>>()?;
        store.put_heartbeats(&log).await?;
        assert_eq!(store.heartbeats().await?, log);
    }

    store.confirm_group(&"web".into(), at(5)).await?;
    assert_eq!(store.group_confirmed(&"web".into()).await?, Some(at(5)));
    assert_eq!(store.group_confirmed(&"we".into()).await?, None);
    Ok(())
}

async fn the_lease(rig: &impl Rig) -> Result<()> {
    let store = rig.ports().store;
    assert_eq!((store.lease().await?, store.counter().await?), (Lease::default(), 0));
    assert_eq!(store.put_lease(0, &lease(1, "a"), Some(0)).await?, Written::Yes);
    assert_eq!(store.put_lease(0, &lease(1, "a"), None).await?, Written::Yes, "a retry meets its own write");
    assert_eq!(store.put_lease(0, &lease(1, "b"), None).await?, Written::LeaseLost);

    store.bump().await?;
    assert_eq!(store.put_lease(1, &lease(2, "a"), Some(0)).await?, Written::CounterMoved);
    assert_eq!(store.put_lease(7, &lease(8, "a"), Some(0)).await?, Written::LeaseLost);
    assert_eq!(store.lease().await?, lease(1, "a"));
    assert_eq!(store.put_lease(1, &lease(2, "a"), Some(store.counter().await?)).await?, Written::Yes);
    assert_eq!(store.put_lease(1, &lease(1, "a"), None).await?, Written::LeaseLost, "a late renewal");
    Ok(())
}

async fn commits(rig: &impl Rig) -> Result<()> {
    let (store, now) = (rig.ports().store, rig.ports().clock.now());
    let member = |number: u32| {
        anyhow::Ok(Member::new(format!("i-{number:08}").parse()?, POOL.into(), Phase::InService, Cause::Found, now))
    };
    let members = (0..120).map(member).collect::<Result<Vec<_>>>()?;
    let instance = &members[0].instance;
    let notice = |at| Notice::Ended { instance: instance.clone(), at };
    let breaker = Breaker {
        group: POOL.into(),
        abandoned: 2,
        failed_recipe: Some("0a1b".into()),
        starved: Some(now),
        counted: Vec::new(),
    };
    let stored = members.iter().map(|member| Change::Member(Box::new(member.clone())));
    let changes: Vec<_> = stored.chain([Change::Breaker(breaker.clone()), Change::Consume(notice(now))]).collect();

    store.add_notice(&notice(Timestamp::UNIX_EPOCH)).await?;
    store.add_notice(&notice(now)).await?;
    assert_eq!(store.put_lease(0, &lease(1, "a"), None).await?, Written::Yes);
    assert_eq!(store.commit(2, &changes).await?, Written::LeaseLost);
    assert_eq!((store.member(instance).await?, store.notices().await?), (None, vec![notice(now)]));

    for _repeat in 0..2 {
        assert_eq!(store.commit(1, &changes).await?, Written::Yes);
    }
    let records = store.records().await?;
    assert!(records.members.values().eq(&members) && records.breakers.values().eq([&breaker]));
    assert_eq!((store.member(instance).await?.as_ref(), store.notices().await?), (members.first(), vec![]));
    assert_eq!(Vec::from_iter(store.pools().await?), [(POOL.into(), Ok(rig.pool()))]);
    Ok(())
}

async fn groups_and_hooks(rig: &impl Rig) -> Result<()> {
    let scaling = rig.ports().scaling;
    let names: BTreeSet<_> = scaling.groups().await?.into_iter().map(|group| group.name).collect();
    assert_eq!(names, [ADOPTED.into(), POOL.into()].into());
    assert!(scaling.group(&POOL.into()).await?.is_some());
    assert_eq!((scaling.group(&STRANGERS.into()).await?, scaling.group(&"none".into()).await?), (None, None));
    assert_eq!(scaling.hooks(&"none".into()).await?, []);
    let launch = scaling.hooks(&POOL.into()).await?.into_iter().find(|hook| hook.kind == HookKind::Launch);
    let launch = launch.context("no launch hook")?;
    assert_eq!((launch.heartbeat_timeout.as_secs(), launch.global_timeout.as_secs()), (300, 30_000));

    for (verdict, next) in
        [(Verdict::Continue, LifecycleState::InService), (Verdict::Abandon, LifecycleState::TerminatingWait)]
    {
        let instance = rig.launch(false, false)?;
        rig.await_state(&instance, LifecycleState::PendingWait).await?;
        let action = Action { instance: instance.clone(), group: POOL.into(), hook: launch.name.clone(), token: None };
        let wrong_token = Action { token: Some("0".repeat(36).into()), ..action.clone() };
        for wrong in [wrong_token, Action { hook: "muster-terminate".into(), ..action.clone() }] {
            assert_eq!(
                (scaling.heartbeat(&wrong).await?, scaling.answer(&wrong, verdict).await?),
                (Pending::No, Pending::No)
            );
        }
        for expected in [Pending::Yes, Pending::No] {
            assert_eq!(
                (scaling.heartbeat(&action).await?, scaling.answer(&action, verdict).await?),
                (expected, expected)
            );
        }
        rig.await_state(&instance, next).await?;
    }
    Ok(())
}

async fn commands(rig: &impl Rig) -> Result<()> {
    let (commands, start) = (rig.ports().commands, rig.ports().clock.now() - SignedDuration::from_secs(1));
    let all = [rig.launch(true, false)?, rig.launch(true, true)?, rig.launch(false, false)?];
    let [sound, failing, absent] = &all;
    let online = BTreeSet::from([sound.clone(), failing.clone()]);
    rig.until("two are online", async |_| Ok((commands.online(&all).await? == online).then_some(()))).await?;
    assert_eq!(commands.runs(start).await?, []);

    assert_eq!(commands.bootstrap(&rig.pool(), &Versions::default(), &all).await?, [absent.clone()].into());
    let ended = async |instance: &InstanceId, status| {
        let find = async |_: PortSet<'_>| {
            Ok(commands.runs(start).await?.into_iter().find(|run| run.instance == *instance && run.status == status))
        };
        rig.until("a script has ended", find).await
    };
    assert_eq!(ended(sound, RunStatus::Succeeded).await?.recipe, rig.pool().fingerprint);
    let command = ended(failing, RunStatus::Failed).await?.command;
    let report = rig.until("its report shows", async |_| Ok(commands.report(&command, failing).await.ok())).await?;
    assert_eq!((report.ending.as_str(), report.output.trim()), ("exit status 1", "no such package"));
    rig.until("two are listed", async |_| Ok((commands.runs(start).await?.len() == 2).then_some(()))).await?;
    assert_eq!(commands.runs(start + SignedDuration::from_hours(1)).await?, []);

    let sent = commands.send_bootstrap(&rig.pool(), &Versions::default(), &all[..2]).await?;
    let Ok(Delivery::Accepted(Some(again))) = &sent[sound] else { bail!("no command in {sent:?}") };
    assert_eq!(sent[failing], sent[sound]);
    let shows = async |_: PortSet<'_>| {
        let of_command = BTreeSet::from_iter(commands.runs_of(again).await?.into_iter().map(|run| run.instance));
        let on_instance =
            BTreeSet::from_iter(commands.runs_on(failing, start).await?.into_iter().map(|run| run.command));
        Ok((of_command == online && on_instance == [command.clone(), again.clone()].into()).then_some(()))
    };
    rig.until("the second command shows by its id and by an instance", shows).await?;
    assert_eq!(commands.runs_on(absent, start).await?, []);
    Ok(())
}

async fn nodes_and_tasks(rig: &impl Rig) -> Result<()> {
    let (orchestrator, clock) = (rig.ports().orchestrator()?, rig.ports().clock);
    let instance = rig.add_member()?;
    let node = rig.await_node("it is ready", |node| node.status == NodeStatus::Ready).await?;
    assert_eq!((node.instance, node.cordoned, node.drain), (Some(instance), false, None));
    let id = &node.id;
    let await_tasks = async |system: &[bool]| {
        let fits = async |_: PortSet<'_>| {
            let (tasks, _) = orchestrator.tasks(id, None).await?;
            let kinds = BTreeSet::from_iter(tasks.iter().map(|task| &task.system));
            Ok((kinds.into_iter().eq(system) && tasks.iter().all(|task| !task.stopping)).then_some(()))
        };
        rig.until(&format!("its tasks are {system:?}"), fits).await
    };
    rig.run_jobs().await?;
    await_tasks(&[false, true]).await?;
    assert!(orchestrator.tasks(id, None).await?.0.iter().all(|task| task.stays_put != task.system));

    let (_, cursor) = orchestrator.nodes(None).await?;
    let (watched, cordoned) = futures::join!(orchestrator.nodes(Some(cursor)), orchestrator.cordon(id));
    assert!(cordoned.is_ok() && watched?.1 != cursor);
    rig.await_node("it is cordoned", |node| node.cordoned).await?;

    let drain = |seconds, scope| Drain { deadline: clock.now() + SignedDuration::from_secs(seconds), scope };
    for drain in [drain(600, Scope::Everything), drain(3600, Scope::Work)] {
        orchestrator.drain(id, drain).await?;
        let (nodes, _) = orchestrator.nodes(None).await?;
        assert_eq!((nodes[0].drain, nodes[0].foreign_drain), (Some(drain), None));
        let asked = [id.clone(), "00000000-0000-4000-8000-000000000000".into()].into();
        assert_eq!(orchestrator.nodes_by_id(&asked).await?, nodes);
    }
    for _repeat in 0..2 {
        orchestrator.cancel_drain(id).await?;
        rig.await_node("it is only cordoned", |node| node.drain.is_none() && node.cordoned).await?;
    }
    orchestrator.drain(id, drain(3600, Scope::Work)).await?;
    for _repeat in 0..2 {
        orchestrator.uncordon(id).await?;
        rig.await_node("it is open", |node| node.drain.is_none() && !node.cordoned).await?;
        orchestrator.cordon(id).await?;
    }
    await_tasks(&[false, true]).await?;
    orchestrator.drain(id, drain(-1, Scope::Work)).await?;
    await_tasks(&[true]).await?;
    rig.await_node("the drain is over", |node| node.drain.is_none() && node.cordoned).await?;
    orchestrator.drain(id, drain(3600, Scope::Everything)).await?;
    await_tasks(&[]).await?;

    // Whether it comes back open to work depends on Nomad's version. The simulation assumes the worse.
    orchestrator.remove(id).await?;
    rig.await_node("a live node is back", |node| node.id == *id).await.map(drop)
}

async fn a_dead_instance(rig: &impl Rig) -> Result<()> {
    let (orchestrator, registry, compute) = (rig.ports().orchestrator()?, rig.ports().registry()?, rig.ports().compute);
    let (instance, unknown) = (rig.add_member()?, "i-ffffffff".parse()?);
    let asked = [instance.clone(), unknown];
    let agent = async || {
        anyhow::Ok(
            registry.agents().await?.context("no Consul")?.into_iter().find(|agent| agent.name == instance.as_str()),
        )
    };
    let id = rig.await_node("it is ready", |node| node.status == NodeStatus::Ready).await?.id;
    let alive = rig.until("its agent is alive", async |_| Ok(agent().await?.filter(|agent| agent.alive))).await?;
    let servers = orchestrator.server_version().context("Nomad should know its version")?;
    for version in [servers.version().await?, registry.version().await?] {
        assert_eq!(version.split('.').filter_map(|number| number.parse::<u32>().ok()).count(), 3, "{version}");
    }
    let [machine] = &compute.machines(&asked).await?[..] else { bail!("EC2 should list one") };
    assert_eq!((machine.state, machine.host.address), (MachineState::Running, alive.address));
    assert_eq!(registry.remove(&alive).await.map_err(|fault| fault.kind), Err(FaultKind::Unavailable));
    rig.run_jobs().await?;
    rig.until("it has tasks", async |_| Ok((orchestrator.tasks(&id, None).await?.0.len() == 2).then_some(()))).await?;

    rig.kill(&instance).await?;
    let machine = compute.machines(&asked).await?.remove(0);
    assert_eq!((machine.state, machine.host.address, machine.host.name), (MachineState::Terminated, None, None));
    rig.await_node("it is silent", |node| node.status == NodeStatus::Silent).await?;
    rig.until("its tasks are lost, and still listed", async |_| {
        Ok((orchestrator.tasks(&id, None).await?.0.iter().filter(|task| task.stopping).count() == 2).then_some(()))
    })
    .await?;
    let failed = rig.until("its agent has failed", async |_| Ok(agent().await?.filter(|agent| !agent.alive))).await?;

    for _repeat in 0..2 {
        registry.remove(&failed).await?;
        orchestrator.remove(&id).await?;
        orchestrator.cordon(&id).await?;
    }
    assert_eq!(orchestrator.nodes(None).await?.0, []);
    rig.until("its agent is off the list", async |_| Ok(agent().await?.is_none().then_some(()))).await
}

async fn a_replacement(rig: &impl Rig) -> Result<()> {
    let (scaling, instance) = (rig.ports().scaling, rig.add_member()?);
    rig.await_state(&instance, LifecycleState::InService).await?;
    let group = scaling.group(&ADOPTED.into()).await?.context("no group")?;
    assert_eq!(scaling.refresh(&group).await?, None);

    assert!(!scaling.replace(&"i-ffffffff".parse()?).await?);
    assert!(scaling.replace(&instance).await?);
    rig.await_state(&instance, LifecycleState::TerminatingWait).await
}

async fn maintenance(rig: &impl Rig) -> Result<()> {
    let (registry, instance) = (rig.ports().registry()?, rig.add_member()?);
    let find = async |_: PortSet<'_>| {
        Ok(registry.agents().await?.into_iter().flatten().find(|agent| agent.name == instance.as_str() && agent.alive))
    };
    let agent = rig.until("its agent is alive", find).await?;
    for (enable, author) in [(true, Some(Author::Muster)), (true, Some(Author::Muster)), (false, None), (false, None)] {
        registry.maintain(&agent, enable).await?;
        let shows =
            async |_: PortSet<'_>| Ok((registry.traffic(&agent.name).await?.maintenance == author).then_some(()));
        rig.until(&format!("maintenance is by {author:?}"), shows).await?;
    }
    Ok(())
}
