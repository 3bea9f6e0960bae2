//! Nodes leave on which thousands of allocations have ended, and are not yet collected.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{
    fleet::{Fleet, Shape},
    report::{MEBIBYTE, Row},
    rivals::{Programs, Rival},
    stand_in::Samples,
};

const NODES: usize = 20;

pub async fn measure(programs: &Programs, samples: &Samples) -> Result<Vec<Row>> {
    let long = peak_memory(programs, samples, 2_000).await?;
    let longer = peak_memory(programs, samples, 20_000).await?;
    Ok(vec![
        Row::new("20 nodes leave, each with 2,000 ended allocations: peak memory", "MiB", long)
            .at_most(100.0, "well within the function's 256"),
        Row::new("20 nodes leave, each with 20,000 ended allocations: peak memory", "MiB", longer)
            .beside("with 2,000", long)
            .at_most((1.1 * long).min(100.0), "within a tenth of that"),
    ])
}

async fn peak_memory(programs: &Programs, samples: &Samples, ended: usize) -> Result<f64> {
    let shape = Shape { drain: Duration::from_secs(10), ..Shape::of(NODES) };
    let mut fleet = Fleet::start(programs, samples, Rival::Muster, shape).await?;
    fleet.nomad.set_history(ended);
    let seconds = fleet.scale_in(NODES).await?;
    ensure!(fleet.lapses() == 0, "hooks have lapsed");
    let memory = fleet.deployment.terminate.peak_memory().context("no process lives")? as f64 / MEBIBYTE;
    eprintln!("With {ended} ended allocations each: {memory:.1} MiB, {seconds:.0} s");
    Ok(memory)
}
