//! The seeded days of load. They know nothing of who sizes the cluster.

use std::{f64::consts::TAU, ops::Range};

use fastrand::Rng;
use muster_simulation::{
    secs,
    world::{JobKind, JobOptions},
};

/// A node's room, in the unit of a copy's size.
pub const NODE_SIZE: usize = 16;
pub const HOUR: i64 = 3600;
/// Times are in seconds from midnight.
pub const DAY: Range<i64> = 0..24 * HOUR;
/// A load begins the evening before, so that the measured day finds the cluster at the size that its autoscaler chose.
pub const BEGINS: i64 = -2 * HOUR;
const CLASSES: [&str; 2] = ["general", "special"];

#[derive(Debug, Clone, Copy)]
pub enum Load {
    Web,
    Batch,
    Mixed,
}

/// A job, and what its owner does with it.
pub struct Job {
    pub options: JobOptions,
    /// Its count from each time on. The first is its submission, and batch work has no other.
    pub counts: Vec<(i64, usize)>,
}

impl Job {
    pub fn is_batch(&self) -> bool {
        self.options.runs_for.is_some()
    }

    pub fn kind(&self, count: usize) -> JobKind {
        if self.is_batch() { JobKind::Batch(count) } else { JobKind::Service(count) }
    }

    /// How many copies would run at this time, if none ever waited.
    pub fn wanted(&self, time: i64) -> usize {
        let Some(&(since, count)) = self.counts.iter().rfind(|(since, _)| *since <= time) else { return 0 };
        if self.options.runs_for.is_some_and(|runs_for| time >= since + runs_for.as_secs()) { 0 } else { count }
    }
}

impl Load {
    pub const ALL: [Self; 3] = [Self::Web, Self::Batch, Self::Mixed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Web => "Web cycle",
            Self::Batch => "Batch bursts",
            Self::Mixed => "Mixed sizes",
        }
    }

    /// There is a group for each class of node.
    pub fn classes(self) -> &'static [&'static str] {
        if matches!(self, Self::Mixed) { &CLASSES } else { &CLASSES[..1] }
    }

    /// A day's jobs, in the order of their submission.
    pub fn jobs(self, seed: u64) -> Vec<Job> {
        let rng = &mut Rng::with_seed(seed);
        let mut jobs = match self {
            Self::Web => web(rng),
            Self::Batch => batch(rng),
            Self::Mixed => mixed(rng),
        };
        // Every cluster has a few small services with one copy. Half of these let Muster start a second.
        let single = |surge| Job { options: JobOptions { surge, ..sized(1) }, counts: vec![(BEGINS, 1)] };
        jobs.extend([true, false, true, false].map(single));
        jobs.sort_by_key(|job| job.counts[0].0);
        jobs
    }
}

/// Twelve services, each scaled every five minutes: to its peak at 16:00, and to 30% of that at 04:00, give or take 5%.
fn web(rng: &mut Rng) -> Vec<Job> {
    let service = |_| {
        let (size, peak, phase) = (1 << rng.usize(0..=2), f64::from(rng.u32(8..=28)), rng.i64(0..300));
        let count = |time: i64| {
            let share = 0.65 + 0.35 * (TAU * (time - 16 * HOUR) as f64 / DAY.end as f64).cos();
            (time, (peak * share * (0.95 + 0.1 * rng.f64())).ceil() as usize)
        };
        Job { options: sized(size), counts: (BEGINS + phase..DAY.end).step_by(300).map(count).collect() }
    };
    (0..12).map(service).collect()
}

/// A burst every half hour on average, of 20 to 200 tasks that take 5 to 60 minutes. They do not all end together.
fn batch(rng: &mut Rng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for time in arrivals(rng, HOUR / 2) {
        let (size, quarter, takes) = (1 << rng.usize(0..=2), rng.usize(5..=50), log_uniform(rng, 300.0, 3600.0));
        jobs.extend([0.85, 0.95, 1.05, 1.15].map(|share| Job {
            options: JobOptions { runs_for: Some(secs((takes * share) as i64)), ..sized(size) },
            counts: vec![(time, quarter)],
        }));
    }
    jobs
}

/// Twenty services of 2 to 8 copies, each scaled every three hours on average, and a batch job every 20 minutes.
/// A copy takes up to three quarters of a node. Half of the jobs keep to one class, and a fifth want distinct hosts.
fn mixed(rng: &mut Rng) -> Vec<Job> {
    let options = |rng: &mut Rng| JobOptions {
        class: CLASSES.get(rng.usize(..4)).copied(),
        distinct_hosts: rng.usize(..5) == 0,
        ..sized([1, 1, 2, 2, 3, 4, 6, 8, 12][rng.usize(..9)])
    };
    let mut jobs = Vec::new();
    for _ in 0..20 {
        let times = [BEGINS].into_iter().chain(arrivals(rng, 3 * HOUR));
        let counts = times.map(|time| (time, rng.usize(2..=8))).collect();
        jobs.push(Job { options: options(rng), counts });
    }
    for time in arrivals(rng, HOUR / 3) {
        let runs_for = Some(secs(log_uniform(rng, 600.0, 5400.0) as i64));
        jobs.push(Job { options: JobOptions { runs_for, ..options(rng) }, counts: vec![(time, rng.usize(1..=12))] });
    }
    jobs
}

/// The simulation's deployments fail after 70 s, where Nomad's wait ten minutes. So these jobs have none.
fn sized(size: usize) -> JobOptions {
    JobOptions { size, deploys: false, ..JobOptions::default() }
}

/// The times of events that come at random, so many seconds apart on average.
fn arrivals(rng: &mut Rng, mean: i64) -> Vec<i64> {
    let next = |time: &i64| Some(time + 1 - (mean as f64 * (1.0 - rng.f64()).ln()) as i64);
    std::iter::successors(Some(BEGINS), next).skip(1).take_while(|time| *time < DAY.end).collect()
}

fn log_uniform(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}
