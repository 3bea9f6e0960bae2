//! The settings that the functions have in common.

use muster_http::setting;
use tracing::Level;

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The longest value of a tag, and so the longest name of a cluster.
const MAX_CLUSTER_CHARS: usize = 256;

/// Which cluster a function serves, and where its records are.
#[derive(Debug, PartialEq, Eq)]
pub struct Home {
    /// `MUSTER_CLUSTER`.
    pub cluster: String,
    /// `MUSTER_TABLE`.
    pub table: String,
}

/// All that is wrong with the required settings.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot start: {}", .0.join("; "))]
pub struct BadSettings(Vec<&'static str>);

impl Home {
    /// Reads both settings.
    pub fn read(env: Env) -> Result<Self, BadSettings> {
        match (cluster(env), table(env)) {
            (Ok(cluster), Ok(table)) => Ok(Self { cluster, table }),
            (cluster, table) => Err(BadSettings(cluster.err().into_iter().chain(table.err()).collect())),
        }
    }
}

/// The process's own environment.
pub fn env(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

pub(crate) fn cluster(env: Env) -> Result<String, &'static str> {
    match setting(env, "MUSTER_CLUSTER") {
        Some(name) if name.chars().count() <= MAX_CLUSTER_CHARS => Ok(name),
        Some(_) => Err("MUSTER_CLUSTER is longer than the 256 characters that a group's muster:cluster tag can hold"),
        None => Err("set MUSTER_CLUSTER to the cluster's name, as in its groups' muster:cluster tag"),
    }
}

fn table(env: Env) -> Result<String, &'static str> {
    let is_name = |text: &str| {
        (3..=255).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    match setting(env, "MUSTER_TABLE") {
        Some(table) if is_name(&table) || table.starts_with("arn:") => Ok(table),
        Some(_) => Err("MUSTER_TABLE is neither an ARN nor a table's name: 3 to 255 letters, digits, `_`, `-` or `.`"),
        None => Err("set MUSTER_TABLE to the name of the DynamoDB table"),
    }
}

/// `MUSTER_LOG`, or what is wrong with it.
pub fn log_level(env: Env) -> Result<Level, String> {
    let Some(text) = setting(env, "MUSTER_LOG") else { return Ok(Level::INFO) };
    text.parse().map_err(|_| format!("MUSTER_LOG: {text:?} is not error, warn, info, debug or trace; using info"))
}
