//! Repair: replacing the instances whose node has been down for `muster:repair-after`.

use super::candidate::{Candidate, Disruption};
use crate::{Mode, RemovalReason, pass::Pass, timing::ANY_AGE};

/// Those that have been down longest come first.
pub fn candidates<'a>(pass: &Pass<'a>) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
    let due = pass.cluster.members().filter_map(|member| {
        let since = member.down_since()?;
        let after = pass.group(member).filter(|group| group.mode == Mode::Manage)?.capacity.repair_after?;
        // The record says the same while the nodes cannot be read, which proves nothing.
        (pass.has_reached(since + after) && pass.nodes(ANY_AGE).is_ok()).then(|| (since, member.instance.clone()))
    });
    let mut due = Vec::from_iter(due);
    due.sort();
    due.into_iter().map(|(_, instance)| Candidate { instance, disruption: Disruption::Remove(RemovalReason::Repair) })
}
