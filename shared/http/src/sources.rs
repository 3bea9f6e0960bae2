//! What a connection needs from the cloud around it: secrets, an identity, and servers' addresses.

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

/// Keeps secrets where instances can read them.
#[async_trait(?Send)]
pub trait Safe {
    /// Makes the cluster's secret `name` hold `value`, and says where that is.
    async fn keep(&self, name: &str, value: &SecretString) -> Result<StoredSecret, Fault>;
}

/// Proves who is calling.
#[async_trait(?Send)]
pub trait Identity {
    /// A bearer token that the EKS cluster of this name accepts for 15 minutes.
    async fn token(&self, cluster: &str) -> Result<SecretString, Fault>;
}
