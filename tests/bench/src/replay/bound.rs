//! The lower bound from packing.

use super::load::{Job, NODE_SIZE};

/// No packing holds the work of this moment on fewer nodes. It may well take more.
pub fn fewest_nodes(jobs: &[Job], classes: &[&str], time: i64) -> usize {
    let of_class = |class: &&str| at_least(jobs.iter().filter(|job| job.options.class == Some(class)), time);
    at_least(jobs.iter(), time).max(classes.iter().map(of_class).sum())
}

/// The copies need their volume. No two that take over half a node share one, nor do two that want distinct hosts.
fn at_least<'j>(jobs: impl Iterator<Item = &'j Job>, time: i64) -> usize {
    let (mut volume, mut large, mut distinct) = (0, 0, 0);
    for job in jobs {
        let count = job.wanted(time);
        volume += count * job.options.size;
        large += if job.options.size > NODE_SIZE / 2 { count } else { 0 };
        distinct = distinct.max(if job.options.distinct_hosts { count } else { 0 });
    }
    volume.div_ceil(NODE_SIZE).max(large).max(distinct)
}

#[cfg(test)]
mod tests {
    use muster_simulation::{secs, world::JobOptions};

    use super::*;

    #[test]
    fn the_bound_heeds_volume_large_copies_hosts_classes_and_time() {
        let sized = |size| JobOptions { size, ..JobOptions::default() };
        let bound = |jobs: &[(JobOptions, usize)], time| {
            let jobs = jobs.iter().map(|&(options, count)| Job { options, counts: vec![(0, count)] });
            fewest_nodes(&Vec::from_iter(jobs), &["a", "b"], time)
        };
        assert_eq!(bound(&[(sized(4), 9)], 0), 3);
        assert_eq!(bound(&[(sized(9), 4)], 0), 4);
        assert_eq!(bound(&[(JobOptions { distinct_hosts: true, ..sized(1) }, 5)], 0), 5);
        assert_eq!(bound(&["a", "b"].map(|class| (JobOptions { class: Some(class), ..sized(1) }, 1)), 0), 2);
        let batch = [(JobOptions { runs_for: Some(secs(60)), ..sized(8) }, 4)];
        assert_eq!([-1, 59, 60].map(|time| bound(&batch, time)), [0, 2, 0]);
    }
}
