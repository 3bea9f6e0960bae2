//! What a group's tags let Muster decide about its size and its instances.

use jiff::{SignedDuration, Timestamp};

use super::tag_reader::{TagReader, duration, number_or_share, one_of};
use crate::{
    DISRUPTION_BUDGET_TAG, DISRUPTION_WINDOW_TAG, DRIFT_TAG, REPAIR_AFTER_TAG, SCALE_IN_AFTER_TAG, SCALING_TAG,
    SPARE_TAG, Window,
};

/// What a group's tags let Muster decide about its size and its instances.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CapacityPolicy {
    /// Whether Muster sizes the group.
    pub scaling: ScalingMode,
    /// The room to keep free.
    pub spare: Spare,
    /// How long a node must have been unneeded before it is removed.
    pub scale_in_after: SignedDuration,
    /// How long a node may be down before its instance is replaced, if it ever is.
    pub repair_after: Option<SignedDuration>,
    /// Whether outdated instances are replaced.
    pub replaces_drift: bool,
    /// How many nodes Muster may remove by choice at once.
    pub budget: DisruptionBudget,
    /// When it may begin to. `None` is always.
    pub window: Option<Window>,
}

/// Whether Muster sizes a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScalingMode {
    /// It does not.
    Off,
    /// It reports what it would do.
    Observe,
    /// It does.
    On,
}

/// The CPU and memory that a group keeps free, on all of its nodes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spare {
    /// As much as so many empty nodes have.
    Nodes(usize),
    /// This share of what system jobs leave.
    Percent(usize),
}

/// How many of a group's nodes Muster may remove by choice at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisruptionBudget {
    /// So many.
    Count(usize),
    /// So many in a hundred, rounded up.
    Percent(usize),
    /// A tenth rounded down, and at least one. This is the budget of a group that has no capacity tag.
    Tenth,
}

impl DisruptionBudget {
    /// The budget of a group with so many instances.
    pub fn of(self, size: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => size.max(1).saturating_mul(percent).div_ceil(100),
            Self::Tenth => (size / 10).max(1),
        }
    }
}

impl CapacityPolicy {
    /// A budget or a window that cannot be read allows no removal, since its author meant to restrict them.
    pub(super) fn read(tags: &mut TagReader<'_, '_>, is_of_nomad_clients: bool) -> Self {
        let modes = [("off", ScalingMode::Off), ("observe", ScalingMode::Observe), ("on", ScalingMode::On)];
        let repair = |text: &str| if text.eq_ignore_ascii_case("off") { Ok(None) } else { duration(text).map(Some) };
        let drift = |text: &str| one_of(text, "choice", &[("ignore", false), ("replace", true)]);
        let keys = [
            SCALING_TAG,
            SPARE_TAG,
            SCALE_IN_AFTER_TAG,
            REPAIR_AFTER_TAG,
            DRIFT_TAG,
            DISRUPTION_BUDGET_TAG,
            DISRUPTION_WINDOW_TAG,
        ];
        let has_any_tag = keys.into_iter().any(|key| (tags.value)(key).is_some());
        let budget = tags.read(DISRUPTION_BUDGET_TAG, "10%", parse_budget).unwrap_or(DisruptionBudget::Count(0));
        let mut policy = Self {
            scaling: tags.read_or(SCALING_TAG, "off", |text| one_of(text, "mode", &modes)).unwrap_or(ScalingMode::Off),
            spare: tags.read_or(SPARE_TAG, "0", parse_spare).unwrap_or(Spare::Nodes(0)),
            scale_in_after: tags.read_or(SCALE_IN_AFTER_TAG, "10m", duration).unwrap_or_default(),
            repair_after: tags.read_or(REPAIR_AFTER_TAG, "off", repair).flatten(),
            replaces_drift: tags.read_or(DRIFT_TAG, "ignore", drift).unwrap_or_default(),
            budget: if has_any_tag { budget } else { DisruptionBudget::Tenth },
            window: tags.read(DISRUPTION_WINDOW_TAG, "always", Window::parse).unwrap_or_else(|| Some(Window::never())),
        };
        if !is_of_nomad_clients {
            let asked = [
                (SCALING_TAG, policy.scaling != ScalingMode::Off),
                (REPAIR_AFTER_TAG, policy.repair_after.is_some()),
                (DRIFT_TAG, policy.replaces_drift),
            ];
            for (key, _) in asked.into_iter().filter(|(_, is_asked)| *is_asked) {
                tags.problems.push(format!("{key}: it is ignored, since it is only for Nomad clients; remove the tag"));
            }
            (policy.scaling, policy.repair_after, policy.replaces_drift) = (ScalingMode::Off, None, false);
        }
        policy
    }

