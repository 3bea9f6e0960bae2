//! The room that a cluster has left, as copies are counted into it.

use std::collections::HashMap;

use super::{
    constraint::Doubt,
    node::{self, Demand, NO_NODE, Obstacle},
    rules::Rules,
};
use crate::{
    NodeId, Shortage,
    workload::{Resources, Usage, Workload},
};

/// Whether a copy can be placed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fit {
    /// Some node can take it.
    Yes,
    /// No node can.
    No(Shortage),
    /// Some node may, but the model cannot be sure, for this reason.
    Unknown(&'static str),
}

/// A node that can take a copy, and what the copy would hold there.
pub(super) struct Place {
    pub node: usize,
    pub usage: Usage,
    doubt: Option<Doubt>,
}

/// The free room of the nodes that stay.
pub struct Room<'a> {
    workload: &'a Workload,
    /// The workload's classes, less the leaving nodes.
    classes: Vec<Vec<usize>>,
    /// All that is used on the nodes where something has been reserved.
    reserved: HashMap<usize, Usage>,
    /// For a class and a size, how many of its first nodes are too full, and why. Room only shrinks, so no later
    /// search looks at them again. That keeps the cost of packing linear.
    too_full: HashMap<(usize, Resources), (usize, Obstacle)>,
    rules: Rules<'a>,
}

impl<'a> Room<'a> {
    /// The room on the nodes that take work and are not leaving.
    pub fn new(workload: &'a Workload, is_leaving: impl Fn(&NodeId) -> bool) -> Self {
        let stays = |node: &usize| !is_leaving(&workload.nodes[*node].0.id);
        let classes = workload.classes.iter().map(|class| Vec::from_iter(class.iter().copied().filter(stays)));
        let classes = classes.filter(|class| !class.is_empty()).collect();
        Self { workload, classes, reserved: HashMap::new(), too_full: HashMap::new(), rules: Rules::new(workload) }
    }

    /// Whether the copy fits now.
    pub fn fit(&mut self, demand: Demand<'a>) -> Fit {
        self.first_place(demand).0
    }

    /// Counts the copy into the first node that can take it, so that no later one gets the same room.
    pub fn reserve(&mut self, demand: Demand<'a>) -> Fit {
        let (fit, place) = self.first_place(demand);
        let Some(place) = place else { return fit };
        self.reserved.entry(place.node).or_insert_with(|| self.workload.nodes[place.node].1.clone()).add(&place.usage);
        self.rules.count(demand, &self.workload.nodes[place.node].0, 1);
        fit
    }

    fn first_place(&mut self, demand: Demand<'a>) -> (Fit, Option<Place>) {
        match self.search(demand, 1).map(|mut places| places.pop()) {
            Ok(place) => (place.as_ref().and_then(|place| place.doubt).map_or(Fit::Yes, Fit::Unknown), place),
            Err(obstacle) => (Fit::No(obstacle.describe(&demand)), None),
        }
    }

    /// Up to `limit` nodes that can take the copy, or else the obstacle of the node that came closest.
    pub(super) fn search(&mut self, demand: Demand<'a>, limit: usize) -> Result<Vec<Place>, Obstacle> {
        let (mut places, mut closest) = (Vec::new(), NO_NODE);
        for class in 0..self.classes.len() {
            let doubt = match self.check_class(demand, self.classes[class][0]) {
                Ok(doubt) => doubt,
                Err(obstacle) => {
                    closest = closest.max(obstacle);
                    continue;
                }
            };
            let (skipped, obstacle) = self.skip_full_nodes(demand, class);
            closest = closest.max(obstacle);
            for at in skipped..self.classes[class].len() {
                match self.check_node(demand, self.classes[class][at], None) {
                    Ok(place) => places.push(Place { doubt: doubt.or(place.doubt), ..place }),
                    Err(obstacle) => closest = closest.max(obstacle),
                }
                if places.len() == limit {
                    return Ok(places);
                }
            }
        }
        if places.is_empty() { Err(closest) } else { Ok(places) }
    }

    pub(super) fn check_class(&mut self, demand: Demand<'a>, node: usize) -> Result<Option<Doubt>, Obstacle> {
        self.rules.check_class(demand, &self.workload.nodes[node].0)
    }

    /// Checks a node of a suitable class. `used` stands in for what runs on it and is reserved there.
    pub(super) fn check_node(
        &mut self,
        demand: Demand<'a>,
        at: usize,
        used: Option<&Usage>,
    ) -> Result<Place, Obstacle> {
        let (node, running) = &self.workload.nodes[at];
        let (usage, doubt) = self.rules.check_node(demand, node, used.or(self.reserved.get(&at)).unwrap_or(running))?;
        Ok(Place { node: at, usage, doubt })
    }

    /// What runs on a node, and is reserved there.
    pub(super) fn used(&self, node: usize) -> &Usage {
        self.reserved.get(&node).unwrap_or(&self.workload.nodes[node].1)
    }

    pub(super) fn free_memory(&self, node: usize) -> u64 {
        self.workload.nodes[node].0.resources.memory.saturating_sub(self.used(node).resources.memory)
    }

    fn skip_full_nodes(&mut self, demand: Demand<'a>, class: usize) -> (usize, Obstacle) {
        let (wants, size) = (demand.requirements(), demand.resources());
        // Such a copy may be ruled out on a full node for a better reason, which the operator should be given.
        if !wants.volumes.is_empty() || wants.constraints.iter().any(|one| one.is_about_one_node()) {
            return (0, NO_NODE);
        }
        let (mut skipped, mut closest) = self.too_full.get(&(class, size)).copied().unwrap_or((0, NO_NODE));
        while let Some(&node) = self.classes[class].get(skipped)
            && let Err(obstacle) = node::resources(&self.workload.nodes[node].0, self.used(node), size)
        {
            (skipped, closest) = (skipped + 1, closest.max(obstacle));
        }
        self.too_full.insert((class, size), (skipped, closest));
        (skipped, closest)
    }
}
