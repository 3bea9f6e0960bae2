//! Having an instance terminated by Muster's own choice.

use super::single_call;
use crate::{Effect, GroupName, InstanceId, Removal, RemovalReason, RemovalStage, pass::Pass};

/// Bounds a group's record, and the work of one plan.
pub const MAX_REMOVALS: usize = 200;

pub fn effect(instance: &InstanceId, reason: RemovalReason) -> Effect {
    match reason {
        RemovalReason::ScaleIn => Effect::Remove(instance.clone()),
        RemovalReason::Repair | RemovalReason::Drift => Effect::Replace(instance.clone()),
    }
}

pub fn store(pass: &mut Pass<'_>, group: &GroupName, instance: &InstanceId, removal: Removal) {
    pass.cluster.groups.change(group, |record| _ = record.removals.insert(instance.clone(), removal));
}

/// Sends the call, unless the last one has only just failed. The `removals` stage follows it from here.
pub fn terminate(pass: &mut Pass<'_>, group: &GroupName, instance: &InstanceId, mut removal: Removal) {
    let effect = effect(instance, removal.reason);
    if single_call::is_due(pass, &effect) {
        single_call::send(pass, &mut removal.calls, effect);
        store(pass, group, instance, Removal { stage: RemovalStage::Sent, ..removal });
    }
}
