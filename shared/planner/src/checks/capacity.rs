//! How much of a group's desired capacity is in service.

use crate::{
    DepartureReason, DisruptionPolicy, Group, HookKind, LifecycleState, Member, Phase, RemovalReason, RemovalStage,
    pass::Pass,
};

/// A group's members, counted in units of its desired capacity.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capacity {
    /// Those that have joined and are staying.
    pub serving: usize,
    /// Those that are known to await a replacement, or are getting a new root volume.
    pub away: usize,
    /// Those that are launching, or whose failed launch is held.
    pub launching: usize,
}

impl Capacity {
    /// Counts a whole group, so a stage does this once for each group and not for each member.
    pub fn of(pass: &Pass<'_>, group: &Group) -> Self {
        let mut capacity = Self::default();
        for member in pass.cluster.members_of(&group.name) {
            let weight = |counts: bool| if counts { group.weight(&member.instance) } else { 0 };
            let is_serving = matches!(member.phase, Phase::InService | Phase::Updating)
                && pass.listed_as(member) == Some(LifecycleState::InService);
            let is_replaced = member.phase == Phase::Cordoned && replacement(pass, member) == Some(true);
            let relaunched_from = member.returned.filter(|_| member.phase.is_launching()).map(|back| back.from);
            let gets_new_volume = member.departure_reason().or(relaunched_from) == Some(DepartureReason::Wiped);
            let is_held = member.phase == Phase::Failed && member.is_held_by(HookKind::Launch);
            capacity.serving += weight(is_serving);
            capacity.away += weight(is_replaced || gets_new_volume);
            capacity.launching += weight(member.phase.is_launching() || is_held);
        }
        capacity
    }
}

/// If Muster has asked for the member to be replaced, whether Auto Scaling is known to have accepted that.
pub fn replacement(pass: &Pass<'_>, member: &Member) -> Option<bool> {
    let replaces = |reason| pass.group(member).is_some_and(|group| group.remedy(reason) == DisruptionPolicy::Replace);
    let request = member.advice.filter(|request| request.has_begun() && replaces(request.risk));
    let removal = pass.cluster.groups.removal_of(member).filter(|removal| removal.reason != RemovalReason::ScaleIn);
    request.map(|request| request.accepted).or(removal.map(|removal| removal.stage == RemovalStage::Accepted))
}
