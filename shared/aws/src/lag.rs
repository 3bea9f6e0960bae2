//! Reading what has just been written, from a service whose reads are eventually consistent.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_reconciler::ports::Result;
use tokio::time::{Instant, sleep};

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// Repeats `read` until it finds something, or `patience` has run out. A fault ends the wait.
pub async fn until_visible<T>(patience: Duration, read: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let (deadline, mut pauses) = (Instant::now() + patience, PAUSES.build());
    loop {
        let (left, found) = (deadline.saturating_duration_since(Instant::now()), read().await?);
        match pauses.next() {
            Some(pause) if found.is_none() && !left.is_zero() => sleep(pause.min(left)).await,
            _ => return Ok(found),
        }
    }
}
