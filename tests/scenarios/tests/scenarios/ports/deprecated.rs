//! A caller that was written when one trait held all of an orchestrator.

#![allow(deprecated)]

use std::{collections::BTreeSet, rc::Rc};

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use muster_aws::{Aws, ClusterSafe, IamIdentity};
use muster_planner::{Drain, Gate, Node, NodeId, Peer, PeerId, Settings, Task};
use muster_reconciler::{
    Event, Invocation, handle,
    ports::{self, *},
};
use muster_simulation::{
    Simulation, mins, secs,
    world::{GroupSpec, Nature},
};

use crate::connection::{Setup, StandIn};

/// An adapter of the caller's own, with only the methods that the old traits require.
struct Own<'a>(&'a dyn Orchestrator);

#[async_trait(?Send)]
impl Orchestrator for Own<'_> {
    async fn nodes(&self, after: Option<Cursor>) -> ports::Result<(Vec<Node>, Cursor)> {
        self.0.nodes(after).await
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> ports::Result<Vec<Node>> {
        self.0.nodes_by_id(ids).await
    }

    async fn unplaced(&self) -> ports::Result<Option<Timestamp>> {
        self.0.unplaced().await
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> ports::Result<(Vec<Task>, Cursor)> {
        self.0.tasks(node, after).await
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> ports::Result<Vec<String>> {
        self.0.unhealthy(node, gate).await
    }

    async fn cordon(&self, node: &NodeId) -> ports::Result<()> {
        self.0.cordon(node).await
    }

    async fn restore(&self, node: &NodeId) -> ports::Result<()> {
        self.0.restore(node).await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> ports::Result<()> {
        self.0.drain(node, drain).await
    }

    async fn remove(&self, node: &NodeId) -> ports::Result<()> {
        self.0.remove(node).await
    }

    async fn version(&self) -> ports::Result<String> {
        self.0.version().await
    }
}

#[async_trait(?Send)]
impl Quorum for Own<'_> {
    async fn peers(&self) -> ports::Result<Vec<Peer>> {
        self.0.peers().await
    }

    async fn hand_over(&self, to: &PeerId) -> ports::Result<bool> {
        self.0.hand_over(to).await
    }

    async fn remove_peer(&self, peer: &PeerId) -> ports::Result<bool> {
        self.0.remove_peer(peer).await
    }
}

#[test]
fn an_adapter_of_the_old_trait_cordons_a_leaving_node() {
    let simulation = Simulation::new(0, false);
    let link = simulation.link();
    let group = simulation.world().create_group(GroupSpec::adopted("web"));
    let leaving = simulation.world().add_veteran(group, Nature::SOUND);
    simulation.block_on(link.sleep(secs(10)));
    simulation.world().terminate(leaving);

    let own = Own(link.ports().orchestrator);
    let invocation =
        Invocation { id: "old".into(), deadline: link.now() + mins(1), from_queue: false, events: vec![Event::Tick] };
    let results =
        simulation.block_on(handle(Ports { orchestrator: &own, ..link.ports() }, Settings::default(), invocation));
    assert_eq!(results, [Ok(())]);
    assert!(simulation.world().node_of(leaving).is_some_and(|node| node.listed.cordoned));
}

#[tokio::test]
async fn the_clients_answer_for_the_parts_that_they_lack() -> Result<()> {
    let server = StandIn::start(|_, _| Default::default()).await?;
    let (aws, setup) = (Aws::stand_in(&server.url).await, Setup::default().with("NOMAD_ADDR", &server.url));
    let env = |name: &str| match name {
        "DOCKER_HOST" => Some(server.url.replace("http", "tcp")),
        "KUBECONFIG" => Some("unread".into()),
        _ => None,
    };
    let kubernetes = muster_kubernetes::Kubernetes::new(&env, setup.cloud.clone(), Rc::new(IamIdentity(aws.clone())))?;
    let safe = Rc::new(ClusterSafe::new(&aws, "old", &env));
    let swarm = muster_swarm::Swarm::new(&env, setup.cloud.clone(), setup.cloud.clone(), safe)?;

    let detail = |result: ports::Result<String>| result.unwrap_err().detail;
    assert_eq!(detail(kubernetes.version().await), "the built-in bootstrap is Nomad's; give the pool a Script");
    assert_eq!(detail(swarm.version().await), "the built-in bootstrap: it is Nomad's; give the pool a SwarmRole");
    assert_eq!((&kubernetes as &dyn Orchestrator).peers().await?, []);
    Ok(setup.nomad()?.exclude_from_balancers(&"a".into(), true).await?)
}
