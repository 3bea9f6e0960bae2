//! What an event means to Muster, whichever way it came.

use muster_planner::{InstanceId, Notice};

/// An event, whichever way it was delivered. It may still turn out to concern another cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The schedule fired, as it does each minute.
    Tick,
    /// The event carries a fact that no read would show, such as a hook's token, so it must be stored.
    Notice(Notice),
    /// The event carries such facts for several instances.
    Notices(Vec<Notice>),
    /// Something happened to these instances. A read would show it too, so the event only wakes the reconciler.
    Hint(Vec<InstanceId>),
    /// A valid event that needs no action. The text describes it, for the log.
    Ignored(String),
}
