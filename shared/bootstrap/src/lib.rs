//! The scripts that Run Command carries to an instance, and the report that comes back.

macro_rules! node_file {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/node/", $path))
    };
}

mod built_in;
mod maintenance;
mod report;
mod swarm;
mod text;
mod wrap;

pub use built_in::{BadVersion, BuiltIn, Version};
pub use maintenance::{MAINTENANCE_REASON, maintenance_script};
pub use report::{MAX_OUTPUT_BYTES, report};
pub use swarm::{Entry, swarm_script};
pub use wrap::{MAX_SCRIPT_BYTES, Unsendable, Wrapped, check, wrap};
