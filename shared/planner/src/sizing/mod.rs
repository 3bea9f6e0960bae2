//! How many nodes the work needs, and which ones it does not. This only judges: the `scaling` stage acts on it, and
//! `muster capacity` shows it.
//!
//! One packing serves the whole cluster, so that no room is counted twice. The work that waits is packed first. Then
//! each node that might go has its own work packed onto what is left.

mod assessment;
mod fleet;
mod growth;
mod hindrance;
mod load;
mod scale_in;
mod scale_out;
mod seat;
mod shapes;
mod supply;

pub use self::assessment::{Assessment, GroupAssessment, NodeAssessment, NodeVerdict};
use self::{fleet::Fleet, scale_out::ScaleOut, supply::Supply};
use crate::{Nodes, ScalingMode, pass::Pass, workload::Workload};

/// Judges the groups whose scaling is on or observed. The workload must have everything in scope.
pub fn assess<'p>(pass: &'p Pass<'p>, workload: &'p Workload, nodes: &'p Nodes) -> Assessment {
    // A group that Muster does not size may have nodes on their way all the same.
    let groups = pass.listed_groups().filter(|group| group.is_of_nomad_clients());
    let fleets = Vec::from_iter(groups.map(|group| Fleet::survey(pass, group, workload, nodes)));
    let candidates = load::candidates(pass, workload, &fleets);
    let mut supply = Supply::new(pass, workload, &fleets, &candidates);
    let (growths, waiting) = ScaleOut::new(&fleets, &mut supply).run(pass, workload);
    let verdicts = scale_in::run(&fleets, &mut supply, candidates);

    let each = fleets.into_iter().zip(growths).zip(verdicts).filter(|((fleet, _), _)| fleet.mode != ScalingMode::Off);
    let groups = each.map(|((fleet, growth), verdicts)| GroupAssessment::new(fleet, growth, verdicts));
    Assessment { groups: groups.collect(), waiting }
}
