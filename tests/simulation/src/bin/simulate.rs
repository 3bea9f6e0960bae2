//! What `make simulate` runs.

use std::{
    ops::Range,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use muster_simulation::{Coverage, Violation, play};

const USAGE: &str = "usage: simulate SEEDS [FIRST_SEED]
Plays that many seeds, and prints the trace of the first that fails. A single seed is always traced.";

const MOST_LISTED: usize = 20;
/// Fewer seeds may miss a promise by chance.
const SEEDS_FOR_COVERAGE: u64 = 1000;

/// The combined results of several seeds.
#[derive(Default)]
struct Totals {
    violations: Vec<(u64, Violation)>,
    answers: usize,
    coverage: Coverage,
}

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
    let Totals { violations, answers, coverage } = play_all(first..first + count);

    if let Some(seed) = violations.first().map(|(seed, _)| *seed).or((count == 1).then_some(first)) {
        println!("Seed {seed}; play it again with `make simulate SEEDS=1 FROM={seed}`\n\n{}", play(seed, true).trace);
    }
    for (seed, violation) in violations.iter().take(MOST_LISTED) {
        println!("seed {seed}: {violation}");
    }
    print!("{coverage}");
    let hardly_checked = if count >= SEEDS_FOR_COVERAGE { coverage.hardly_checked(count) } else { Vec::new() };
    for promise in &hardly_checked {
        println!("promise {promise} was hardly checked: the seeds have to reach it more often, or excuse it less");
    }
    println!("{answers} hooks answered");
    println!("{count} seeds, {} violations", violations.len());
    if violations.is_empty() && hardly_checked.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn play_all(seeds: Range<u64>) -> Totals {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut totals = Totals::default();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed)) {
            let outcome = play(seed, false);
            totals.violations.extend(outcome.violation.map(|violation| (seed, violation)));
            totals.answers += outcome.answers;
            totals.coverage.add(&outcome.coverage);
        }
        totals
    };
    let mut all = Totals::default();
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            let totals = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            all.violations.extend(totals.violations);
            all.answers += totals.answers;
            all.coverage.add(&totals.coverage);
        }
    });
    all.violations.sort_by_key(|(seed, _)| *seed);
    all
}
