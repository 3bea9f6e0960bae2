//! How large a cluster's work fits in a function's memory.
//!
//! A function that runs out of memory is killed in every pass, and answers no hook. So a workload that would not fit is
//! refused, which leaves the moving to Nomad's drain.

use muster_planner::{Fault, FaultKind, Service};

// From the `scale` and `placement` parts of `make bench`.
const BYTES_AT_REST: u64 = 24 << 20;
/// Its instance's record included.
const BYTES_PER_NODE: u64 = 18 << 10;
/// Counted twice, since the last read is kept until the next one is whole.
const BYTES_PER_ALLOCATION: u64 = 2 * 1600;

/// The most memory that the process may use.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit {
    pub megabytes: u32,
}

impl MemoryLimit {
    pub const UNLIMITED: Self = Self { megabytes: u32::MAX };

    pub fn holds(self, nodes: usize, allocations: usize) -> bool {
        megabytes_for(nodes, allocations) <= self.megabytes.into()
    }

    pub fn refusal(self, nodes: usize, allocations: usize) -> Fault {
        let (needed, limit) = (megabytes_for(nodes, allocations), self.megabytes);
        let detail = format!(
            "{nodes} nodes and {allocations} allocations need {needed} MB, and the function has {limit}, so drains check \
             neither room nor health; raise the controller's MemorySize"
        );
        Fault::new(Service::Nomad, FaultKind::Invalid, detail)
    }
}

fn megabytes_for(nodes: usize, allocations: usize) -> u64 {
    (BYTES_AT_REST + BYTES_PER_NODE * nodes as u64 + BYTES_PER_ALLOCATION * allocations as u64).div_ceil(1 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_in_the_manual_holds_its_cluster_and_not_a_much_larger_one() {
        for (megabytes, nodes) in [(256, 2_500), (512, 6_000), (1024, 10_000)] {
            let limit = MemoryLimit { megabytes };
            assert!(limit.holds(nodes, nodes * 20), "{megabytes}");
            assert!(!limit.holds(nodes, nodes * 30), "{megabytes}");
        }
    }
}
