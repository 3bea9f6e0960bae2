//! A cluster as it might become: nodes are added and closed, copies are packed onto them, and any of it can be undone.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use super::{
    node::{self, Demand, NO_NODE, Obstacle},
    rules::Rules,
};
use crate::{
    Shortage,
    workload::{NodeSpec, Resources, Usage, Workload},
};

/// Each copy goes onto the first node that can take it, in the order in which the nodes were added.
pub struct Packing<'a> {
    workload: &'a Workload,
    rules: Rules<'a>,
    bins: Vec<Bin>,
    /// One node of each class, and the bins of that class in order.
    classes: Vec<(Arc<NodeSpec>, Vec<usize>)>,
    class_indexes: HashMap<u64, usize>,
    /// For a class and a size, how many of its first bins are closed or too full, and why. No search looks at them again.
    too_full: HashMap<(usize, Resources), (usize, Obstacle)>,
    totals: HashMap<usize, Totals>,
    journal: Vec<Step<'a>>,
}

/// A node in the packing.
pub struct Bin {
    pub node: Arc<NodeSpec>,
    /// What runs on it, and what has been packed onto it.
    pub used: Usage,
    /// How many copies have been packed onto it.
    pub packed: usize,
    owner: Option<usize>,
    class: usize,
    is_open: bool,
}

/// The CPU and the memory of one owner's open nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub nodes: i128,
    pub capacity: [i128; 2],
    pub free: [i128; 2],
}

impl Totals {
    /// Adds a node, or with a `sign` of -1 subtracts it.
    pub fn count(&mut self, bin: &Bin, sign: i128) {
        let (has, used) = (bin.node.resources, bin.used.resources);
        self.nodes += sign;
        for (kind, (has, used)) in [(has.cpu, used.cpu), (has.memory, used.memory)].into_iter().enumerate() {
            self.capacity[kind] += sign * i128::from(has);
            self.free[kind] += sign * i128::from(has.saturating_sub(used));
        }
    }

    /// What they would be without a copy that takes this much.
    pub fn without(mut self, taken: &Resources) -> Self {
        self.free = [self.free[0] + i128::from(taken.cpu), self.free[1] + i128::from(taken.memory)];
        self
    }

    /// Subtracts what a copy would take on a node like this one.
    pub fn take(&mut self, demand: Demand<'_>, node: &NodeSpec) {
        let wanted = demand.resources();
        self.free[0] -= i128::from(wanted.cpu.saturating_add(wanted.cores.saturating_mul(node.core_speed)));
        self.free[1] -= i128::from(wanted.memory);
    }
}

/// Where a copy has been packed.
#[derive(Clone, Copy)]
pub struct Packed {
    pub bin: usize,
    /// Whether the model is sure that it fits there.
    pub is_sure: bool,
}

/// A change, with what it takes to undo it.
enum Step<'a> {
    Added,
    Closed(usize),
    Packed { bin: usize, demand: Demand<'a>, before: Resources, ports: usize, devices: usize },
    Skipped((usize, Resources), (usize, Obstacle)),
}

impl<'a> Packing<'a> {
    /// A packing with no node.
    pub fn new(workload: &'a Workload) -> Self {
        let (bins, classes, class_indexes, too_full, totals, journal) = Default::default();
        Self { workload, rules: Rules::new(workload), bins, classes, class_indexes, too_full, totals, journal }
    }

    pub fn bins(&self) -> &[Bin] {
        &self.bins
    }

    pub fn totals(&self, owner: usize) -> Totals {
        self.totals.get(&owner).copied().unwrap_or_default()
    }

