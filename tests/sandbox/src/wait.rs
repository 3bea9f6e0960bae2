//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{Instant, sleep, timeout_at};

/// How long [`eventually`] waits. It is generous, since only a failing test pays it.
pub const PATIENCE: Duration = Duration::from_secs(90);

const POLL: Duration = Duration::from_millis(100);

/// What a condition gives: `true` or `Some` once it holds.
pub trait Outcome {
    /// What the wait returns.
    type Value;

    /// The value, if the condition holds.
    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn reached(self) -> Option<T> {
        self
    }
}

/// Waits until `condition` holds. An error from it means "not yet", and the last one is reported if time runs out.
pub async fn eventually<O: Outcome>(what: &str, condition: impl AsyncFnMut() -> Result<O>) -> Result<O::Value> {
    eventually_within(PATIENCE, what, condition).await
}

/// [`eventually`], for what takes longer than [`PATIENCE`].
pub async fn eventually_within<O: Outcome>(
    patience: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    let deadline = Instant::now() + patience;
    let mut last_error = None;
    while Instant::now() < deadline {
        let Ok(result) = timeout_at(deadline, condition()).await else { break };
        match result.map(Outcome::reached) {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => last_error = None,
            Err(error) => last_error = Some(error),
        }
        sleep(POLL).await;
    }
    let cause = last_error.map(|error| format!(" (last error: {error:#})")).unwrap_or_default();
    Err(anyhow!("waited {patience:?} in vain until {what}{cause}"))
}

/// Checks that `condition` holds from now until `period` has passed.
pub async fn throughout(period: Duration, what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    loop {
        let holds = condition().await.with_context(|| format!("checking that {what}"))?;
        ensure!(holds, "after {:.1?} it was no longer true that {what}", start.elapsed());
        if start.elapsed() >= period {
            return Ok(());
        }
        sleep(POLL).await;
    }
}
