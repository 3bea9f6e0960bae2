//! How Nomad's default scheduler chooses among the nodes that a copy fits on.

use super::World;

/// How many nodes that score nothing are passed over in search of better ones.
const MAX_SKIPPED: usize = 3;

impl World {
    /// The best of a few nodes drawn at random: two for batch work, and for a service log2 of the cluster's size.
    pub(super) fn best_fit(&mut self, job: usize, mut nodes: Vec<usize>) -> Option<usize> {
        let eligible = self.nomad.nodes.iter().filter(|node| node.is_eligible()).count();
        let limit = if self.nomad.jobs[job].is_service() { eligible.next_power_of_two().ilog2().max(2) } else { 2 };
        let (mut scored, mut skipped) = (Vec::new(), Vec::new());
        while !nodes.is_empty() && scored.len() < limit as usize {
            let node = nodes.swap_remove(self.rng.count(0..=nodes.len() - 1));
            let score = self.score(job, node);
            if score <= 0.0 && skipped.len() < MAX_SKIPPED { &mut skipped } else { &mut scored }.push((score, node));
        }
        let considered = scored.into_iter().chain(skipped).take(limit as usize);
        considered.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, node)| node)
    }

    /// A fuller node scores more, and one that has copies of the job less. CPU and memory are taken to fill alike.
    fn score(&self, job: usize, at: usize) -> f64 {
        let (own, node) = (&self.nomad.jobs[job], &self.nomad.nodes[at]);
        let room = self.room_of(self.instances[node.instance].machine_type);
        let free = (self.free_room(at) - own.options.size) as f64 / room as f64;
        let fit = (20.0 - 2.0 * 10f64.powf(free)) / 18.0;
        match node.copies(job) {
            0 => fit,
            copies => fit.midpoint(-((copies + 1) as f64) / own.count as f64),
        }
    }
}