    /// Adds a node, whose room counts towards its owner's [totals](Self::totals), and returns its index.
    pub fn add(&mut self, node: Arc<NodeSpec>, used: Usage, owner: Option<usize>) -> usize {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.workload.class_key(&node));
        let class = *self.class_indexes.entry(key).or_insert_with(|| {
            self.classes.push((node.clone(), Vec::new()));
            self.classes.len() - 1
        });
        let at = self.bins.len();
        self.classes[class].1.push(at);
        self.bins.push(Bin { node, used, packed: 0, owner, class, is_open: false });
        self.change(at, |bin| bin.is_open = true);
        self.journal.push(Step::Added);
        at
    }

    /// Packs nothing more onto a node.
    pub fn close(&mut self, at: usize) {
        if self.bins[at].is_open {
            self.change(at, |bin| bin.is_open = false);
            self.journal.push(Step::Closed(at));
        }
    }

    /// Whether the copy would fit on a node that is not in the packing.
    pub fn try_on(&mut self, demand: Demand<'a>, node: &NodeSpec, used: &Usage) -> Result<(), Shortage> {
        let verdict = self.rules.check_class(demand, node).and_then(|_| self.rules.check_node(demand, node, used));
        verdict.map(drop).map_err(|obstacle| obstacle.describe(&demand))
    }

    /// Whether the copy's pool, datacenters, drivers and constraints allow such a node, whatever room that has.
    pub fn is_of_suitable_class(&mut self, demand: Demand<'a>, node: &NodeSpec) -> bool {
        self.rules.check_class(demand, node).is_ok()
    }

    /// Packs the copy onto the first node that can take it.
    pub fn pack(&mut self, demand: Demand<'a>) -> Result<Packed, Shortage> {
        let (mut first, mut closest) = (None::<(Packed, Usage)>, NO_NODE);
        for class in 0..self.classes.len() {
            let before = first.as_ref().map_or(usize::MAX, |(packed, _)| packed.bin);
            match self.search(demand, class, before) {
                Ok(found) => first = Some(found),
                Err(obstacle) => closest = closest.max(obstacle),
            }
        }
        let (packed, usage) = first.ok_or_else(|| closest.describe(&demand))?;
        let Bin { node, used, .. } = &self.bins[packed.bin];
        let (before, ports, devices) = (used.resources, used.ports.len(), used.devices.len());
        self.rules.count(demand, node, 1);
        self.journal.push(Step::Packed { bin: packed.bin, demand, before, ports, devices });
        self.change(packed.bin, |bin| {
            bin.used.add(&usage);
            bin.packed += 1;
        });
        Ok(packed)
    }

    /// Keeps what `attempt` has done only if it succeeds.
    pub fn attempt<T, E>(&mut self, attempt: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mark = self.journal.len();
        attempt(self).inspect_err(|_| self.undo_to(mark))
    }

    /// Runs `trial`, and undoes what it has done.
    pub fn rehearse<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.journal.len();
        let result = trial(self);
        self.undo_to(mark);
        result
    }

    fn undo_to(&mut self, mark: usize) {
        for step in self.journal.split_off(mark).into_iter().rev() {
            match step {
                Step::Added => {
                    self.change(self.bins.len() - 1, |bin| bin.is_open = false);
                    self.bins.pop().into_iter().for_each(|bin| _ = self.classes[bin.class].1.pop());
                }
                Step::Closed(at) => self.change(at, |bin| bin.is_open = true),
                Step::Packed { bin, demand, before, ports, devices } => {
                    self.rules.count(demand, &self.bins[bin].node, -1);
                    self.change(bin, |bin| {
                        (bin.used.resources, bin.packed) = (before, bin.packed - 1);
                        bin.used.ports.truncate(ports);
                        bin.used.devices.truncate(devices);
                    });
                }
                Step::Skipped(key, before) => drop(self.too_full.insert(key, before)),
            }
        }
    }

    /// Changes a bin, and keeps its owner's totals in step.
    fn change(&mut self, at: usize, change: impl FnOnce(&mut Bin)) {
        let mut account = |bin: &Bin, sign: i128| {
            if let Some(owner) = bin.owner.filter(|_| bin.is_open) {
                self.totals.entry(owner).or_default().count(bin, sign);
            }
        };
        account(&self.bins[at], -1);
        change(&mut self.bins[at]);
        account(&self.bins[at], 1);
    }

    /// The first bin of a class that can take the copy and comes `before` this one, or else the closest obstacle.
    fn search(&mut self, demand: Demand<'a>, class: usize, before: usize) -> Result<(Packed, Usage), Obstacle> {
        if self.classes[class].1.first().is_none_or(|first| *first >= before) {
            return Err(NO_NODE);
        }
        let class_doubt = self.rules.check_class(demand, &self.classes[class].0)?;
        let (skipped, mut closest) = self.skip_full_bins(demand, class);
        for &at in self.classes[class].1[skipped..].iter().take_while(|at| **at < before) {
            let Bin { node, used, is_open: true, .. } = &self.bins[at] else { continue };
            match self.rules.check_node(demand, node, used) {
                Ok((usage, doubt)) => return Ok((Packed { bin: at, is_sure: class_doubt.or(doubt).is_none() }, usage)),
                Err(obstacle) => closest = closest.max(obstacle),
            }
        }
        Err(closest)
    }

    fn skip_full_bins(&mut self, demand: Demand<'a>, class: usize) -> (usize, Obstacle) {
        let key = (class, demand.resources());
        let before = self.too_full.get(&key).copied().unwrap_or((0, NO_NODE));
        let (mut skipped, mut closest) = before;
        let has_room =
            |bin: &Bin| if bin.is_open { node::resources(&bin.node, &bin.used, key.1) } else { Err(NO_NODE) };
        while let Some(&at) = self.classes[class].1.get(skipped)
            && let Err(obstacle) = has_room(&self.bins[at])
        {
            (skipped, closest) = (skipped + 1, closest.max(obstacle));
        }
        if skipped > before.0 {
            self.too_full.insert(key, (skipped, closest));
            self.journal.push(Step::Skipped(key, before));
        }
        (skipped, closest)
    }
}
