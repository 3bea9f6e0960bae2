//! The calls that make up the port.

use std::{collections::BTreeSet, fmt::Debug, num::NonZeroU32, pin::pin, rc::Rc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, future::try_join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::{
    Api, Resource,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchParams},
};
use muster_http::{Identity, Secrets, SettingsError};
use muster_planner::{Drain, FaultKind, Gate, Node, NodeId, Service, Task};
use muster_reconciler::ports::{
    Cursor, Result, WATCH_WAIT,
    orchestrator::{BalancerExclusion, OrchestratorCore},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    balancers,
    call::{Call, is_status},
    connection::Connection,
    node, pod,
};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGES: usize = 200;
/// A kubelet's report may come between our read and our write.
const MAX_WRITES: usize = 3;
/// Changes come in bursts, and one list serves for all of a burst.
const SETTLE: Duration = Duration::from_millis(100);
/// Stands for no version. The next read then follows after [`POLL_INTERVAL`], with no watch.
const POLL: Cursor = Cursor(0);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A Kubernetes cluster. Keep it between invocations: it remembers its credentials.
pub struct Kubernetes {
    pub(crate) connection: Connection,
    page_size: u32,
}

impl Kubernetes {
    /// Reads `MUSTER_EKS_CLUSTER` and its kin, or else `KUBECONFIG`. Nothing is fetched until the first call.
    pub fn new(
        env: &dyn Fn(&str) -> Option<String>,
        secrets: Rc<dyn Secrets>,
        identity: Rc<dyn Identity>,
    ) -> std::result::Result<Self, SettingsError> {
        Ok(Self { connection: Connection::new(env, secrets, identity)?, page_size: DEFAULT_PAGE_SIZE })
    }

    /// Sets how many items are listed per request.
    pub fn with_page_size(self, items: NonZeroU32) -> Self {
        Self { page_size: items.get(), ..self }
    }

    /// Drops its connections, for [`muster_http::finish_hanging_up`] to close. The next call connects again.
    pub fn hang_up(&self) {
        self.connection.hang_up();
    }

    /// What `keep` makes of each object that the selector matches, in all namespaces.
    async fn list<K: Listed, T>(&self, fields: &str, keep: impl Fn(K) -> Option<T>) -> Result<(Vec<T>, Cursor)> {
        let call = Call::new(format_args!("listing {}", K::plural(&())));
        let (mut request, mut kept) = (ListParams::default().fields(fields).limit(self.page_size), Vec::new());
        for _ in 0..MAX_PAGES {
            let page = self.connection.send(&call, async |client| Api::<K>::all(client).list(&request).await).await?;
            let page = page.map_err(|error| call.failed(error))?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if request.continue_token.is_none() {
                let version = page.metadata.resource_version.and_then(|version| version.parse().ok());
                return Ok((kept, version.map_or(POLL, Cursor)));
            }
        }
        Err(call.fault(FaultKind::Invalid, format!("the list did not end within {MAX_PAGES} pages")))
    }

    /// Waits until a list may have changed. Only a new list is believed, so a watch that has lost its place is as good.
    async fn await_change<K: Listed>(&self, fields: &str, after: Option<Cursor>) -> Result<()> {
        let Some(Cursor(version)) = after else { return Ok(()) };
        if after == Some(POLL) {
            sleep(POLL_INTERVAL).await;
            return Ok(());
        }
        let call = Call::watch(format_args!("watching {}", K::plural(&())));
        let seconds = WATCH_WAIT.as_secs().try_into().unwrap_or(1);
        let request = WatchParams::default().fields(fields).timeout(seconds).disable_bookmarks();
        let first_event = async |client| {
            let (api, version) = (Api::<K>::all(client), version.to_string());
            pin!(api.watch_metadata(&request, &version).await?).next().await.transpose().map(drop)
        };
        match self.connection.send(&call, first_event).await? {
            Err(error) if !is_status(&error, &[410]) => return Err(call.failed(error)),
            _ => sleep(SETTLE).await,
        }
        Ok(())
    }

    /// The node that has this one's name now.
    async fn namesake(&self, id: &NodeId) -> Result<Option<core::Node>> {
        let (name, _) = node::name_and_uid(id);
        let call = Call::new(format_args!("reading node {name}"));
        let found = self.connection.send(&call, async |client| Api::all(client).get_opt(name).await).await?;
        found.map_err(|error| call.failed(error))
    }

    async fn node(&self, id: &NodeId) -> Result<Option<core::Node>> {
        Ok(self.namesake(id).await?.filter(|found| node::id(found) == *id))
    }

