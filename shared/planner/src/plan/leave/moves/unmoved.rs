//! A copy of a service that has yet to leave a member's node.

use crate::{
    InstanceId,
    workload::{Allocation, Health},
};

pub struct Unmoved<'a> {
    pub instance: InstanceId,
    pub allocation: &'a Allocation,
    pub health: Health,
    /// Whether an earlier plan has decided to stop it.
    pub was_chosen: bool,
    /// Whether its member's group lets it stay while it fits nowhere else.
    pub waits_for_room: bool,
    /// Whether it moves only to save money, and so only if that is sure to cost its service nothing.
    pub is_optional: bool,
}
