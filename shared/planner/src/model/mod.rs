//! What Muster stores, and what it can learn about the world.

mod cluster;
mod command;
mod fault;
mod group;
mod hook;
mod ids;
mod machine;
mod member;
mod node_settings;
mod pool;
mod reason;
mod records;
mod settings;

pub use cluster::*;
pub use command::*;
pub use fault::*;
pub use group::*;
pub use hook::*;
pub use ids::*;
pub use machine::*;
pub use member::*;
pub use node_settings::*;
pub use pool::*;
pub use reason::*;
pub use records::*;
pub use settings::*;
