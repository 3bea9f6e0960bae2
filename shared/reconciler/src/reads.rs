//! Maps each read that the planner asks for to a call of a port, and the answer to its field of `Observed`.

use std::collections::BTreeMap;

use futures::{FutureExt, future::LocalBoxFuture};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action, AgentId, CommandId, Fault, FaultKind, Gate, Group, GroupName, Groups, InstanceId, NodeId, Observed,
    RaftGroup, Read, Rollout, Seen, Service,
    timing::{BATCHED_READ_PACE, CHEAP_READ_PACE, COSTLY_READ_PACE, DEMAND_WATCH_PACE, WATCH_PACE},
    workload::WorkloadScope,
};

use crate::{
    context::Context,
    log,
    ports::{
        aws::{Pending, Scaling},
        call::{Cursor, Result},
    },
};

/// What one call can answer. Reads of the same kind for different instances share a source, and so a call.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Groups,
    Hooks(GroupName),
    Pending(Action),
    Rollout(GroupName),
    Pools,
    Machines,
    Online,
    Runs(InstanceId),
    Command(CommandId),
    Report(InstanceId, CommandId),
    Nodes,
    Tasks(NodeId),
    Unhealthy(NodeId, Gate),
    Unplaced,
    Workload,
    Agents,
    Traffic(AgentId, String),
    Peers(RaftGroup),
    Servers(RaftGroup),
    Demand,
    MayResize(GroupName),
    FailedLaunch(GroupName),
    Images(GroupName),
    RollOrders,
}

pub struct Answer {
    pub fault: Option<Fault>,
    pub cursor: Option<Cursor>,
    pub record: Box<dyn FnOnce(&mut Observed)>,
}

impl Answer {
    fn new<T: 'static>(result: Result<T>, record: impl FnOnce(&mut Observed, Result<T>) + 'static) -> Self {
        let fault = result.as_ref().err().cloned();
        Self { fault, cursor: None, record: Box::new(|observed| record(observed, result)) }
    }

    fn watched<T: 'static>(
        result: Result<(T, Cursor)>,
        record: impl FnOnce(&mut Observed, Result<T>) + 'static,
    ) -> Self {
        let cursor = result.as_ref().ok().map(|(_, cursor)| *cursor);
        Self { cursor, ..Self::new(result.map(|(value, _)| value), record) }
    }
}

impl Source {
    pub fn of(read: &Read) -> Self {
        match read {
            Read::Groups => Self::Groups,
            Read::Hooks(group) => Self::Hooks(group.clone()),
            Read::Pools => Self::Pools,
            Read::Machine(_) => Self::Machines,
            Read::Online(_) => Self::Online,
            Read::Runs(instance, _) => Self::Runs(instance.clone()),
            Read::Command(command) => Self::Command(command.clone()),
            Read::Report(instance, command) => Self::Report(instance.clone(), command.clone()),
            Read::Nodes => Self::Nodes,
            Read::Tasks(node) => Self::Tasks(node.clone()),
            Read::Unhealthy(node, gate) => Self::Unhealthy(node.clone(), gate.clone()),
            Read::Agents => Self::Agents,
            Read::Pending(action) => Self::Pending(action.clone()),
            Read::Rollout(group) => Self::Rollout(group.clone()),
            Read::Unplaced => Self::Unplaced,
            Read::Workload(_) => Self::Workload,
            Read::Traffic(agent, name) => Self::Traffic(agent.clone(), name.clone()),
            Read::Peers(raft_group) => Self::Peers(*raft_group),
            Read::Servers(raft_group) => Self::Servers(*raft_group),
            Read::Demand => Self::Demand,
            Read::MayResize(group) => Self::MayResize(group.clone()),
            Read::FailedLaunch(group) => Self::FailedLaunch(group.clone()),
            Read::Images(group) => Self::Images(group.clone()),
            Read::RollOrders => Self::RollOrders,
        }
    }

    /// The least time between two calls.
    pub fn pace(&self) -> SignedDuration {
        match self {
            Self::Machines | Self::Online | Self::Runs(_) | Self::Command(_) | Self::Pending(_) => BATCHED_READ_PACE,
            Self::Groups | Self::Hooks(_) | Self::Pools | Self::Report(..) | Self::Unhealthy(..) => COSTLY_READ_PACE,
            Self::Rollout(_) | Self::Unplaced | Self::RollOrders => COSTLY_READ_PACE,
            Self::MayResize(_) | Self::FailedLaunch(_) | Self::Images(_) => COSTLY_READ_PACE,
            Self::Demand => DEMAND_WATCH_PACE,
            Self::Agents | Self::Traffic(..) | Self::Peers(_) | Self::Servers(_) => CHEAP_READ_PACE,
            // The planner spaces its polls by the cluster's size.
            Self::Workload => CHEAP_READ_PACE,
            Self::Nodes | Self::Tasks(_) => WATCH_PACE,
        }
    }

