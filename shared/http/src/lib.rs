//! Reaches a HashiCorp HTTP API: addresses, TLS, tokens, retries and failover.
//!
//! A [`Connection`] does no I/O until its first call. It belongs to one thread, on which calls may run side by side
//! and be dropped at any await.

mod checkup;
mod connection;
mod credentials;
mod direct;
mod failure;
mod latest;
mod limits;
mod product;
mod raft;
mod request;
mod response;
mod roster;
mod settings;
mod sources;
mod transport;
mod version;

pub use connection::Connection;
pub use direct::Direct;
pub use latest::Latest;
pub use product::{CONSUL, NOMAD, Product};
pub use raft::Raft;
pub use request::Request;
pub use response::Response;
pub use settings::{SettingsError, setting};
pub use sources::{Secrets, Servers};
pub use version::lowest_version;
