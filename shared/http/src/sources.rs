//! What a connection needs from the cloud around it: secrets, and servers' addresses.

use std::{fmt, net::IpAddr};

use async_trait::async_trait;
use muster_planner::Fault;
use secrecy::SecretString;

/// Where a secret is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretRef {
    /// In Parameter Store, under this name or ARN.
    Parameter(String),
    /// In Secrets Manager, under this name or ARN.
    Secret(String),
}

impl SecretRef {
    /// Reads `ssm:<name>`, `secretsmanager:<id>` or either service's ARN. Any other text is no reference.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            ("ssm", name) => Some(Self::Parameter(name.into())),
            ("secretsmanager", id) => Some(Self::Secret(id.into())),
            ("arn", rest) => match rest.split(':').nth(1)? {
                "ssm" => Some(Self::Parameter(text.into())),
                "secretsmanager" => Some(Self::Secret(text.into())),
                _ => None,
            },
            _ => None,
        }
    }
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter(name) => write!(f, "parameter {name}"),
            Self::Secret(id) => write!(f, "secret {id}"),
        }
    }
}

/// Reads secrets. The connection does the caching, so each call should fetch the current value.
#[async_trait(?Send)]
pub trait Secrets {
    /// The secret's text.
    async fn read(&self, reference: &SecretRef) -> Result<SecretString, Fault>;
}

/// Finds one product's servers when no address is set. The connection does the caching.
#[async_trait(?Send)]
pub trait Servers {
    /// The private addresses of the servers that are running.
    async fn find(&self) -> Result<Vec<IpAddr>, Fault>;
}
