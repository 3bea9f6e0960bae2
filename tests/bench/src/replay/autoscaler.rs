//! A model of nomad-autoscaler, written from its source at commit ede4e61. It is not the program itself.
//!
//! One policy for each group: the Nomad source's `percentage-allocated`, the `target-value` strategy at 70, and the
//! `aws-asg` target. All else is at its default.

use jiff::{SignedDuration, Timestamp};
use muster_planner::NodeStatus;
use muster_simulation::{
    mins, secs,
    world::{Instance, Node, World},
};

use super::load::NODE_SIZE;

/// Also how often it asks whether Auto Scaling has done as told.
pub const EVALUATION_INTERVAL: SignedDuration = secs(10);
const TARGET: f64 = 0.7;
const THRESHOLD: f64 = 0.01;
const COOLDOWN: SignedDuration = mins(5);
const DRAIN_DEADLINE: SignedDuration = mins(15);
/// With the Nomad source, it raises a minimum of 0 to this.
const MIN: usize = 1;

pub struct Policy {
    group: usize,
    state: State,
}

enum State {
    IdleFrom(Timestamp),
    Draining(Vec<usize>),
    /// Until the group lists as many instances as it desires. The cooldown begins only then.
    Resizing,
}

impl Policy {
    pub fn new(group: usize) -> Self {
        Self { group, state: State::IdleFrom(Timestamp::MIN) }
    }

    pub fn evaluate(&mut self, world: &mut World) {
        match &self.state {
            State::IdleFrom(time) if world.now >= *time => self.scale(world),
            State::Draining(chosen) if chosen.iter().all(|index| world.running_on(*index).next().is_none()) => {
                chosen.iter().for_each(|index| world.terminate(*index));
                self.state = State::Resizing;
            }
            State::Resizing if self.instances(world).count() == world.desired(self.group) => {
                self.state = State::IdleFrom(world.now + COOLDOWN);
            }
            _ => {}
        }
    }

    fn scale(&mut self, world: &mut World) {
        let nodes = self.instances(world).filter_map(|(index, _)| Some((index, world.node_of(index)?)));
        let nodes = Vec::from_iter(nodes);
        let is_changing = |node: &Node| node.listed.status == NodeStatus::Starting || node.listed.drain.is_some();
        let has_activity = self.instances(world).any(|(_, instance)| !instance.is_in_service());
        if nodes.is_empty() || has_activity || nodes.iter().any(|(_, node)| is_changing(node)) {
            return;
        }
        let mut busy = Vec::from_iter(nodes.iter().map(|(index, node)| (allocated(world, node), *index)));
        let share = busy.iter().map(|(size, _)| size).sum::<usize>() as f64 / (busy.len() * NODE_SIZE) as f64;
        let count = world.desired(self.group);
        let wanted = target_value(count, share).clamp(MIN, world.groups[self.group].capacity.max);
        if wanted > count {
            world.set_desired(self.group, wanted);
            self.state = State::Resizing;
        } else if wanted < count {
            // The selector `least_busy`. It knows neither zones nor whether the work fits elsewhere.
            busy.sort_unstable();
            let chosen = Vec::from_iter(busy.into_iter().take(count - wanted).map(|(_, index)| index));
            chosen.iter().for_each(|index| world.take_over_node(*index, Some(DRAIN_DEADLINE)));
            self.state = State::Draining(chosen);
        }
    }

    fn instances<'w>(&self, world: &'w World) -> impl Iterator<Item = (usize, &'w Instance)> + use<'w> {
        let group = self.group;
        world.instances.iter().enumerate().filter(move |(_, one)| one.group == group && one.is_alive())
    }
}

fn allocated(world: &World, node: &Node) -> usize {
    node.allocations.iter().filter(|one| one.ordered.is_none()).map(|one| world.options_of(one.job).size).sum()
}

fn target_value(count: usize, allocated: f64) -> usize {
    let factor = allocated / TARGET;
    if (factor - 1.0).abs() <= THRESHOLD { count } else { (count as f64 * factor).ceil() as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_follows_the_allocated_share_outside_the_threshold() {
        assert_eq!([1.0, 0.72, 0.705, 0.65, 0.3, 0.0].map(|share| target_value(10, share)), [15, 11, 10, 10, 5, 0]);
    }
}
