//! Nomad's constraint operators.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, HashMap},
};

use regex_lite::Regex;

use super::version::{self, Dialect};
use crate::workload::{Constraint, NodeSpec, property_name};

/// Why the model cannot be sure of an answer.
pub type Doubt = &'static str;

/// Evaluates constraints, and compiles each regular expression once.
#[derive(Default)]
pub struct Matcher(HashMap<String, Option<Regex>>);

impl Matcher {
    /// Whether the node meets the constraint.
    pub fn meets(&mut self, node: &NodeSpec, constraint: &Constraint) -> Result<bool, Doubt> {
        self.compare(resolve(node, &constraint.left), &constraint.operator, resolve(node, &constraint.right))
    }

    /// Applies an operator. `None` is a property that is not set.
    pub fn compare(&mut self, left: Option<&str>, operator: &str, right: Option<&str>) -> Result<bool, Doubt> {
        let (left, right) = match (operator, left, right) {
            ("is_set", ..) => return Ok(left.is_some()),
            ("is_not_set", ..) => return Ok(left.is_none()),
            ("!=" | "not", ..) => return Ok(left.unwrap_or_default() != right.unwrap_or_default()),
            (_, Some(left), Some(right)) => (left, right),
            _ => return Ok(false),
        };
        Ok(match operator {
            "=" | "==" | "is" => left == right,
            "<" | "<=" | ">" | ">=" => is_ordered(order(left, right), operator),
            "version" => version::meets(left, right, Dialect::Version),
            "semver" => version::meets(left, right, Dialect::Semver),
            "regexp" => self.is_match(right, left).ok_or("a regular expression uses syntax that only Go reads")?,
            "set_contains" | "set_contains_all" => set(right).is_subset(&set(left)),
            "set_contains_any" => !set(right).is_disjoint(&set(left)),
            _ => return Err("a constraint has an operator that this release does not know"),
        })
    }

    fn is_match(&mut self, pattern: &str, text: &str) -> Option<bool> {
        // Go reads these escapes differently, and ignores case beyond ASCII.
        let may_differ = [r"\<", r"\>", r"\b{"].iter().any(|escape| pattern.contains(escape))
            || (pattern.contains("(?") && !(pattern.is_ascii() && text.is_ascii()));
        let regex = self.0.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
        regex.as_ref().filter(|_| !may_differ).map(|regex| regex.is_match(text))
    }
}

/// The value of one side of a constraint, or `None` if the node lacks the property.
pub fn resolve<'a>(node: &'a NodeSpec, side: &'a str) -> Option<&'a str> {
    property_name(side).map_or(Some(side), |name| node.properties.get(name).map(String::as_str))
}

/// Whether an order, if there is one, satisfies a comparing operator.
pub fn is_ordered(order: Option<Ordering>, operator: &str) -> bool {
    order.is_some_and(|order| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        "!=" | "not" => order.is_ne(),
        _ => order.is_eq(),
    })
}

/// As integers, or else as floats, or else as text.
fn order(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return Some(left.cmp(&right));
    }
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => left.partial_cmp(&right),
        _ => Some(left.cmp(right)),
    }
}

fn set(list: &str) -> BTreeSet<&str> {
    list.split(',').map(str::trim).collect()
}

/// Matches as Nomad does for datacenters and namespaces: `*` stands for any text, and nothing else is special.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_may_mean_something_else_to_nomad_is_doubted() {
        let mut matcher = Matcher::default();
        for (text, operator, pattern) in
            [("é", "regexp", r"\pL"), ("<a", "regexp", r"\<a"), ("É", "regexp", "(?i)é"), ("a", "sounds_like", "a")]
        {
            assert!(matcher.compare(Some(text), operator, Some(pattern)).is_err(), "{pattern}");
        }
        assert_eq!(matcher.compare(Some("Web-7"), "regexp", Some(r"(?i)b-\d$")), Ok(true));
    }

    #[test]
    fn a_star_is_any_text() {
        for (pattern, is_match) in
            [("*", true), ("eu-*", true), ("*-1*a", true), ("eu-west-1a*a", false), ("eu", false), ("e?-*", false)]
        {
            assert_eq!(matches_glob(pattern, "eu-west-1a"), is_match, "{pattern}");
        }
    }
}
