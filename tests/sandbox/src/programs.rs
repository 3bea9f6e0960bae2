//! Finds the programs that the sandbox runs.

use std::{env, ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, ensure};

/// The caller's `PATH`, followed by the cache that `scripts/install` fills.
pub(crate) fn search_path() -> OsString {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let cache = set("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(PathBuf::from(set("HOME")?).join(".cache")));
    let mut path = set("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    if let Some(cache) = cache {
        path.push(":");
        path.push(cache.join("muster/bin"));
    }
    path
}

/// Fails, with the remedy, unless `program` is installed.
pub(crate) fn require(program: &str) -> Result<()> {
    let found = env::split_paths(&search_path()).any(|directory| directory.join(program).is_file());
    ensure!(found, "{program} is neither on the PATH nor in the cache: run `scripts/install {program}`");
    Ok(())
}

/// A binary of this workspace, as `cargo build --workspace` last left it.
pub fn built_binary(name: &str) -> Result<PathBuf> {
    let executable = env::current_exe()?;
    // A test runs from `deps`, one level below the binaries.
    let mut candidates = executable.ancestors().skip(1).take(2).map(|directory| directory.join(name));
    candidates
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: run `cargo build --workspace`"))
}
