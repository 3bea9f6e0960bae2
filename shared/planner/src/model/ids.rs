//! Names, each with its own type so that two cannot be swapped.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

macro_rules! text {
    ($name:ident) => {
        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        text!($name);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }
    )*};
}

names! {
    /// The name of an Auto Scaling group.
    GroupName,
    /// The name of a pool's settings.
    PoolName,
    /// The name of a lifecycle hook.
    HookName,
    /// Names one pending lifecycle action.
    HookToken,
    /// The orchestrator's id for a node. Unlike a name or an address, it is never reused.
    NodeId,
    /// The orchestrator's id for one copy of a job on one node.
    AllocationId,
    /// The registry's id for an agent. Unlike a name or an address, it is never reused.
    AgentId,
    /// Tells one [`Recipe`](crate::Recipe) from another.
    Fingerprint,
    /// The id of a Run Command command.
    CommandId,
    /// A server's id in its Raft.
    PeerId,
    /// The ARN of a load balancer's target group.
    TargetGroup,
    /// A launch template with its version, or a launch configuration.
    Template,
    /// An availability zone's name.
    Zone,
    /// An EC2 instance type.
    InstanceType,
    /// The id of an AMI.
    ImageId,
}

impl HookName {
    /// Whether the hook is Muster's to answer, given that its group is.
    pub fn is_ours(&self) -> bool {
        self.0.starts_with("muster-")
    }
}

/// The id of an EC2 instance.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct InstanceId(Arc<str>);

text!(InstanceId);

/// Text that is not shaped like an instance id.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an instance id: expected `i-` and 8 to 17 hexadecimal digits")]
pub struct NotAnInstanceId(String);

impl FromStr for InstanceId {
    type Err = NotAnInstanceId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        match text.strip_prefix("i-") {
            Some(digits) if (8..=17).contains(&digits.len()) && is_hex(digits) => Ok(Self(text.into())),
            _ => Err(NotAnInstanceId(text.chars().take(64).collect())),
        }
    }
}

impl TryFrom<String> for InstanceId {
    type Error = NotAnInstanceId;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
