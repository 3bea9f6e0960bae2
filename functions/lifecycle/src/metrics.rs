//! Metrics, as log lines in CloudWatch's Embedded Metric Format. They need no call, no route and no right.

use std::io::Write;

use jiff::Timestamp;
use muster_planner::Metric;
use muster_reconciler::ports::Metrics;
use serde_json::{Value, json};

const NAMESPACE: &str = "Muster";

pub struct EmbeddedMetrics {
    pub cluster: String,
}

impl EmbeddedMetrics {
    fn line(&self, figures: &[(Metric, f64)], now: Timestamp) -> Value {
        let name = |metric: &Metric| format!("{metric:?}");
        let define = |(metric, _): &(Metric, f64)| json!({ "Name": name(metric), "Unit": if metric.is_seconds() { "Seconds" } else { "Count" } });
        let directive = json!({ "Namespace": NAMESPACE, "Dimensions": [["cluster"]], "Metrics": Value::from_iter(figures.iter().map(define)) });
        let mut line = json!({
            "_aws": { "Timestamp": now.as_millisecond(), "CloudWatchMetrics": [directive] },
            "timestamp": format!("{now:.3}"),
            "level": "INFO",
            "message": "metrics",
            "cluster": self.cluster,
        });
        figures.iter().for_each(|(metric, value)| line[name(metric)] = json!(value));
        line
    }
}

impl Metrics for EmbeddedMetrics {
    fn record(&self, figures: &[(Metric, f64)]) {
        if !figures.is_empty() {
            // There is nowhere to report that a log cannot be written.
            let _ = std::io::stdout().write_all(format!("{}\n", self.line(figures, Timestamp::now())).as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_and_the_dimension_is_declared_and_has_a_value_at_the_top() {
        let figures = [(Metric::TimeToDrain, 1.5), (Metric::ForcedDrains, 1.0)];
        let line = EmbeddedMetrics { cluster: "blue".into() }.line(&figures, Timestamp::constant(1_800_000_000, 0));
        let declared = json!({ "Timestamp": 1_800_000_000_000_i64, "CloudWatchMetrics": [{
            "Namespace": "Muster",
            "Dimensions": [["cluster"]],
            "Metrics": [{ "Name": "TimeToDrain", "Unit": "Seconds" }, { "Name": "ForcedDrains", "Unit": "Count" }],
        }] });
        assert_eq!(line["_aws"], declared);
        assert_eq!(json!([line["cluster"], line["TimeToDrain"], line["ForcedDrains"]]), json!(["blue", 1.5, 1.0]));
    }
}