    /// Whether its call goes to Auto Scaling, and so needs a turn.
    pub fn calls_auto_scaling(&self) -> bool {
        matches!(
            self,
            Self::Groups
                | Self::Hooks(_)
                | Self::Pending(_)
                | Self::Rollout(_)
                | Self::MayResize(_)
                | Self::FailedLaunch(_)
        )
    }

    /// Whether it is one of the reads that follow bootstraps, which take turns.
    pub fn follows_script(&self) -> bool {
        matches!(self, Self::Runs(_) | Self::Command(_))
    }

    /// If this source is a watch, drops its answer, which goes stale once nothing watches it. Returns whether it is
    /// one.
    pub fn forget(&self, observed: &mut Observed) -> bool {
        match self {
            Self::Nodes => observed.nodes = Seen::default(),
            Self::Demand => observed.demand = Seen::default(),
            Self::Tasks(node) => drop(observed.tasks.remove(node)),
            _ => return false,
        }
        true
    }

    pub fn read<'a>(&self, cx: &'a Context<'a>, batch: &[&Read], after: Option<Cursor>) -> LocalBoxFuture<'a, Answer> {
        let (source, ports, orchestrator, asked) = (self.clone(), cx.ports, cx.settings.orchestrator, cx.now());
        let (instances, since) = batch_scope(batch);
        let scope = workload_scope(batch);
        let read = async move {
            match source {
                Self::Groups => Answer::new(cx.scaling.groups().await, move |observed, groups| {
                    let groups = groups.map(|mut groups| {
                        for group in &mut groups {
                            group.confine_to(orchestrator);
                        }
                        Groups::from(groups)
                    });
                    if let (Ok(groups), None) = (&groups, observed.groups.value()) {
                        log::problems(groups);
                    }
                    observed.groups.update(groups, asked);
                }),
                Self::Hooks(group) => Answer::new(cx.scaling.hooks(&group).await, move |observed, hooks| {
                    observed.hooks.entry(group).or_default().update(hooks, asked);
                }),
                Self::Pending(action) => Answer::new(cx.scaling.heartbeat(&action).await, move |observed, found| {
                    let seen = observed.pending.entry((action.instance, action.hook)).or_default();
                    seen.update(found.map(|found| found == Pending::Yes), asked);
                }),
                Self::Rollout(name) => Answer::new(rollout(cx, listed(cx, &name)).await, move |observed, rollout| {
                    observed.rollouts.entry(name).or_default().update(rollout, asked);
                }),
                Self::MayResize(name) => {
                    let call = cx.scaling.resize(async |part| match listed(cx, &name) {
                        Some(group) => part.may_resize(&group).await,
                        None => Ok(false),
                    });
                    Answer::new(call.await, move |observed, may| {
                        observed.may_resize.entry(name).or_default().update(may, asked)
                    })
                }
                Self::FailedLaunch(group) => {
                    let call = cx.scaling.resize(async |part| part.failed_launch(&group).await);
                    Answer::new(call.await, move |observed, failed| {
                        observed.failed_launches.entry(group).or_default().update(failed, asked);
                    })
                }
                Self::Images(name) => {
                    let images = match listed(cx, &name) {
                        Some(group) => ports.compute.images(&group).await,
                        None => {
                            Err(Fault::new(Service::AutoScaling, FaultKind::Unavailable, "the group is not listed"))
                        }
                    };
                    Answer::new(images, move |observed, images| {
                        observed.images.entry(name).or_default().update(images, asked)
                    })
                }
                Self::RollOrders => Answer::new(ports.store.roll_orders().await, move |observed, orders| {
                    observed.roll_orders.update(orders, asked);
                }),
                Self::Demand => {
                    let demand = async { ports.orchestrator()?.demand(after).await }.await;
                    let answered = cx.now();
                    Answer::watched(demand, move |observed, demand| {
                        if demand.as_ref().is_ok_and(|new| *new != 0 && Some(new) != observed.demand.value()) {
                            observed.demand_changed = Some(answered);
                        }
                        observed.demand.update(demand, asked);
                    })
                }
                Self::Unplaced => {
                    let call = async { ports.orchestrator()?.unplaced().await };
                    Answer::new(call.await, move |observed, since| {
                        observed.unplaced.update(since, asked);
                    })
                }
                Self::Workload => {
                    let workload = async { ports.orchestrator()?.workload(&scope).await }.await;
                    let (failed, took) = (workload.is_err().then(|| cx.now()), cx.now().duration_since(asked));
                    Answer::new(workload, move |observed, workload| {
                        observed.workload.update(workload, asked);
                        observed.workload_failed = failed;
                        observed.workload_took = [observed.workload_took[1], took];
                    })
                }
                Self::Traffic(agent, name) => {
                    let call = async { ports.registry()?.traffic(&name).await };
                    Answer::new(call.await, move |observed, traffic| {
                        observed.traffic.entry(agent).or_default().update(traffic, asked);
                    })
                }
                Self::Peers(raft_group) => Answer::new(ports.peers(raft_group).await, move |observed, peers| {
                    observed.peers.entry(raft_group).or_default().update(peers, asked);
                }),
                Self::Servers(raft_group) => Answer::new(ports.servers(raft_group).await, move |observed, servers| {
                    observed.servers.entry(raft_group).or_default().update(servers, asked);
                }),
                Self::Pools => {
                    Answer::new(ports.store.pools().await, move |observed, pools| observed.pools.update(pools, asked))
                }
                Self::Machines => Answer::new(ports.compute.machines(&instances).await, move |observed, machines| {
                    let machines = machines.map(|all| all.into_iter().map(|one| (one.id.clone(), Some(one))).collect());
                    record_per_instance(&mut observed.machines, instances, machines, asked);
                }),
                Self::Online => Answer::new(ports.commands.online(&instances).await, move |observed, online| {
                    let online = online.map(|all| all.into_iter().map(|instance| (instance, true)).collect());
                    record_per_instance(&mut observed.online, instances, online, asked);
                }),
                Self::Runs(instance) => {
                    Answer::new(ports.commands.runs_on(&instance, since).await, move |observed, runs| {
                        observed.runs.entry(instance).or_default().update(runs, asked);
                    })
                }
                Self::Command(command) => Answer::new(ports.commands.runs_of(&command).await, move |observed, runs| {
                    observed.commands.entry(command).or_default().update(runs, asked);
                }),
                Self::Report(instance, command) => {
                    Answer::new(ports.commands.report(&command, &instance).await, move |observed, report| {
                        observed.reports.entry(instance).or_default().update(report, asked);
                    })
                }
                Self::Nodes => {
                    let call = async { ports.orchestrator()?.nodes(after).await };
                    Answer::watched(call.await, move |observed, nodes| {
                        observed.nodes.update(nodes.map(Into::into), asked);
                    })
                }
                Self::Tasks(node) => {
                    let call = async { ports.orchestrator()?.tasks(&node, after).await };
                    Answer::watched(call.await, move |observed, tasks| {
                        observed.tasks.entry(node).or_default().update(tasks, asked);
                    })
                }
                Self::Unhealthy(node, gate) => {
                    let call = async { ports.orchestrator()?.unhealthy(&node, &gate).await };
                    Answer::new(call.await, move |observed, parts| {
                        observed.unhealthy.entry(node).or_default().update(parts, asked);
                    })
                }
                Self::Agents => {
                    let call = async { ports.registry()?.agents().await };
                    Answer::new(call.await, move |observed, agents| {
                        observed.agents.update(agents.map(|agents| agents.map(Into::into)), asked);
                    })
                }
            }
        };
        read.boxed_local()
    }
}

