//! `muster preview`.

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use muster_aws::{AnyGroup, AutoScaling, Ec2, Product, SecretStores, TaggedServers};
use muster_consul::Consul;
use muster_nomad::Nomad;
use muster_planner::{Agents, CLUSTER_TAG, GroupName, InstanceId, Nodes, Task, prospect};
use muster_reconciler::ports::{Compute, Orchestrator, Registry, Scaling};
use serde::Serialize;
use serde_json::json;

use crate::{
    console::{BOLD, NOTABLE, PLAIN},
    exit::Exit,
    session::Session,
    words::span,
};

const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "Nomad and Consul are reached from this shell, through NOMAD_ADDR, CONSUL_HTTP_ADDR and their kin."
)]
pub struct Args {
    /// The Auto Scaling group
    group: GroupName,
}

/// What would happen if an instance left now.
#[derive(Serialize)]
struct Outlook {
    instance: InstanceId,
    nodes: Vec<String>,
    agents: Vec<String>,
    matched_by_name: bool,
    moves: Vec<String>,
    finishes: Vec<String>,
    stops_last: Vec<String>,
}

pub async fn run(session: &Session, Args { group }: Args) -> Result<()> {
    let (aws, console) = (session.aws().await?, &session.console);
    let AnyGroup { group, tags } = session.group(&group).await?;
    let cluster = tags.get(CLUSTER_TAG).or(session.target.cluster.as_ref()).cloned().unwrap_or_default();
    let env = &|name: &str| std::env::var(name).ok();
    let is_set = |name| env(name).is_some_and(|value| !value.trim().is_empty());
    if cluster.is_empty() && !is_set("NOMAD_ADDR") && !is_set("MUSTER_NOMAD_SERVER_TAG") {
        bail!(Exit::Usage("where is Nomad? Set NOMAD_ADDR, or give --cluster if its servers are tagged".into()));
    }
    let (secrets, servers) =
        (Rc::new(SecretStores::new(aws)), |product| Rc::new(TaggedServers::new(aws, &cluster, product, env)));
    let nomad = Nomad::new(env, secrets.clone(), servers(Product::Nomad))?;
    let consul = Consul::new(env, secrets, servers(Product::Consul))?;

    let (instances, ec2, scaling) =
        (Vec::from_iter(group.instances.keys().cloned()), Ec2::new(aws), AutoScaling::new(aws, &cluster));
    console.progress(&format!("Reading {} instances of {}", instances.len(), group.name));
    let (machines, hooks, (nodes, _), agents) =
        futures::try_join!(ec2.machines(&instances), scaling.hooks(&group.name), nomad.nodes(None), consul.agents())?;
    let (nodes, agents) = (Nodes::from(nodes), agents.map(Agents::from));

    let look = async |instance: &InstanceId| {
        let found = prospect(instance, machines.iter().find(|one| one.id == *instance), &nodes, agents.as_ref());
        let mut tasks = Vec::new();
        for node in &found.nodes {
            tasks.extend(nomad.tasks(&node.id, None).await.with_context(|| format!("reading {instance}"))?.0);
        }
        let named =
            |fits: fn(&Task) -> bool| tasks.iter().filter(|task| fits(task)).map(|task| task.name.clone()).collect();
        anyhow::Ok(Outlook {
            instance: instance.clone(),
            nodes: found.nodes.iter().map(|node| node.id.to_string()).collect(),
            agents: found.agents.iter().map(|agent| agent.name.clone()).collect(),
            matched_by_name: found.is_by_name,
            moves: named(|task| !task.system && !task.stays_put),
            finishes: named(|task| !task.system && task.stays_put),
            stops_last: named(|task| task.system),
        })
    };
    let outlooks: Vec<_> = stream::iter(&instances).map(look).buffered(READS_AT_ONCE).try_collect().await?;

    let mut notes = group.problems.clone();
    let count =
        |fits: fn(&Outlook) -> bool| Some(outlooks.iter().filter(|one| fits(one)).count()).filter(|count| *count > 0);
    let takes_work = group.roles.iter().any(|role| role.takes_work());
    notes.extend(count(|one| one.nodes.is_empty()).filter(|_| takes_work).map(|count| {
        format!("{count} with no node would be released without a drain. If they run Nomad, name each node after its instance id.")
    }));
    notes.extend(count(|one| one.matched_by_name).map(|count| {
        format!("{count} matched only by host name or address, which adds up to a minute to a launch. Name agents after the instance id.")
    }));
    let others = hooks.iter().filter(|hook| !hook.name.is_ours());
    notes.extend(others.map(|hook| format!("The hook {} is someone else's, and would be left to them.", hook.name)));

    let row = |one: &Outlook| {
        let first = |all: &[String], width| all.first().map_or("none".into(), |name| format!("{name:.width$}"));
        let [moves, finishes, stops_last] =
            [&one.moves, &one.finishes, &one.stops_last].map(|all| all.len().to_string());
        (PLAIN, [one.instance.to_string(), first(&one.nodes, 8), first(&one.agents, 40), moves, finishes, stops_last])
    };
    let header =
        (BOLD, ["INSTANCE", "NODE", "CONSUL AGENT", "WOULD MOVE", "MAY FINISH", "STOP LAST"].map(String::from));
    console.table(&Vec::from_iter([header].into_iter().chain(outlooks.iter().map(row))));
    console.line(
        PLAIN,
        &format!("A launch would wait until it has joined. A drain would be given {}.", span(group.drain_deadline)),
    );
    notes.iter().for_each(|note| console.line(NOTABLE, note));
    console.document(&json!({
        "group": group.name,
        "drain_deadline_seconds": group.drain_deadline.as_secs(),
        "instances": outlooks,
        "notes": notes,
    }));
    Ok(())
}
