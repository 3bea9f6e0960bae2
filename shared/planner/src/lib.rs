//! Muster's model, and the pure function that makes every decision: [`plan`].

mod actions;
mod checks;
mod deprecated;
mod effect;
mod facts;
mod identity;
mod metrics;
mod model;
mod observed;
mod pass;
mod plan;
mod preview;
mod roster;
mod spot;
pub mod timing;

pub use deprecated::*;
pub use effect::*;
pub use facts::*;
pub use metrics::*;
pub use model::*;
pub use observed::*;
pub use plan::plan;
pub use preview::*;
pub use roster::*;
pub use spot::first_drains;
