//! A call to an outside system that did not give a usable answer.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An outside system.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// EC2 Auto Scaling.
    AutoScaling,
    /// EC2.
    Ec2,
    /// Systems Manager: Run Command and Parameter Store.
    Ssm,
    /// Secrets Manager.
    SecretsManager,
    /// CloudFormation.
    CloudFormation,
    /// Elastic Load Balancing.
    LoadBalancing,
    /// EventBridge.
    EventBridge,
    /// Lambda.
    Lambda,
    /// S3.
    S3,
    /// The DynamoDB table.
    Table,
    /// Nomad.
    Nomad,
    /// Consul.
    Consul,
    /// Kubernetes.
    Kubernetes,
    /// Docker's Swarm mode.
    Swarm,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::AutoScaling => "Auto Scaling",
            Self::Ec2 => "EC2",
            Self::Ssm => "Systems Manager",
            Self::SecretsManager => "Secrets Manager",
            Self::CloudFormation => "CloudFormation",
            Self::LoadBalancing => "Elastic Load Balancing",
            Self::EventBridge => "EventBridge",
            Self::Lambda => "Lambda",
            Self::S3 => "S3",
            Self::Table => "DynamoDB",
            Self::Nomad => "Nomad",
            Self::Consul => "Consul",
            Self::Kubernetes => "Kubernetes",
            Self::Swarm => "Swarm",
        })
    }
}

/// What kind of trouble a [`Fault`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// No answer, or a server error. A write may have been applied all the same.
    Unavailable,
    /// Refused by a rate limit.
    Throttled,
    /// Refused for want of rights, or by TLS.
    Denied,
    /// Answered, but the token may not see everything, so the answer proves nothing.
    Filtered,
    /// The request was rejected, or its answer made no sense.
    Invalid,
}

/// A failed call. It says nothing about what the call would have found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{service}: {detail}")]
pub struct Fault {
    /// Who was called.
    pub service: Service,
    /// What kind of trouble it was.
    pub kind: FaultKind,
    /// The call, the cause and, where known, the fix. It is stored and logged, so it holds no secret.
    pub detail: String,
}

impl Fault {
    const MAX_DETAIL_CHARS: usize = 500;

    /// A fault whose detail is cut to one short line, since part of it is a server's text.
    pub fn new(service: Service, kind: FaultKind, detail: impl fmt::Display) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let detail = detail.to_string().trim().chars().map(printable).take(Self::MAX_DETAIL_CHARS).collect();
        Self { service, kind, detail }
    }

    /// Whether the same call may succeed later with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FaultKind::Unavailable | FaultKind::Throttled)
    }
}
