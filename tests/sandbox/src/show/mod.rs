//! The sandbox as people see it: `make demo` and `make sandbox`.

mod demo;
mod invoke_api;
mod playground;
mod sizing;
mod timeline;
mod web;

pub use demo::{demo, demo_without_muster};
pub use invoke_api::DEFAULT_PORT;
pub use playground::Playground;
pub use sizing::sizing_demo;
pub use web::Tally;

/// The group that all of them scale.
const GROUP: &str = "workers";