    /// The window, if the time is outside it.
    pub fn closed_window(&self, now: Timestamp) -> Option<&Window> {
        self.window.as_ref().filter(|window| !window.contains(now))
    }
}

fn parse_spare(text: &str) -> Result<Spare, String> {
    match number_or_share(text) {
        Some((0, _)) => Ok(Spare::Nodes(0)),
        Some((nodes @ ..=1000, false)) => Ok(Spare::Nodes(nodes)),
        Some((percent @ ..=90, true)) => Ok(Spare::Percent(percent)),
        _ => Err(format!("{text:?} is neither a number of nodes up to 1000 nor a share up to 90%")),
    }
}

fn parse_budget(text: &str) -> Result<DisruptionBudget, String> {
    match number_or_share(text) {
        Some((count, false)) => Ok(DisruptionBudget::Count(count)),
        Some((percent @ ..=100, true)) => Ok(DisruptionBudget::Percent(percent)),
        _ => Err(format!("{text:?} is not a budget, so nothing is removed; use a number, or a share such as 10%")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tags: &[(&str, &'static str)], is_of_nomad_clients: bool) -> (CapacityPolicy, Vec<String>) {
        let value = |key: &str| tags.iter().find(|(own, _)| *own == key).map(|(_, value)| *value);
        let mut reader = TagReader { value: &value, problems: Vec::new() };
        (CapacityPolicy::read(&mut reader, is_of_nomad_clients), reader.problems)
    }

    #[test]
    fn a_budget_is_rounded_up_unless_the_group_has_no_capacity_tag() {
        for (tags, of_fifteen) in [
            (&[][..], 1),
            (&[(SCALING_TAG, "On")], 2),
            (&[(DISRUPTION_BUDGET_TAG, "25 %")], 4),
            (&[(DISRUPTION_BUDGET_TAG, "0%")], 0),
            (&[(DISRUPTION_BUDGET_TAG, "7")], 7),
        ] {
            let (policy, problems) = read(tags, true);
            assert_eq!((policy.budget.of(15), problems), (of_fifteen, Vec::new()), "{tags:?}");
        }
    }

    #[test]
    fn a_budget_or_a_window_that_cannot_be_read_allows_nothing() {
        let (policy, problems) = read(&[(DISRUPTION_BUDGET_TAG, "two"), (DISRUPTION_WINDOW_TAG, "at night")], true);
        assert_eq!((policy.budget.of(100), problems.len()), (0, 2));
        assert!(policy.closed_window(Timestamp::UNIX_EPOCH).is_some());
    }

    #[test]
    fn any_other_bad_tag_keeps_its_default_and_is_named() {
        let (usual, _) = read(&[(SCALING_TAG, "off")], true);
        for (key, value) in [
            (SCALING_TAG, "yes"),
            (SPARE_TAG, "100%"),
            (SCALE_IN_AFTER_TAG, "10"),
            (REPAIR_AFTER_TAG, "on"),
            (DRIFT_TAG, "roll"),
        ] {
            let (policy, problems) = read(&[(key, value)], true);
            assert!(matches!(&problems[..], [one] if one.starts_with(key) && one.contains("; using ")), "{problems:?}");
            assert_eq!(policy, usual);
        }
    }

    #[test]
    fn only_nomad_clients_are_sized_repaired_or_rolled() {
        let (policy, problems) = read(&[(SCALING_TAG, "on"), (REPAIR_AFTER_TAG, "5m"), (DRIFT_TAG, "replace")], false);
        assert_eq!((policy, problems.len()), (read(&[(SCALING_TAG, "off")], false).0, 3));
    }
}
