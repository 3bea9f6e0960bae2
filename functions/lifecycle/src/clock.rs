//! Real time.

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_reconciler::ports::Clock;

pub struct SystemClock;

#[async_trait(?Send)]
impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        tokio::time::sleep(duration.try_into().unwrap_or_default()).await;
    }
}
