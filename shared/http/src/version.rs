//! Servers' versions, as they announce them in gossip.

/// The lowest of versions such as `1.11.3+ent` or `1.7.3:8b4a3d95`, as three numbers. Text that is none is skipped.
pub fn lowest_version<'a>(builds: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let numbers = |build: &str| {
        let mut parts =
            build.trim_start_matches('v').splitn(4, |c: char| !c.is_ascii_digit()).map(|part| part.parse::<u32>().ok());
        Some((parts.next()??, parts.next()??, parts.next()??))
    };
    builds.into_iter().filter_map(numbers).min().map(|(major, minor, patch)| format!("{major}.{minor}.{patch}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_and_lose_their_suffix() {
        assert_eq!(
            lowest_version(["1.11.3+ent", "1.9.7:8b4a3d95", "$(reboot)", "1.10.0-rc.1"]).as_deref(),
            Some("1.9.7")
        );
        assert_eq!(lowest_version(["", "1.2"]), None);
    }
}
