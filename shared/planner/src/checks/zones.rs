//! Keeping a group's zones balanced.

use std::collections::BTreeMap;

use crate::{Group, Zone};

/// Whether the zone can lose an instance, given what each zone has. Only the fullest can: otherwise Auto Scaling might
/// rebalance the group, by terminating an instance of its own choice.
pub fn may_shrink(group: &Group, units: &BTreeMap<Zone, usize>, zone: &Zone) -> bool {
    let is_abandoned = !group.layout.zones.contains(zone);
    group.layout.is_rebalance_suspended || is_abandoned || units.get(zone) >= units.values().max()
}