fn listed(cx: &Context<'_>, name: &GroupName) -> Option<Group> {
    cx.observed.borrow().groups.value()?.get(name).cloned()
}

/// The group's rollout: an instance refresh, or else a stack's rolling update, which replaces the instances that were
/// launched from an older template.
async fn rollout(cx: &Context<'_>, group: Option<Group>) -> Result<Option<Rollout>> {
    let Some(group) = group else { return Ok(None) };
    let is_updating = async {
        match &group.stack {
            Some(stack) => cx.ports.stacks.is_updating(stack).await,
            None => Ok(false),
        }
    };
    match futures::join!(cx.scaling.refresh(&group), is_updating) {
        (Ok(Some(refresh)), _) => Ok(Some(refresh)),
        (_, Ok(true)) => Ok(group.template.map(|template| Rollout { began: None, spares: Some(template) })),
        (refresh, is_updating) => is_updating.and(refresh),
    }
}

/// The instances that a batch of reads asks about, and the earliest time from which it wants their commands.
fn batch_scope(batch: &[&Read]) -> (Vec<InstanceId>, Timestamp) {
    let (mut instances, mut earliest) = (Vec::new(), Timestamp::MAX);
    for read in batch {
        if let Read::Machine(instance) | Read::Online(instance) = read {
            instances.push(instance.clone());
        }
        if let Read::Runs(_, since) = read {
            earliest = earliest.min(*since);
        }
    }
    (instances, earliest)
}

/// A plan asks for the workload once at most.
fn workload_scope(batch: &[&Read]) -> WorkloadScope {
    if let [Read::Workload(scope)] = batch { scope.clone() } else { WorkloadScope::default() }
}

/// Records each instance's part of a batched answer. An instance that the answer omits gets the default value.
fn record_per_instance<T: Default>(
    seen: &mut BTreeMap<InstanceId, Seen<T>>,
    instances: Vec<InstanceId>,
    mut answer: Result<BTreeMap<InstanceId, T>>,
    asked: Timestamp,
) {
    for instance in instances {
        let part = answer.as_mut().map(|all| all.remove(&instance).unwrap_or_default()).map_err(|fault| fault.clone());
        seen.entry(instance).or_default().update(part, asked);
    }
}
