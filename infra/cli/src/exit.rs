//! How a command ends, for scripts.

use std::process::ExitCode;

pub const HELP: &str = "Exit status: 0 done, 1 failed, 2 wrong usage, 3 doctor found faults, 4 declined.";

/// The endings that have a status of their own.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unwell(String),
    #[error("declined; nothing was changed")]
    Declined,
}

pub fn code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref() {
        None => 1,
        Some(Exit::Usage(_)) => 2,
        Some(Exit::Unwell(_)) => 3,
        Some(Exit::Declined) => 4,
    })
}
