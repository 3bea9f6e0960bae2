//! Reading the values of a group's tags, and collecting what is wrong with them.

use crate::parse_duration;

/// A group's tags, and what is wrong with those that have been read.
pub(super) struct TagReader<'a, 'v> {
    pub value: &'a dyn Fn(&str) -> Option<&'v str>,
    pub problems: Vec<String>,
}

impl TagReader<'_, '_> {
    /// The tag's value, or `None` if it cannot be used.
    pub fn read<T>(&mut self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse((self.value)(key).unwrap_or(default)).map_err(|why| self.problems.push(format!("{key}: {why}"))).ok()
    }

    /// The tag's value, or the default if it cannot be used.
    pub fn read_or<T>(&mut self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let given = self.read(key, default, |text| parse(text).map_err(|why| format!("{why}; using {default}")));
        given.or_else(|| parse(default).ok())
    }
}

pub(super) fn one_of<T: Copy>(text: &str, what: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
    found.map(|(_, choice)| *choice).ok_or_else(|| format!("{text:?} is not a {what}; use {}", names()))
}

pub(super) fn duration(text: &str) -> Result<jiff::SignedDuration, String> {
    parse_duration(text).map_err(|why| why.to_string())
}

/// A whole number, and whether a percent sign follows it.
pub(super) fn number_or_share(text: &str) -> Option<(usize, bool)> {
    let share = text.strip_suffix('%');
    Some((share.unwrap_or(text).trim().parse().ok()?, share.is_some()))
}
