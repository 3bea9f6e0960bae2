//! Work that the scheduler could not place, or has put off.

use jiff::{SignedDuration, Timestamp};
use muster_http::{Connection, Request};
use muster_reconciler::ports::Result;
use serde::Deserialize;

use crate::READ_JOB;

pub(crate) const BLOCKED: &str = "blocked";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Evaluation {
    status: String,
    create_time: i64,
    #[serde(default)]
    modify_time: i64,
}

impl Evaluation {
    /// When it began to wait for room, if it still does. Older servers list every evaluation, whatever was asked for.
    pub fn blocked_since(&self) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.create_time.into()).ok().filter(|_| self.status == BLOCKED)
    }
}

/// Whether an evaluation has yet to run, or ran so `recently` that an earlier read may lack what it placed.
pub(crate) async fn may_yet_place(connection: &Connection, id: &str, recently: SignedDuration) -> Result<bool> {
    let request = Request::get(&["evaluation", id]).needs(READ_JOB);
    let Some(response) = connection.send_unless(request, &["eval not found"]).await? else { return Ok(false) };
    let Evaluation { status, modify_time, .. } = response.json()?;
    let changed = Timestamp::from_nanosecond(modify_time.into()).unwrap_or_default();
    Ok(status == "pending" || Timestamp::now().duration_since(changed) < recently)
}
