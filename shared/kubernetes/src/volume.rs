//! The volumes that a node still has for pods that have ended.
//!
//! The kubelet unmounts a volume's device after the pod is gone. If the instance dies first, data may not have been
//! flushed, and Kubernetes waits six minutes before it lets another node have the volume.
//!
//! A node's status lists its volumes, but not whose they are. So the claims of the pods that stay are followed to their
//! volumes, and any other volume is waited for.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, ResourceExt};
use muster_planner::Task;
use muster_reconciler::ports::Result;

use crate::{
    Kubernetes,
    call::{Call, is_status},
};

/// What a node's status calls a volume that a pod uses.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// A name that ends in this.
    Named(String),
    /// One name at most, which Muster cannot tell.
    Unknown,
    /// Nothing, since such a volume is not attached.
    Unlisted,
}

impl Kubernetes {
    /// The volumes on the node that none of the `staying` pods uses, each as a task that is stopping.
    pub(crate) async fn leaving_volumes(&self, node: &core::Node, staying: &[&Pod]) -> Result<Vec<Task>> {
        let Some(status) = node.status.as_ref().filter(|status| !leaving(status, &[]).is_empty()) else {
            return Ok(Vec::new());
        };
        let claims: BTreeSet<_> = staying.iter().copied().flat_map(claims).collect();
        let mut uses = try_join_all(claims.iter().map(|(namespace, name)| self.follow(namespace, name))).await?;
        uses.extend(staying.iter().copied().flat_map(volumes).filter_map(inline));
        Ok(leaving(status, &uses).into_iter().map(task).collect())
    }

    /// Finds the volume behind a claim. The rights to do so are optional.
    async fn follow(&self, namespace: &str, claim: &str) -> Result<Use> {
        let call = Call::new(format_args!("reading the volume of claim {namespace}/{claim}"));
        let read = async |client: kube::Client| {
            let claim = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace).get(claim).await?;
            match claim.spec.and_then(|spec| spec.volume_name).filter(|name| !name.is_empty()) {
                Some(name) => Api::<PersistentVolume>::all(client).get(&name).await.map(persistent),
                None => Ok(Use::Unlisted),
            }
        };
        match self.connection.send(&call, read).await? {
            Err(error) if is_status(&error, &[403, 404]) => Ok(Use::Unknown),
            answer => answer.map_err(|error| call.failed(error)),
        }
    }
}

/// The volumes that `uses` do not account for.
fn leaving<'a>(status: &'a core::NodeStatus, uses: &[Use]) -> BTreeSet<&'a str> {
    let is_unclaimed = |name: &&str| !uses.iter().any(|one| matches!(one, Use::Named(end) if name.ends_with(end)));
    let mounted: BTreeSet<_> =
        status.volumes_in_use.iter().flatten().map(String::as_str).filter(is_unclaimed).collect();
    let attached = status.volumes_attached.iter().flatten().map(|volume| volume.name.as_str()).filter(is_unclaimed);
    let mut leaving: BTreeSet<_> = attached.filter(|name| !mounted.contains(name)).collect();
    // If more are mounted than the unknown uses explain, any of them may be the one that leaves.
    if mounted.len() > uses.iter().filter(|one| **one == Use::Unknown).count() {
        leaving.extend(mounted);
    }
    leaving
}

fn task(volume: &str) -> Task {
    // A CSI volume is `kubernetes.io/csi/<driver>^<id>`.
    let id = volume.split_once('^').map_or(volume, |(_, id)| id);
    Task { name: format!("volume {id}"), system: false, stays_put: true, stopping: true, needs_prompting: false }
}

fn volumes(pod: &Pod) -> impl Iterator<Item = &core::Volume> {
    pod.spec.iter().flat_map(|spec| &spec.volumes).flatten()
}

/// The namespace and name of each of the pod's claims.
fn claims(pod: &Pod) -> impl Iterator<Item = (String, String)> {
    volumes(pod).filter_map(|volume| {
        let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
        let generated = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        Some((pod.namespace().unwrap_or_default(), named.or(generated)?))
    })
}

/// A volume that is attached for a pod without any claim.
fn inline(volume: &core::Volume) -> Option<Use> {
    let is_block_device = volume.iscsi.is_some() || volume.fc.is_some() || volume.rbd.is_some();
    volume.aws_elastic_block_store.as_ref().map(ebs).or(is_block_device.then_some(Use::Unknown))
}

fn persistent(volume: PersistentVolume) -> Use {
    let spec = volume.spec.unwrap_or_default();
    match (&spec.csi, &spec.aws_elastic_block_store) {
        (Some(csi), _) => Use::Named(format!("/{}^{}", csi.driver, csi.volume_handle)),
        (_, Some(source)) => ebs(source),
        _ if spec.nfs.is_some() || spec.local.is_some() || spec.host_path.is_some() => Use::Unlisted,
        _ => Use::Unknown,
    }
}

/// The id may be written as `aws://<zone>/vol-…`.
fn ebs(source: &core::AWSElasticBlockStoreVolumeSource) -> Use {
    source.volume_id.rsplit('/').next().filter(|id| !id.is_empty()).map_or(Use::Unknown, |id| Use::Named(id.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_uses_volumes_through_claims_generated_claims_and_its_own_spec() {
        let volumes = json!([
            { "name": "a", "persistentVolumeClaim": { "claimName": "data" } },
            { "name": "scratch", "ephemeral": {} },
            { "name": "c", "awsElasticBlockStore": { "volumeID": "aws://us-east-1a/vol-1" } },
            { "name": "d", "fc": {} },
            { "name": "e", "emptyDir": {} },
        ]);
        let metadata = json!({ "namespace": "ops", "name": "logs" });
        let pod =
            from_value(json!({ "metadata": metadata, "spec": { "containers": [], "volumes": volumes } })).unwrap();
        assert_eq!(Vec::from_iter(claims(&pod).map(|(_, name)| name)), ["data", "logs-scratch"]);
        let uses = Vec::from_iter(super::volumes(&pod).filter_map(inline));
        assert_eq!(uses, [Use::Named("vol-1".into()), Use::Unknown]);

        let names = ["ebs.csi.aws.com^vol-1", "fc", "other"].map(|name| format!("kubernetes.io/csi/{name}"));
        let status = |count: usize| from_value(json!({ "volumesInUse": names[..count] })).unwrap();
        assert_eq!([2, 3].map(|count| leaving(&status(count), &uses).len()), [0, 2]);
    }
}
