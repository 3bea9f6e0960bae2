//! What `make bench` runs. `docs/performance.md` has the method.

mod bench;
mod cold_start;
mod conditions;
mod decision;
mod demand;
mod departures;
mod fleet;
mod history;
mod idle;
mod large_cluster;
mod latencies;
mod launches;
mod memory;
mod moves;
mod placement;
mod replay;
mod report;
mod rivals;
mod scale;
mod spot;
mod stand_in;
mod survival;
mod workload;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum};
use tokio::runtime::{Builder, Runtime};

use self::{
    bench::{Bench, Options},
    conditions::Cgroups,
    large_cluster::Task,
    report::Row,
    stand_in::Samples,
};

const NO_CGROUPS: &str = "cannot make the cgroups that give a function Lambda's share of a core. Run it as root, or \
    under `systemd-run --user --scope --property Delegate=yes`. With WHOLE_CORES=1 it runs without, but its figures are \
    then not Lambda's";
const NOT_LAMBDA: &str =
    "**These are not Lambda's figures:** the functions had whole cores and no memory limit. No target is judged.";

/// Measures Muster beside its rivals. Fails unless every target is met.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Option<Options>,
    /// Where the figures go, as JSON. The chart of `replay` goes beside them, as `nodes.svg`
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
    Demand,
    Moves,
    Survival,
    Placement,
    Decision,
    Replay,
    Departures,
    Launches,
    Scale,
    History,
    Idle,
    Memory,
}

fn main() -> Result<ExitCode> {
    let Ok(task) = std::env::var(large_cluster::CHILD) else { return Runtime::new()?.block_on(run()) };
    // On one thread, as in the function.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let cost = match serde_json::from_str(&task)? {
        Task::Place { nodes } => runtime.block_on(placement::place(nodes)),
        Task::Decide { nodes, waiting_jobs, .. } => runtime.block_on(decision::decide(nodes, waiting_jobs)),
    };
    println!("{}", serde_json::to_string(&cost?)?);
    Ok(ExitCode::SUCCESS)
}

async fn run() -> Result<ExitCode> {
    let Arguments { options, output, parts } = Arguments::parse();
    let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
    let Some(options) = options else { return print(None, measure_all(None, parts, &output).await, &output) };
    let cgroups = (!options.whole_cores).then(Cgroups::create).transpose().context(NO_CGROUPS)?.map(Arc::new);
    let work = async {
        let bench = Bench::prepare(options, cgroups.clone()).await?;
        print(Some(&bench), measure_all(Some(&bench), parts, &output).await, &output)
    };
    let result = tokio::select! {
        result = work => result,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    if let Some(cgroups) = &cgroups {
        cgroups.remove().await;
    }
    result
}

async fn measure_all(bench: Option<&Bench>, parts: &[Part], output: &Path) -> Vec<Row> {
    let mut rows = Vec::new();
    for part in parts {
        eprintln!("Measuring {part:?}");
        let began = Instant::now();
        // A part that breaks is a target missed, and the others are still worth having.
        let measured = Box::pin(measure(*part, bench, output)).await;
        rows.extend(measured.unwrap_or_else(|error| vec![Row::broken(&format!("{part:?}"), &error)]));
        bench.iter().flat_map(|bench| &bench.cgroups).for_each(|cgroups| cgroups.remove_empty());
        eprintln!("{part:?} took {:.0?}", began.elapsed());
    }
    rows
}

async fn measure(part: Part, bench: Option<&Bench>, output: &Path) -> Result<Vec<Row>> {
    let bench = bench.context("this part runs the function; give --lifecycle and --python");
    match part {
        Part::ColdStart => cold_start::measure(bench?).await,
        Part::Latencies => latencies::measure(bench?).await,
        Part::Spot => spot::measure(bench?).await,
        Part::Demand => demand::measure(bench?).await,
        Part::Moves => moves::measure(bench?).await,
        Part::Survival => survival::measure(bench?).await,
        Part::Placement => placement::measure(&Samples::take().await?).await,
        Part::Decision => decision::measure(&Samples::take().await?).await,
        Part::Replay => {
            let chart = output.with_file_name("nodes.svg");
            tokio::task::spawn_blocking(move || replay::measure(&chart)).await?
        }
        Part::Departures => departures::measure(bench?).await,
        Part::Launches => launches::measure(bench?).await,
        Part::Scale => scale::measure(bench?).await,
        Part::History => history::measure(bench?).await,
        Part::Idle => idle::measure(bench?).await,
        Part::Memory => memory::measure(bench?).await,
    }
}

fn print(bench: Option<&Bench>, mut rows: Vec<Row>, output: &Path) -> Result<ExitCode> {
    let heading = match bench {
        None => "Muster".to_owned(),
        Some(Bench { cgroups: Some(_), memory, .. }) => format!("Muster at {memory} MB"),
        Some(_) => {
            rows = rows.into_iter().map(Row::on_whole_cores).collect();
            println!("{NOT_LAMBDA}\n");
            "Muster on whole cores".to_owned()
        }
    };
    fs::write(output, serde_json::to_string_pretty(&rows)?)?;

    let verdicts = Vec::from_iter(rows.iter().filter_map(Row::is_met));
    let met = verdicts.iter().filter(|is_met| **is_met).count();
    if bench.is_some() {
        println!("{}\n", conditions::describe());
    }
    println!("{}", report::tables(&heading, &rows));
    println!("The same as JSON: {}\n{met} of {} targets met", output.display(), verdicts.len());
    Ok(if met == verdicts.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
