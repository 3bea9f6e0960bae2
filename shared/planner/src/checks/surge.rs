//! What has become of a surge's raise.

use crate::{Surge, workload::Copies};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Raise {
    /// The job is as it was when the surge began, so a raise that was sent may still arrive.
    Outstanding,
    /// The count is one higher, and it was this surge that last set it.
    InForce,
    /// The count is one higher, without the surge's mark. Nomad stores the mark just after the count.
    Unmarked,
    /// The count has been restored, or someone else has changed the job.
    Over,
}

pub fn raise(surge: &Surge, copies: Copies<'_>) -> Raise {
    if copies.job.modify_index == surge.job_index {
        Raise::Outstanding
    } else if copies.spec.count != surge.count.saturating_add(1) {
        Raise::Over
    } else if copies.spec.surge_mark == Some(surge.mark()) {
        Raise::InForce
    } else {
        Raise::Unmarked
    }
}
