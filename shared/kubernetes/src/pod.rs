//! Which pods a drain is about, and what else pods tell.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Pod, PodCondition, Toleration},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;
use muster_planner::Task;

const MIRROR: &str = "kubernetes.io/config.mirror";
const CORDON: &str = "node.kubernetes.io/unschedulable";
const CRITICAL: [&str; 2] = ["system-cluster-critical", "system-node-critical"];

/// Whether a drain that began at `since` has to see the pod end, if it has not.
pub fn is_work(pod: &Pod, since: Option<Timestamp>) -> bool {
    let is_new = since.zip(pod.creation_timestamp()).is_some_and(|(since, created)| created.0 >= since);
    // Its controller has put it back on the closed node, and would do so for ever.
    let has_come_back = is_new && controller(pod).is_some() && ignores_cordons(pod);
    !pod.annotations().contains_key(MIRROR) && daemon_set(pod).is_none() && !has_come_back
}

/// Whether the kubelet is done with the pod, as far as the pod shows. A last phase is not enough: a deleted pod has one
/// before its volumes are unmounted, and the kubelet removes the pod only after that.
pub fn has_ended(pod: &Pod) -> bool {
    is_in_last_phase(pod) && pod.metadata.deletion_timestamp.is_none() && !has_running_container(pod)
}

/// Whether other pods may need it while they stop, as they do DNS.
pub fn is_critical(pod: &Pod) -> bool {
    pod.spec
        .as_ref()
        .and_then(|spec| spec.priority_class_name.as_deref())
        .is_some_and(|class| CRITICAL.contains(&class))
}

pub fn task(pod: &Pod) -> Task {
    Task {
        name: name(pod),
        system: is_critical(pod),
        stays_put: controller(pod).is_none(),
        stopping: is_stopping(pod),
        needs_prompting: true,
    }
}

pub fn name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Whether the kubelet is ending it. Evicting a pod in its last phase would remove it at once, whatever still runs.
pub fn is_stopping(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || is_in_last_phase(pod)
}

/// Whether it is a ready pod of the DaemonSet `name` or `namespace/name`.
pub fn serves_for(pod: &Pod, wanted: &str) -> bool {
    let (namespace, wanted) = wanted.split_once('/').unwrap_or(("default", wanted));
    pod.metadata.namespace.as_deref() == Some(namespace)
        && daemon_set(pod) == Some(wanted)
        && condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Since when the scheduler has found no room for it.
pub fn unplaced_since(pod: &Pod) -> Option<Timestamp> {
    let refused = condition(pod, "PodScheduled").filter(|one| one.reason.as_deref() == Some("Unschedulable"))?;
    refused.last_transition_time.as_ref().map(|time| time.0).filter(|_| daemon_set(pod).is_none())
}

fn is_in_last_phase(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Sidecars and debugging containers count too.
fn has_running_container(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    lists.into_iter().flatten().flatten().any(|one| one.state.as_ref().is_some_and(|state| state.running.is_some()))
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

fn daemon_set(pod: &Pod) -> Option<&str> {
    controller(pod).filter(|owner| owner.kind == "DaemonSet").map(|owner| owner.name.as_str())
}

/// It tolerates them, or its maker has named its node: a field that the scheduler fills has no manager.
fn ignores_cordons(pod: &Pod) -> bool {
    let tolerates = |one: &Toleration| {
        matches!(one.key.as_deref(), None | Some("" | CORDON))
            && matches!(one.effect.as_deref(), None | Some("" | "NoSchedule"))
    };
    let mut managed = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    pod.spec.iter().flat_map(|spec| &spec.tolerations).flatten().any(tolerates)
        || managed.any(|fields| fields.0.pointer("/f:spec/f:nodeName").is_some())
}
