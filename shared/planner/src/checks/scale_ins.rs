//! What the scaling stage hands to the stages after it.

use crate::InstanceId;

/// The scale-ins that this plan has checked against the workload.
#[derive(Default)]
pub struct ScaleIns {
    /// The nodes whose removal may begin if the budget allows, in order.
    pub due: Vec<InstanceId>,
    /// The nodes whose services may move.
    pub emptying: Vec<InstanceId>,
}
