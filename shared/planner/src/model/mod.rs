//! What Muster stores, and what it can learn about the world.

mod advice;
mod cluster;
mod command;
mod departure;
mod fault;
mod group;
mod hook;
mod ids;
mod lifecycle;
mod machine;
mod member;
mod node_settings;
mod pool;
mod quorum;
mod reason;
mod records;
mod role;
mod settings;

pub use advice::*;
pub use cluster::*;
pub use command::*;
pub use departure::*;
pub use fault::*;
pub use group::*;
pub use hook::*;
pub use ids::*;
pub use lifecycle::*;
pub use machine::*;
pub use member::*;
pub use node_settings::*;
pub use pool::*;
pub use quorum::*;
pub use reason::*;
pub use records::*;
pub use role::*;
pub use settings::*;
