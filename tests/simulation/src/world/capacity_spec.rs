//! What a group launches, and what its tags let Muster decide about that.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    DISRUPTION_BUDGET_TAG, DISRUPTION_WINDOW_TAG, DRIFT_TAG, REPAIR_AFTER_TAG, SCALE_IN_AFTER_TAG, SCALING_TAG,
    SPARE_TAG,
};

/// What a group launches, and its capacity tags. The default has no such tag.
#[derive(Debug, Clone)]
pub struct CapacitySpec {
    /// Its `muster:scaling`.
    pub scaling: Option<&'static str>,
    /// Its `muster:spare`.
    pub spare: Option<Amount>,
    /// Its `muster:scale-in-after`.
    pub scale_in_after: Option<SignedDuration>,
    /// Its `muster:repair-after`.
    pub repair_after: Option<SignedDuration>,
    /// Whether its `muster:drift` is `replace`.
    pub replaces_drift: bool,
    /// Its `muster:disruption-budget`.
    pub budget: Option<Amount>,
    /// Its `muster:disruption-window`, in whole minutes. It comes round every day.
    pub window: Option<Range<Timestamp>>,
    /// Its maximum size.
    pub max: usize,
    /// How many zones it launches into.
    pub zones: usize,
    /// The types that it chooses from, at random.
    pub types: Vec<MachineType>,
    /// Its nodes' class.
    pub class: &'static str,
    /// Whether EC2 has no instance for it.
    pub is_sold_out: bool,
}

/// A number of nodes, or a share of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    /// So many.
    Nodes(usize),
    /// So many in a hundred.
    Percent(usize),
}

/// An instance type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MachineType {
    /// Its room, as a multiple of [`World::node_capacity`](super::World::node_capacity).
    pub size: usize,
    /// How many units of the desired capacity it counts for.
    pub weight: usize,
}

impl MachineType {
    /// The type of a group that says nothing else.
    pub const USUAL: Self = Self { size: 1, weight: 1 };

    pub(crate) fn name(self) -> String {
        format!("m.{}x", self.size)
    }
}

impl Default for CapacitySpec {
    fn default() -> Self {
        Self {
            scaling: None,
            spare: None,
            scale_in_after: None,
            repair_after: None,
            replaces_drift: false,
            budget: None,
            window: None,
            max: 10_000,
            zones: 1,
            types: vec![MachineType::USUAL],
            class: "general",
            is_sold_out: false,
        }
    }
}

impl CapacitySpec {
    pub(crate) fn tags(&self) -> Vec<(&'static str, String)> {
        let seconds = |duration: SignedDuration| format!("{}s", duration.as_secs());
        let amount = |amount| match amount {
            Amount::Nodes(nodes) => format!("{nodes}"),
            Amount::Percent(percent) => format!("{percent}%"),
        };
        let hours = |span: &Range<Timestamp>| format!("{}-{} UTC", span.start.strftime("%R"), span.end.strftime("%R"));
        let tags = [
            (SCALING_TAG, self.scaling.map(String::from)),
            (SPARE_TAG, self.spare.map(amount)),
            (SCALE_IN_AFTER_TAG, self.scale_in_after.map(seconds)),
            (REPAIR_AFTER_TAG, self.repair_after.map(seconds)),
            (DRIFT_TAG, self.replaces_drift.then(|| "replace".into())),
            (DISRUPTION_BUDGET_TAG, self.budget.map(amount)),
            (DISRUPTION_WINDOW_TAG, self.window.as_ref().map(hours)),
        ];
        tags.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}
