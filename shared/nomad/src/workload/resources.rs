//! How much a group of tasks takes. It is not their sum, since not all of them run at once.

use muster_planner::workload::Resources;
use serde::Deserialize;

/// When a task runs. A main task has none.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Lifecycle {
    #[serde(default)]
    hook: String,
    #[serde(default)]
    sidecar: bool,
}

/// The most that the tasks take in any phase of their allocation. Whole cores are held throughout.
pub fn peak<'a>(tasks: impl Iterator<Item = (Resources, Option<&'a Lifecycle>)>, disk: u64) -> Resources {
    let mut total = Resources { disk, allocations: 1, ..Resources::default() };
    let [mut before, mut main, mut after] = [Resources::default(); 3];
    for (mut own, lifecycle) in tasks {
        if own.cores > 0 {
            total += Resources { cpu: std::mem::take(&mut own.cpu), cores: own.cores, ..Resources::default() };
        }
        match lifecycle.map(|lifecycle| (lifecycle.hook.as_str(), lifecycle.sidecar)) {
            Some(("prestart", false)) => before += own,
            Some(("prestart", true)) => [&mut before, &mut main].into_iter().for_each(|phase| *phase += own),
            Some(("poststop", _)) => after += own,
            _ => main += own,
        }
    }
    let (cpu, memory) = (before.cpu.max(main.cpu).max(after.cpu), before.memory.max(main.memory).max(after.memory));
    total += Resources { cpu, memory, ..Resources::default() };
    total
}
