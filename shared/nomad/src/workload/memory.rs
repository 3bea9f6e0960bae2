//! How large a cluster's work fits in a function's memory.
//!
//! A function that runs out of memory is killed in every pass, and answers no hook. So a workload that would not fit is
//! refused, which leaves the moving to Nomad's drain. If only its jobs are too many, sizing stops and drains go on.

use muster_planner::{Fault, FaultKind, Finding, Service};

use super::allocations;
use crate::Nomad;

const CHECK: &str = "memory";
/// The most that Lambda gives a function.
const LARGEST_MEGABYTES: u64 = 10_240;
const SIZE_STEP_MEGABYTES: u64 = 128;

// From the `scale`, `placement` and `decision` parts of `make bench`.
const BYTES_AT_REST: u64 = 24 << 20;
/// Its instance's record included.
const BYTES_PER_NODE: u64 = 18 << 10;
/// Counted twice, since the last read is kept until the next one is whole.
const BYTES_PER_ALLOCATION: u64 = 2 * 1600;
/// In the cache and in both reads. Only sizing and rolls read every job.
const BYTES_PER_JOB: u64 = 8 << 10;

/// The most memory that the process may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryLimit {
    pub megabytes: u32,
}

impl MemoryLimit {
    pub const UNLIMITED: Self = Self { megabytes: u32::MAX };

    pub fn holds(self, nodes: usize, allocations: usize) -> bool {
        megabytes_for(nodes, allocations) <= self.megabytes.into()
    }

    pub fn refusal(self, nodes: usize, allocations: usize) -> Fault {
        let (what, fix) = self.shortage(nodes, allocations);
        Fault::new(Service::Nomad, FaultKind::Invalid, format!("{what}; {fix}"))
    }

    /// Why so many jobs cannot be read beside the nodes and allocations, if they cannot.
    pub fn refusal_of_jobs(self, nodes: usize, allocations: usize, jobs: usize) -> Option<Fault> {
        let needed = megabytes_for(nodes, allocations) + (BYTES_PER_JOB * jobs as u64).div_ceil(1 << 20);
        (needed > self.megabytes.into()).then(|| {
            let (limit, fix) = (self.megabytes, fix(needed));
            let detail =
                format!("with its {jobs} jobs the cluster needs {needed} MB, and the function has {limit}; {fix}");
            Fault::new(Service::Nomad, FaultKind::Invalid, detail)
        })
    }

    fn finding(self, nodes: usize, allocations: usize) -> Finding {
        if self.holds(nodes, allocations) {
            return Finding::ok(CHECK, self.account(nodes, allocations));
        }
        let (what, fix) = self.shortage(nodes, allocations);
        Finding::warning(CHECK, what, fix)
    }

    fn account(self, nodes: usize, allocations: usize) -> String {
        let (needed, limit) = (megabytes_for(nodes, allocations), self.megabytes);
        format!("{nodes} nodes and {allocations} allocations need {needed} MB, and the function has {limit}")
    }

    /// What is wrong, and the fix.
    fn shortage(self, nodes: usize, allocations: usize) -> (String, String) {
        let what = format!("{}, so drains check neither room nor health", self.account(nodes, allocations));
        (what, fix(megabytes_for(nodes, allocations)))
    }
}

/// The size that it names leaves room for a quarter more than is `needed`.
fn fix(needed: u64) -> String {
    let size = (needed + needed / 4).next_multiple_of(SIZE_STEP_MEGABYTES).min(LARGEST_MEGABYTES);
    if needed > size {
        "split the cluster, since no Lambda function has that much".into()
    } else {
        format!("raise the controller's MemorySize (memory_size in Terraform) to {size}")
    }
}

impl Nomad {
    /// Checks that the cluster's work fits within the [memory limit](Self::with_memory_limit). It finds nothing without a
    /// limit, or if Nomad cannot be read, which [`checkup`](Self::checkup) reports.
    pub async fn check_memory(&self) -> Option<Finding> {
        if self.memory == MemoryLimit::UNLIMITED {
            return None;
        }
        let (nodes, allocations) = futures::try_join!(self.count_nodes(), allocations::count(&self.connection)).ok()?;
        Some(self.memory.finding(nodes, allocations))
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

    #[test]
    fn jobs_of_one_copy_each_can_be_too_many_although_their_allocations_fit() {
        let limit = MemoryLimit { megabytes: 256 };
        assert!(limit.holds(500, 30_000) && limit.refusal_of_jobs(500, 30_000, 3_000).is_none());
        let refusal = limit.refusal_of_jobs(500, 30_000, 30_000).map(|fault| fault.to_string());
        assert!(
            refusal.as_ref().is_some_and(|text| text.contains("30000 jobs") && text.contains("to 512")),
            "{refusal:?}"
        );
    }
}
