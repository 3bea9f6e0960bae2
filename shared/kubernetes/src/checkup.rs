//! What Muster may do in the cluster, asked of the cluster itself.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, api::PostParams};
use muster_planner::Finding;
use muster_reconciler::ports::Result;

use crate::{Kubernetes, call::Call};

const CHECK: &str = "kubernetes";

impl Kubernetes {
    /// Every right that Muster uses, as a verb and a resource.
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

    /// Checks the way to the API server, and each right.
    pub async fn checkup(&self) -> Vec<Finding> {
        let lacks =
            async |(verb, resource)| Ok((!self.may(verb, resource).await?).then(|| format!("{verb} {resource}")));
        let finding = match try_join_all(Self::RIGHTS.map(lacks)).await {
            Ok(lacking) => match Vec::from_iter(lacking.into_iter().flatten()).join(", ").as_str() {
                "" => Finding::ok(CHECK, "the function reaches it, and may cordon, drain and delete nodes"),
                lacking => Finding::fault(CHECK, format!("the function may not {lacking}"), "apply Muster's rbac.yaml"),
            },
            Err(fault) => Finding::failed(CHECK, &fault),
        };
        vec![finding]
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
