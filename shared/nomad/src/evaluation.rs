//! Work that the scheduler could not place.

use jiff::Timestamp;
use serde::Deserialize;

pub(crate) const BLOCKED: &str = "blocked";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Evaluation {
    status: String,
    create_time: i64,
}

impl Evaluation {
    /// When it began to wait for room, if it still does. Older servers list every evaluation, whatever was asked for.
    pub fn blocked_since(&self) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.create_time.into()).ok().filter(|_| self.status == BLOCKED)
    }
}
