//! Seeded days of load in the simulation: Muster, a model of nomad-autoscaler, and the lower bound from packing.

mod autoscaler;
mod bound;
mod chart;
mod day;
mod load;

use std::{fs, path::Path};

use anyhow::{Context, Result};
use muster_simulation::mins;

use self::{
    chart::Panel,
    day::{Day, Scaler},
    load::{DAY, HOUR, Load},
};
use crate::report::Row;

/// Each is one day of each load.
const SEEDS: [u64; 3] = [1, 2, 3];
const MODEL: &str = "the model";
const ALL: &str = "All nine days";

/// Draws the first day of each load into the file `chart`.
pub fn measure(chart: &Path) -> Result<Vec<Row>> {
    let (mut rows, mut panels) = (Vec::new(), Vec::new());
    let (mut all_musters, mut all_watching, mut all_models, mut all_bounds) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for load in Load::ALL {
        let (muster, watching) = (days(load, Scaler::Muster)?, days(load, Scaler::MusterWatching)?);
        let (model, bounds) = (days(load, Scaler::Model)?, SEEDS.map(|seed| lower_bound(load, seed)));
        rows.extend(compare(load.name(), &muster, &watching, &model, node_hours(&bounds)));
        rows.extend(with_a_tag(load, &model)?);
        let series = [&bounds[0], &model[0].nodes, &muster[0].nodes].map(Vec::clone);
        panels.push(Panel { title: load.name(), series });
        all_musters.extend(muster);
        all_watching.extend(watching);
        all_bounds.extend(bounds);
        all_models.extend(model);
    }
    fs::write(chart, chart::draw(&panels)).with_context(|| format!("writing {}", chart.display()))?;

    rows.extend(compare(ALL, &all_musters, &all_watching, &all_models, node_hours(&all_bounds)));
    let harm = |what: &str, unit, of: fn(&Day) -> usize| {
        let row = Row::new(format!("{ALL}: {what}"), unit, total(&all_musters, of) + total(&all_watching, of));
        row.beside(MODEL, total(&all_models, of)).at_most(0.0, "none")
    };
    rows.push(harm("batch tasks killed by scale-in", "tasks", |day| day.killed_tasks));
    rows.push(harm("a service has no copy, by scale-in", "s", |day| day.seconds_without_copy));
    Ok(rows)
}

fn days(load: Load, scaler: Scaler) -> Result<Vec<Day>> {
    let replay = |seed| {
        day::replay(&load.jobs(seed), load.classes(), scaler, seed)
            .with_context(|| format!("day {seed} of {load:?}, under {scaler:?}"))
    };
    SEEDS.into_iter().map(replay).collect()
}

fn lower_bound(load: Load, seed: u64) -> Vec<usize> {
    let jobs = load.jobs(seed);
    DAY.map(|time| bound::fewest_nodes(&jobs, load.classes(), time)).collect()
}

fn compare(load: &str, muster: &[Day], watching: &[Day], model: &[Day], bound: f64) -> Vec<Row> {
    let row = |what: &str, unit, figure| Row::new(format!("{load}: {what}"), unit, figure);
    let cost = |what, days| {
        row(what, "node-hours", hours(days)).beside(MODEL, hours(model)).at_most(0.85 * hours(model), "15% fewer")
    };
    let wait = |what, days| {
        let limit = slow_wait(model);
        row(what, "s", slow_wait(days)).beside(MODEL, limit).at_most(limit / 2.0, "half")
    };
    let count = |what, of: fn(&Day) -> usize| row(what, "copies", total(muster, of)).beside(MODEL, total(model, of));
    vec![
        cost("nodes", muster),
        row("nodes", "node-hours", hours(muster)).beside("the lower bound", bound).at_most(1.25 * bound, "25% more"),
        cost("nodes, with the watch", watching),
        wait("wait for room, 95th percentile", muster),
        wait("the same, with the watch", watching),
        count("work that had to wait", |day| day.waits.len()),
        count("services moved", |day| day.moved_copies),
    ]
}

/// What the tag that bears most on a load would change. The targets are for the defaults, so these rows have none.
fn with_a_tag(load: Load, model: &[Day]) -> Result<Vec<Row>> {
    let (tag, scaler) = match load {
        Load::Web => ("`muster:spare=10%`", Scaler::MusterWithSpare(10)),
        Load::Batch => ("`muster:scale-in-after=1m`", Scaler::MusterRemovingAfter(mins(1))),
        Load::Mixed => return Ok(Vec::new()),
    };
    let muster = days(load, scaler)?;
    let row = |what, unit, of: fn(&[Day]) -> f64| {
        Row::new(format!("{}, with {tag}: {what}", load.name()), unit, of(&muster)).beside(MODEL, of(model))
    };
    Ok(vec![row("nodes", "node-hours", hours), row("wait for room, 95th percentile", "s", slow_wait)])
}

fn hours(days: &[Day]) -> f64 {
    node_hours(days.iter().map(|day| &day.nodes))
}

fn total(days: &[Day], of: fn(&Day) -> usize) -> f64 {
    days.iter().map(of).sum::<usize>() as f64
}

fn node_hours<'d>(days: impl IntoIterator<Item = &'d Vec<usize>>) -> f64 {
    days.into_iter().flatten().sum::<usize>() as f64 / HOUR as f64
}

/// The 95th percentile of the waits, or 0 if nothing waited.
fn slow_wait(days: &[Day]) -> f64 {
    let mut waits = Vec::from_iter(days.iter().flat_map(|day| &day.waits));
    waits.sort_unstable();
    waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).map_or(0.0, |wait| **wait as f64)
}
