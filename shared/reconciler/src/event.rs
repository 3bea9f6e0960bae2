//! What an event means to Muster, whichever way it came.

use muster_planner::{InstanceId, Notice};

/// What an event means to Muster, whichever way it came. Whose it is has not been checked yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The schedule fired.
    Tick,
    /// It knows something that must be stored.
    Notice(Notice),
    /// It knows such things of several instances.
    Notices(Vec<Notice>),
    /// Something happened to these instances that a read would show too.
    Hint(Vec<InstanceId>),
    /// It is an event, but nothing follows from it. Holds what it was, for the log.
    Ignored(String),
}
