//! What Muster may do in the cluster, asked of the cluster itself.

use futures::future::{try_join, try_join_all};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, api::PostParams};
use muster_planner::Finding;
use muster_reconciler::ports::Result;

use crate::{Kubernetes, call::Call};

const CHECK: &str = "kubernetes";

impl Kubernetes {
    /// Every right that Muster needs, as a verb and a resource.
    pub const RIGHTS: [(&str, &str); 9] = [
        ("get", "nodes"),
        ("list", "nodes"),
        ("watch", "nodes"),
        ("patch", "nodes"),
        ("delete", "nodes"),
        ("list", "pods"),
        ("watch", "pods"),
        ("delete", "pods"),
        ("create", "pods/eviction"),
    ];

    /// The rights with which it tells whose each volume on a node is. Without them, it counts the volumes.
    pub const OPTIONAL_RIGHTS: [(&str, &str); 2] = [("get", "persistentvolumeclaims"), ("get", "persistentvolumes")];

    /// Checks the way to the API server, and each right.
    pub async fn checkup(&self) -> Vec<Finding> {
        const FIX: &str = "apply Muster's rbac.yaml";
        let finding = match try_join(self.lacking(&Self::RIGHTS), self.lacking(&Self::OPTIONAL_RIGHTS)).await {
            Ok((needed, _)) if !needed.is_empty() => {
                Finding::fault(CHECK, format!("the function may not {needed}"), FIX)
            }
            Ok((_, optional)) if !optional.is_empty() => {
                let risk = "so where a DaemonSet has a claim, a drain may not wait for every volume";
                Finding::warning(CHECK, format!("the function may not {optional}, {risk}"), FIX)
            }
            Ok(_) => Finding::ok(CHECK, "the function reaches it, and may cordon, drain and delete nodes"),
            Err(fault) => Finding::failed(CHECK, &fault),
        };
        vec![finding]
    }

    /// Those of the rights that the function lacks, as text.
    async fn lacking(&self, rights: &[(&str, &str)]) -> Result<String> {
        let lacks =
            async |(verb, resource)| Ok((!self.may(verb, resource).await?).then(|| format!("{verb} {resource}")));
        let lacking: Result<Vec<_>> = try_join_all(rights.iter().copied().map(lacks)).await;
        Ok(Vec::from_iter(lacking?.into_iter().flatten()).join(", "))
    }

    async fn may(&self, verb: &str, resource: &str) -> Result<bool> {
        let mut parts = resource.split('/').map(String::from);
        let (verb, resource, subresource) = (Some(verb.into()), parts.next(), parts.next());
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes =
            Some(ResourceAttributes { verb, resource, subresource, ..Default::default() });
        let call = Call::new("asking for the function's rights");
        let answer =
            self.connection.send(&call, async |client| Api::all(client).create(&PostParams::default(), &review).await);
        Ok(answer.await?.map_err(|error| call.failed(error))?.status.is_some_and(|status| status.allowed))
    }
}