    /// Applies the patch that a node calls for, if any, and says whether the node exists.
    pub(crate) async fn change(
        &self,
        id: &NodeId,
        doing: &str,
        patch: impl Fn(&core::Node) -> Option<Value>,
    ) -> Result<bool> {
        let (name, _) = node::name_and_uid(id);
        let call = Call::new(format_args!("{doing} node {name}"));
        for _ in 0..MAX_WRITES {
            let Some(found) = self.node(id).await? else { return Ok(false) };
            let Some(patch) = patch(&found).map(Patch::Merge) else { return Ok(true) };
            let send = async |client| Api::<core::Node>::all(client).patch(name, &PatchParams::default(), &patch).await;
            match self.connection.send(&call, send).await? {
                Ok(_) => return Ok(true),
                Err(error) if is_status(&error, &[404, 409]) => {}
                Err(error) => return Err(call.failed(error)),
            }
        }
        Err(call.fault(FaultKind::Unavailable, "it kept changing"))
    }

    /// What is on a node. One whose name has passed to another has nothing.
    pub(crate) async fn contents(&self, id: &NodeId) -> Result<Contents> {
        let (pods, cursor) = self.list(&on_node(id), |one: Pod| (!pod::has_ended(&one)).then_some(one)).await?;
        // Pods know their node by name alone. So this comes second, to show that the name had not yet passed on.
        let found = self.namesake(id).await?;
        if found.as_ref().is_some_and(|found| node::id(found) != *id) {
            return Ok(Contents { node: None, work: Vec::new(), spared: Vec::new(), cursor });
        }
        let since = found.as_ref().and_then(node::draining_since);
        let (work, spared) = pods.into_iter().partition(|one| pod::is_work(one, since));
        Ok(Contents { node: found, work, spared, cursor })
    }
}

/// A node, and its pods that have not ended.
pub(crate) struct Contents {
    node: Option<core::Node>,
    /// The pods that a drain has to see end.
    pub work: Vec<Pod>,
    /// Those that it leaves alone.
    spared: Vec<Pod>,
    cursor: Cursor,
}

trait Listed: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + 'static {}
impl Listed for core::Node {}
impl Listed for Pod {}

fn on_node(id: &NodeId) -> String {
    format!("spec.nodeName={}", node::name_and_uid(id).0)
}

#[async_trait(?Send)]
impl OrchestratorCore for Kubernetes {
    fn service(&self) -> Service {
        Service::Kubernetes
    }

    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        self.await_change::<core::Node>("", after).await?;
        self.list("", |found| Some(node::read(&found))).await
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        Ok(try_join_all(ids.iter().map(|id| self.node(id))).await?.iter().flatten().map(node::read).collect())
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        let (times, _) = self.list("spec.nodeName=,status.phase=Pending", |one| pod::unplaced_since(&one)).await?;
        Ok(times.into_iter().max())
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        self.await_change::<Pod>(&on_node(node), after).await?;
        let Contents { node, work, spared, cursor } = self.contents(node).await?;
        // While an ordinary pod holds the node anyway, its claims need not be followed.
        let volumes = match node.filter(|_| work.iter().all(pod::is_critical)) {
            Some(node) => self.leaving_volumes(&node, &Vec::from_iter(work.iter().chain(&spared))).await?,
            None => Vec::new(),
        };
        // No pod changes when a volume leaves, so a watch of the pods would miss that.
        let cursor = if volumes.is_empty() { cursor } else { POLL };
        Ok((work.iter().map(pod::task).chain(volumes).collect(), cursor))
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        let (pods, _) = self.list::<Pod, _>(&on_node(node), Some).await?;
        let missing = gate.system_jobs.iter().filter(|wanted| !pods.iter().any(|one| pod::serves_for(one, wanted)));
        Ok(missing.map(|name| format!("DaemonSet {name}")).chain(gate.beyond_system_jobs()).collect())
    }

    async fn cordon(&self, id: &NodeId) -> Result<()> {
        self.change(id, "cordoning", |found| (!node::is_cordoned(found)).then(|| node::patch(found, true, None)))
            .await
            .map(drop)
    }

    async fn uncordon(&self, id: &NodeId) -> Result<()> {
        self.change(id, "opening", |found| Some(node::patch(found, false, None))).await.map(drop)
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        self.drain_round(node, drain).await
    }

    async fn cancel_drain(&self, id: &NodeId) -> Result<()> {
        let unmark = |found: &_| node::draining_since(found).map(|_| node::patch(found, true, None));
        self.change(id, "ending the drain of", unmark).await.map(drop)
    }

    async fn remove(&self, id: &NodeId) -> Result<()> {
        let (name, uid) = node::name_and_uid(id);
        let call = Call::new(format_args!("deleting node {name}"));
        let preconditions = Some(Preconditions { uid: Some(uid.into()), resource_version: None });
        let options = DeleteParams { preconditions, ..DeleteParams::default() };
        match self
            .connection
            .send(&call, async |client| Api::<core::Node>::all(client).delete(name, &options).await)
            .await?
        {
            Err(error) if !is_status(&error, &[404, 409]) => Err(call.failed(error)),
            _ => Ok(()),
        }
    }

    fn balancer_exclusion(&self) -> Option<&dyn BalancerExclusion> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl BalancerExclusion for Kubernetes {
    async fn exclude_from_balancers(&self, id: &NodeId, excluded: bool) -> Result<()> {
        self.change(id, "labelling", |found| balancers::patch(found, excluded)).await.map(drop)
    }
}
