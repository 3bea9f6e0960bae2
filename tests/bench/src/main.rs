//! What `make bench` runs. `docs/performance.md` has the method.

mod bursts;
mod cold_start;
mod fleet;
mod history;
mod idle;
mod latencies;
mod moves;
mod placement;
mod report;
mod rivals;
mod scale;
mod spot;
mod stand_in;
mod survival;
mod workload;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tokio::runtime::{Builder, Runtime};

use self::{report::Row, rivals::Programs, stand_in::Samples};

/// Measures Muster beside its rivals. Fails unless every target is met.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    programs: Programs,
    /// Where the figures go, as JSON
    #[arg(long)]
    output: PathBuf,
    /// What to measure [default: everything]
    parts: Vec<Part>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    ColdStart,
    Latencies,
    Spot,
    Moves,
    Survival,
    Placement,
    Departures,
    Launches,
    Scale,
    History,
    Idle,
}

fn main() -> Result<ExitCode> {
    let Ok(nodes) = std::env::var(placement::CHILD) else { return Runtime::new()?.block_on(run()) };
    // On one thread, as in the function.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(placement::place(nodes.parse()?)).map(|()| ExitCode::SUCCESS)
}

async fn run() -> Result<ExitCode> {
    let Arguments { programs, output, parts } = Arguments::parse();
    let samples = Samples::take().await?;
    let mut rows = Vec::new();
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        eprintln!("Measuring {part:?}");
        // A part that breaks is a target missed, and the others are still worth having.
        let measured = measure(*part, &programs, &samples).await;
        rows.extend(measured.unwrap_or_else(|error| vec![Row::broken(&format!("{part:?}"), &error)]));
    }
    fs::write(&output, serde_json::to_string_pretty(&rows)?)?;

    let verdicts = Vec::from_iter(rows.iter().filter_map(Row::is_met));
    let met = verdicts.iter().filter(|is_met| **is_met).count();
    println!(
        "{}\nThe same as JSON: {}\n{met} of {} targets met",
        report::table(&rows),
        output.display(),
        verdicts.len()
    );
    Ok(if met == verdicts.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn measure(part: Part, programs: &Programs, samples: &Samples) -> Result<Vec<Row>> {
    match part {
        Part::ColdStart => cold_start::measure(programs, samples).await,
        Part::Latencies => latencies::measure(programs).await,
        Part::Spot => spot::measure(programs).await,
        Part::Moves => moves::measure(programs).await,
        Part::Survival => survival::measure(programs).await,
        Part::Placement => placement::measure(samples).await,
        Part::Departures => bursts::departures(programs, samples).await,
        Part::Launches => bursts::launches(programs, samples).await,
        Part::Scale => scale::measure(programs, samples).await,
        Part::History => history::measure(programs, samples).await,
        Part::Idle => idle::measure(programs, samples).await,
    }
}
