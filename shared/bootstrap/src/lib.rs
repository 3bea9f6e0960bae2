//! The scripts that Run Command carries to an instance, and the report that comes back.

mod built_in;
mod maintenance;
mod report;
mod wrap;

pub use built_in::{BadVersion, BuiltIn, Version};
pub use maintenance::{MAINTENANCE_REASON, maintenance_script};
pub use report::{MAX_OUTPUT_BYTES, report};
pub use wrap::{MAX_SCRIPT_BYTES, Unsendable, Wrapped, check, wrap};
