//! Nomad jobs that show by themselves whether they serve or have finished, whatever Nomad and Muster say.

mod batch;
mod load;
mod service;

pub use batch::BatchJob;
pub use load::Load;
pub use service::{Flaw, ProbedService, ServiceSpec};
