//! What `make simulate` runs.

use std::{
    ops::Range,
    process::ExitCode,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
};

use muster_simulation::{Violation, play};

const USAGE: &str = "usage: simulate SEEDS [FIRST_SEED]
Plays that many seeds, and prints the trace of the first that fails. A single seed is always traced.";

const MOST_LISTED: usize = 20;

fn main() -> ExitCode {
    let numbers: Result<Vec<u32>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count @ 1..=u32::MAX]) => (u64::from(count), 0),
        Ok(&[count @ 1..=u32::MAX, first]) => (count.into(), first.into()),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let answers = AtomicUsize::new(0);
    let violations = play_all(first..first + count, &answers);

    if let Some(seed) = violations.first().map(|(seed, _)| *seed).or((count == 1).then_some(first)) {
        println!("Seed {seed}; play it again with `make simulate SEEDS=1 FROM={seed}`\n\n{}", play(seed, true).trace);
    }
    for (seed, violation) in violations.iter().take(MOST_LISTED) {
        println!("seed {seed}: {violation}");
    }
    println!("{} hooks answered", answers.into_inner());
    println!("{count} seeds, {} violations", violations.len());
    if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn play_all(seeds: Range<u64>, answers: &AtomicUsize) -> Vec<(u64, Violation)> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed));
        Vec::from_iter(own.filter_map(|seed| {
            let outcome = play(seed, false);
            answers.fetch_add(outcome.answers, Relaxed);
            Some((seed, outcome.violation?))
        }))
    };
    let mut violations: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    violations.sort_by_key(|(seed, _)| *seed);
    violations
}
