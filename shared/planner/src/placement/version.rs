//! The `version` and `semver` operators. Neither follows the SemVer ranges of other tools, so no library fits.

use std::cmp::Ordering;

/// Which operator is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Has `~>`, and a prerelease meets only a bound that is a prerelease of the same version.
    Version,
    /// Orders prereleases like any other version.
    Semver,
}

struct Version<'a> {
    numbers: Vec<i64>,
    prerelease: &'a str,
}

/// Whether `version` meets every one of the comma-separated `bounds`. Text that is no version meets none.
pub fn meets(version: &str, bounds: &str, dialect: Dialect) -> bool {
    let Some(version) = Version::parse(version, Dialect::Version) else { return false };
    bounds.split(',').all(|bound| version.meets(bound.trim(), dialect).unwrap_or(false))
}

impl<'a> Version<'a> {
    fn parse(text: &'a str, dialect: Dialect) -> Option<Self> {
        let is_label = |text: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '~';
            text.split('.').all(|part| !part.is_empty() && part.chars().all(is_allowed))
        };
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').unwrap_or((text, "0"));
        let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let prerelease = match rest.strip_prefix('-').filter(|label| !label.is_empty()) {
            None if dialect == Dialect::Semver && !rest.is_empty() => return None,
            label => label.unwrap_or(rest),
        };
        let numbers = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        (is_label(build) && (rest.is_empty() || is_label(prerelease))).then_some(Self { numbers, prerelease })
    }

    fn meets(&self, bound: &str, dialect: Dialect) -> Option<bool> {
        let operator = ["~>", ">=", "<=", "!=", ">", "<", "="].into_iter().find(|operator| bound.starts_with(operator));
        let operator = operator.unwrap_or_default();
        let bound = Version::parse(bound[operator.len()..].trim_start(), dialect)?;
        let order = self.compare(&bound);
        let is_comparable = dialect == Dialect::Semver
            || self.prerelease.is_empty()
            || (!bound.prerelease.is_empty() && self.padded(3).eq(bound.padded(3)));
        Some(match operator {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            ">" => is_comparable && order.is_gt(),
            "<" => is_comparable && order.is_lt(),
            ">=" => is_comparable && order.is_ge(),
            "<=" => is_comparable && order.is_le(),
            _ => dialect == Dialect::Version && is_comparable && order.is_ge() && self.is_in_series_of(&bound),
        })
    }

    /// The rest of `~>`: only the last number that the bound states may be higher.
    fn is_in_series_of(&self, bound: &Version<'_>) -> bool {
        let (own, theirs) = (Vec::from_iter(self.padded(3)), Vec::from_iter(bound.padded(3)));
        let (fixed, last) = (bound.numbers.len() - 1, theirs.len() - 1);
        self.prerelease.is_empty() == bound.prerelease.is_empty()
            && own.len() >= theirs.len()
            && own[..fixed] == theirs[..fixed]
            && own[last] >= theirs[last]
    }

    fn padded(&self, length: usize) -> impl Iterator<Item = i64> {
        self.numbers.iter().copied().chain(std::iter::repeat(0)).take(length.max(self.numbers.len()))
    }

    fn compare(&self, other: &Version<'_>) -> Ordering {
        let length = self.numbers.len().max(other.numbers.len());
        self.padded(length).cmp(other.padded(length)).then_with(|| match (self.prerelease, other.prerelease) {
            // Nomad looks at prereleases only where both sides have as many numbers.
            _ if self.padded(3).count() != other.padded(3).count() => Ordering::Equal,
            ("", "") => Ordering::Equal,
            ("", _) => Ordering::Greater,
            (_, "") => Ordering::Less,
            (own, theirs) => compare_prereleases(own, theirs),
        })
    }
}

/// Numbers come before words. Unlike in SemVer, a further word makes a prerelease earlier: `rc.a` < `rc` < `rc.1`.
fn compare_prereleases(left: &str, right: &str) -> Ordering {
    let (mut left, mut right) = (left.split('.'), right.split('.'));
    let is_number = |part: &str| part.parse::<i64>().is_ok();
    loop {
        let order = match (left.next(), right.next()) {
            (None, None) => return Ordering::Equal,
            (Some(more), None) => is_number(more).cmp(&!is_number(more)),
            (None, Some(more)) => (!is_number(more)).cmp(&is_number(more)),
            (Some(left), Some(right)) => left.parse::<i64>().map_err(|_| left).cmp(&right.parse().map_err(|_| right)),
        };
        if order.is_ne() {
            return order;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_operators_differ_on_prereleases_and_series() {
        for case @ (version, bounds, by_version, by_semver) in [
            ("1.11.3", ">= 1.2, < 2", true, true),
            ("v1.2", "1.2.0", true, true),
            ("1.2.3+ent", "= 1.2.3", true, true),
            ("1.3.0-beta1", ">= 1.2", false, true),
            ("1.3.0-beta.2", "> 1.3.0-beta.1", true, true),
            ("1.3.0-beta.2", "> 1.3.0-beta.10", false, false),
            ("1.3.0rc1", "< 1.3.0rc2", true, false),
            ("1.4.9", "~> 1.2", true, false),
            ("1.3.0", "~> 1.2.3", false, false),
            ("2.0.0", "~> 1.2", false, false),
            ("bookworm", "!= 1", false, false),
            ("1.2", ">= 1,", false, false),
        ] {
            let found = [Dialect::Version, Dialect::Semver].map(|dialect| meets(version, bounds, dialect));
            assert_eq!(found, [by_version, by_semver], "{case:?}");
        }
    }
}
