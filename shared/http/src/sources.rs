//! What a connection needs from the cloud around it: secrets, and servers' addresses.

use std::net::IpAddr;

use async_trait::async_trait;
use muster_planner::{Fault, StoredSecret};
use secrecy::SecretString;

/// Reads secrets. The connection does the caching, so each call should fetch the current value.
#[async_trait(?Send)]
pub trait Secrets {
    /// The secret's text.
    async fn read(&self, reference: &StoredSecret) -> Result<SecretString, Fault>;
}

/// Finds one product's servers when no address is set. The connection does the caching.
#[async_trait(?Send)]
pub trait Servers {
    /// The private addresses of the servers that are running.
    async fn find(&self) -> Result<Vec<IpAddr>, Fault>;
}
