//! Whether a group that asks to be sized can be, and whether anything else sizes it too.

use futures::{StreamExt, stream};
use muster_aws::{AutoScaling, Aws, Scaler};
use muster_planner::{Fault, Finding, Group, Level, Mode, SCALING_TAG, SPARE_TAG, ScalingMode, Spare};

const CHECK: &str = "scaling";
const GROUPS_AT_ONCE: usize = 2;

pub async fn check(aws: &Aws, cluster: &str, groups: &[&Group]) -> Vec<Finding> {
    let scaling = AutoScaling::new(aws, cluster);
    let sized = groups.iter().filter(|group| group.scaling() == ScalingMode::On);
    let read = stream::iter(sized).map(async |group| of_scalers(group, scaling.scalers(&group.name).await));
    let scalers = read.buffered(GROUPS_AT_ONCE).concat().await;
    groups.iter().filter_map(|group| idle_tag(group)).chain(scalers).collect()
}

/// A tag that is well written, and does not do what its author meant.
fn idle_tag(Group { name, mode, capacity, layout, .. }: &Group) -> Option<Finding> {
    let (what, fix) = match capacity.scaling {
        ScalingMode::On if *mode == Mode::Observe => (
            format!("{name} has {SCALING_TAG}=on, but is not sized, since it is only observed"),
            format!("run `muster adopt {name}`"),
        ),
        ScalingMode::On if layout.min == layout.max => (
            format!("{name} has {SCALING_TAG}=on, but its minimum and maximum sizes are both {}", layout.max),
            "lower the minimum, or raise the maximum".into(),
        ),
        ScalingMode::Off if capacity.spare != Spare::Nodes(0) => (
            format!("{name} has {SPARE_TAG}, but no room is kept free, since its scaling is off"),
            format!("tag it {SCALING_TAG}=on, or remove {SPARE_TAG}"),
        ),
        _ => return None,
    };
    Some(Finding::warning("tags", what, fix))
}

fn of_scalers(Group { name, .. }: &Group, scalers: Result<Vec<Scaler>, Fault>) -> Vec<Finding> {
    let rival = |scaler| {
        let (what, fix) = match scaler {
            Scaler::Policy(policy) => (format!("the scaling policy {policy:?}"), "delete or disable that policy"),
            Scaler::Schedule(action) => (
                format!("the scheduled action {action:?}"),
                "have that action set only the minimum and maximum sizes, or delete it",
            ),
        };
        let what = format!("{name} has {SCALING_TAG}=on, but {what} also sets its size, and each undoes the other");
        Finding::fault(CHECK, what, format!("{fix}, or set {SCALING_TAG}=observe"))
    };
    match scalers {
        Ok(all) if all.is_empty() => {
            vec![Finding::ok(CHECK, format!("no scaling policy or scheduled action sets the size of {name}"))]
        }
        Ok(all) => all.into_iter().map(rival).collect(),
        Err(fault) => {
            let finding = Finding::failed(CHECK, &fault);
            let what = format!("it is not known whether anything else sizes {name}: {}", finding.what);
            vec![Finding { level: Level::Warning, what, ..finding }]
        }
    }
}
