//! The ports for time and metrics.

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_planner::Metric;

/// The source of time, which a simulation replaces.
#[async_trait(?Send)]
pub trait Clock {
    /// The time by this host's clock, which others' clocks may differ from.
    fn now(&self) -> Timestamp;

    /// Waits for `duration`. A duration of zero or less ends at once.
    async fn sleep(&self, duration: SignedDuration);
}

/// Receives the reconciler's metrics.
pub trait Metrics {
    /// Reports the current values of some metrics. It neither blocks nor fails.
    fn record(&self, values: &[(Metric, f64)]);
}
