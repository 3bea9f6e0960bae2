//! The function's own settings.

use muster_planner::{Settings, parse_duration};
use tracing::Level;

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The longest value of a tag, and so the longest name of a cluster.
const MAX_CLUSTER_CHARS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Config {
    pub cluster: String,
    pub table: String,
    pub settings: Settings,
    /// Optional settings that could not be used. Their defaults apply, since refusing to start would stop heartbeats.
    pub warnings: Vec<String>,
}

/// All that is wrong with the required settings.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot start: {}", .0.join("; "))]
pub struct BadSettings(Vec<&'static str>);

impl Config {
    pub fn read(env: Env) -> Result<Self, BadSettings> {
        let (cluster, table) = match (cluster(env), table(env)) {
            (Ok(cluster), Ok(table)) => (cluster, table),
            (cluster, table) => return Err(BadSettings(cluster.err().into_iter().chain(table.err()).collect())),
        };
        let mut warnings = Vec::from_iter(log_level(env).err());
        let mut settings = Settings::default();
        for (name, duration) in [
            ("MUSTER_JOIN_TIMEOUT", &mut settings.join_timeout),
            ("MUSTER_STOP_GRACE", &mut settings.stop_grace),
            ("MUSTER_REGISTRATION_GRACE", &mut settings.registration_grace),
            ("MUSTER_RETENTION", &mut settings.retention),
        ] {
            match setting(env, name).map(|text| parse_duration(&text)) {
                Some(Ok(given)) => *duration = given,
                Some(Err(why)) => warnings.push(format!("{name}: {why}; using {duration:#}")),
                None => {}
            }
        }
        Ok(Self { cluster, table, settings, warnings })
    }
}

pub fn cluster(env: Env) -> Result<String, &'static str> {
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

pub fn log_level(env: Env) -> Result<Level, String> {
    let Some(text) = setting(env, "MUSTER_LOG") else { return Ok(Level::INFO) };
    text.parse().map_err(|_| format!("MUSTER_LOG: {text:?} is not error, warn, info, debug or trace; using info"))
}

/// Templates pass an empty string for a setting that was left out.
fn setting(env: Env, name: &str) -> Option<String> {
    env(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Config, BadSettings> {
        Config::read(&|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn one_error_names_every_bad_required_setting() {
        let error = read(&[("MUSTER_CLUSTER", " "), ("MUSTER_TABLE", "my table")]).unwrap_err().to_string();
        assert!(error.contains("set MUSTER_CLUSTER") && error.contains("MUSTER_TABLE is neither"), "{error}");
    }

    #[test]
    fn a_bad_optional_setting_keeps_its_default_and_warns() {
        let config = read(&[
            ("MUSTER_CLUSTER", "blue"),
            ("MUSTER_TABLE", "muster"),
            ("MUSTER_JOIN_TIMEOUT", "90s"),
            ("MUSTER_STOP_GRACE", "soon"),
            ("MUSTER_RETENTION", ""),
            ("MUSTER_LOG", "loud"),
        ])
        .unwrap();
        assert_eq!(config.settings, Settings { join_timeout: SignedDuration::from_secs(90), ..Settings::default() });
        let [log, grace] = config.warnings.as_slice() else { panic!("{:?}", config.warnings) };
        assert!(log.starts_with("MUSTER_LOG"), "{log}");
        assert!(grace.starts_with("MUSTER_STOP_GRACE") && grace.ends_with("using 2m"), "{grace}");
    }
}
