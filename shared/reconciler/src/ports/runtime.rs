//! The ports for time and metrics.

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_planner::Metric;

/// Time.
#[async_trait(?Send)]
pub trait Clock {
    /// The time by this host's clock, which others' clocks may differ from.
    fn now(&self) -> Timestamp;

    /// Waits. A duration of zero or less ends at once.
    async fn sleep(&self, duration: SignedDuration);
}

/// Where figures go.
pub trait Metrics {
    /// Reports figures of this moment. It neither waits nor fails.
    fn record(&self, figures: &[(Metric, f64)]);
}
