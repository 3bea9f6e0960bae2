//! The version of a release, by which its configuration is chosen.

use std::{fmt, str::FromStr};

/// Why the built-in bootstrap cannot be made for a version.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadVersion {
    /// The text is no version.
    #[error("{0:.64?} is not a version such as 1.2.3")]
    Malformed(String),
    /// Neither this product's property nor its servers give one.
    #[error("the version of the {0} servers is not known; set {0}Version")]
    Unknown(&'static str),
    /// A node pool is set, and this Nomad has none.
    #[error("NodePool needs Nomad 1.6 or later, not {0}")]
    NoNodePools(Version),
    /// Servers are asked for, and this Nomad cannot be given its first token.
    #[error("ServerCount needs Nomad 1.4 or later, not {0}")]
    NoChosenToken(Version),
}

/// Three numbers and perhaps a suffix, such as `1.9.7+ent`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    series: (u32, u32),
    text: String,
}

impl Version {
    pub(super) fn of_agent(
        product: &'static str,
        pinned: Option<&str>,
        servers: Option<&str>,
    ) -> Result<Self, BadVersion> {
        pinned.or(servers).ok_or(BadVersion::Unknown(product))?.parse()
    }

    pub(super) fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.series >= (major, minor)
    }
}

impl FromStr for Version {
    type Err = BadVersion;

    fn from_str(given: &str) -> Result<Self, BadVersion> {
        let text = given.strip_prefix('v').unwrap_or(given);
        let is_plain = text.chars().all(|one| one.is_ascii_alphanumeric() || ".+-".contains(one));
        let numbers = text.split(['-', '+']).next().unwrap_or_default().split('.');
        match numbers.map(str::parse).collect::<Vec<_>>()[..] {
            [Ok(major), Ok(minor), Ok(_)] if is_plain => Ok(Self { series: (major, minor), text: text.into() }),
            _ => Err(BadVersion::Malformed(given.into())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
