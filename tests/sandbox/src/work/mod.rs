//! Nomad jobs that show by themselves whether they serve or have finished, whatever Nomad and Muster say.

mod batch;
mod service;

pub use batch::BatchJob;
pub use service::{Flaw, ProbedService, ServiceSpec};
