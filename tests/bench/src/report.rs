//! Figures, their targets, and the table that shows them.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

pub const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// The median and the range of some samples.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Figure {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    samples: usize,
}

/// With no samples it is not a number, which meets no target.
impl FromIterator<f64> for Figure {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut all = Vec::from_iter(samples);
        all.sort_by(f64::total_cmp);
        let (at, last) = (|index: usize| all.get(index).copied().unwrap_or(f64::NAN), all.len().saturating_sub(1));
        Self { median: at(last / 2).midpoint(at(all.len() / 2)), least: at(0), most: at(last), samples: all.len() }
    }
}

impl From<f64> for Figure {
    fn from(sample: f64) -> Self {
        Self::from_iter([sample])
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(number);
        if self.samples > 1 { write!(f, "{median} ({least} to {most})") } else { f.write_str(&median) }
    }
}

/// One measure.
#[derive(Serialize)]
pub struct Row {
    measure: String,
    unit: &'static str,
    muster: Figure,
    rival: Option<Rival>,
    target: Option<Target>,
}

#[derive(Serialize)]
struct Rival {
    name: &'static str,
    #[serde(flatten)]
    figure: Figure,
}

#[derive(Serialize)]
struct Target {
    rule: String,
    limit: f64,
    met: bool,
}

impl Row {
    pub fn new(measure: impl Into<String>, unit: &'static str, muster: impl Into<Figure>) -> Self {
        Self { measure: measure.into(), unit, muster: muster.into(), rival: None, target: None }
    }

    pub fn broken(part: &str, error: &anyhow::Error) -> Self {
        eprintln!("{part} could not be measured: {error:#}");
        Self::new(part, "", f64::NAN).at_most(0.0, "it can be measured")
    }

    pub fn beside(self, name: &'static str, figure: impl Into<Figure>) -> Self {
        Self { rival: Some(Rival { name, figure: figure.into() }), ..self }
    }

    /// Muster's median may be `limit`, and no more.
    pub fn at_most(self, limit: f64, rule: &str) -> Self {
        Self { target: Some(Target { rule: rule.into(), limit, met: self.muster.median <= limit }), ..self }
    }

    /// Muster's median may be this share of the Python handler's.
    pub fn beats_python(self, python: impl Into<Figure>, times: u32) -> Self {
        let python = python.into();
        let rule = if times == 1 { "Python's".into() } else { format!("1/{times} of Python's") };
        self.beside("Python", python).at_most(python.median / f64::from(times), &rule)
    }

    pub fn is_met(&self) -> Option<bool> {
        self.target.as_ref().map(|target| target.met)
    }
}

/// As Markdown, for `docs/performance.md`.
pub fn table(rows: &[Row]) -> String {
    let line = |Row { measure, unit, muster, rival, target }: &Row| {
        let rival = rival.as_ref().map(|Rival { name, figure }| format!("{name}: {figure}"));
        let target = target.as_ref().map(|Target { rule, limit, met }| {
            format!("{}: at most {}, {rule}", if *met { "met" } else { "MISSED" }, number(*limit))
        });
        format!("| {measure} | {unit} | {muster} | {} | {} |\n", rival.unwrap_or_default(), target.unwrap_or_default())
    };
    format!(
        "| Measure | Unit | Muster | Beside | Target |\n| --- | --- | --- | --- | --- |\n{}",
        String::from_iter(rows.iter().map(line))
    )
}

fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn millis(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_and_missed_without_samples() {
        let verdict = |samples: &[f64]| {
            Row::new("", "", Figure::from_iter(samples.iter().copied())).beats_python(100.0, 25).is_met()
        };
        let verdicts = [&[90.0, 4.0, 1.0][..], &[3.0, 5.0], &[3.0, 5.1], &[]].map(verdict);
        assert_eq!(verdicts, [true, true, false, false].map(Some));
    }
}
