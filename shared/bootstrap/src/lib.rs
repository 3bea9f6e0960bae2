//! The script that Run Command carries to an instance, and the report that comes back.

mod report;
mod wrap;

pub use report::{MAX_OUTPUT_BYTES, report};
pub use wrap::{MAX_SCRIPT_BYTES, TooLarge, Wrapped, check, wrap};
