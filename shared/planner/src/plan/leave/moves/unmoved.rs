//! A copy of a service that has yet to leave a member's node.

use crate::{
    InstanceId,
    workload::{Allocation, Health},
};

pub struct Unmoved<'a> {
    pub instance: InstanceId,
    pub allocation: &'a Allocation,
    pub health: Health,
    /// Whether its member's group lets it stay while it fits nowhere else.
    pub waits_for_room: bool,
}
