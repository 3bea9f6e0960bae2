//! One round of a drain.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};
use muster_planner::{Drain, NodeId, Scope};
use muster_reconciler::ports::Result;

use crate::{
    Kubernetes,
    call::{Call, is_status},
    node, pod,
};

const PODS_AT_ONCE: usize = 8;

impl Kubernetes {
    /// Marks the node, and asks once for each pod in the drain's scope. One pod's failure holds up no other.
    pub(crate) async fn drain_round(&self, id: &NodeId, drain: Drain) -> Result<()> {
        let mark = |found: &_| {
            let since = node::draining_since(found).unwrap_or_else(Timestamp::now);
            (node::read(found).drain != Some(drain)).then(|| node::patch(found, true, Some((drain, since))))
        };
        if !self.change(id, "draining", mark).await? {
            return Ok(());
        }
        let pods = self.contents(id).await?.work;
        let is_overdue = drain.deadline <= Timestamp::now();
        let is_in_scope = |one: &Pod| drain.scope == Scope::Everything || !pod::is_critical(one);
        let running = stream::iter(pods.iter().filter(|one| is_in_scope(one) && !pod::is_stopping(one)));
        let outcomes: Vec<_> = running.map(|one| self.stop(one, is_overdue)).buffered(PODS_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }

    /// Evicts a pod, or past the deadline deletes it, which no budget can refuse. Either way it has its grace period.
    async fn stop(&self, pod: &Pod, is_overdue: bool) -> Result<()> {
        let call = Call::new(format_args!("{} {}", if is_overdue { "deleting" } else { "evicting" }, pod::name(pod)));
        // A StatefulSet's next pod has the same name, and runs elsewhere.
        let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
        let options = DeleteParams { preconditions, ..DeleteParams::default() };
        let send = async |client| {
            let (pods, name) = (Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default()), pod.name_any());
            if is_overdue {
                return pods.delete(&name, &options).await.map(drop);
            }
            pods.evict(&name, &EvictParams { delete_options: Some(options.clone()), ..EvictParams::default() })
                .await
                .map(drop)
        };
        match self.connection.send(&call, send).await? {
            // It is gone, or is another pod by now, or a budget says not yet.
            Err(error) if is_status(&error, &[404, 409]) || (!is_overdue && is_status(&error, &[429])) => Ok(()),
            // Its namespace takes it along.
            Err(kube::Error::Api(status)) if status.code == 403 && status.message.contains("being terminated") => {
                Ok(())
            }
            answer => answer.map_err(|error| call.failed(error)),
        }
    }
}
