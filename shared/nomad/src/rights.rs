//! What a token may do in each namespace.

use std::collections::{BTreeMap, BTreeSet};

use muster_planner::placement::matches_glob;

/// The capabilities for each namespace pattern, or `None` for a token that may do everything.
///
/// Nomad merges the rules that have the same pattern, where a denial wins, and then applies only the closest pattern.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Rights(Option<BTreeMap<String, BTreeSet<String>>>);

impl Rights {
    /// The rights that these rules give, each a pattern with its capabilities.
    pub fn of(rules: impl Iterator<Item = (String, Vec<String>)>) -> Self {
        let mut merged = BTreeMap::from([("*".to_owned(), BTreeSet::new())]);
        for (pattern, capabilities) in rules {
            merged.entry(pattern).or_default().extend(capabilities);
        }
        Self(Some(merged))
    }

    pub fn allow(&self, namespace: &str, capability: &str) -> bool {
        let Some(rules) = &self.0 else { return true };
        let matching = rules.iter().filter(|(pattern, _)| matches_glob(pattern, namespace));
        let closest = matching
            .min_by_key(|(pattern, _)| (*pattern != namespace, namespace.len() - pattern.replace('*', "").len()));
        closest.is_some_and(|(_, capabilities)| grants(capabilities, capability))
    }

    /// A namespace pattern that has none of the capabilities, if there is one.
    pub fn lacking(&self, any_of: &[&str]) -> Option<&str> {
        let mut rules = self.0.iter().flatten();
        rules.find(|(_, own)| !any_of.iter().any(|wanted| grants(own, wanted))).map(|(pattern, _)| pattern.as_str())
    }
}

fn grants(capabilities: &BTreeSet<String>, capability: &str) -> bool {
    capabilities.contains(capability) && !capabilities.contains("deny")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_closest_pattern_counts() {
        let rules = [("*", "scale-job"), ("team-*", "read-job"), ("team-web*", "scale-job"), ("team-web-eu", "deny")];
        let rights = Rights::of(rules.into_iter().map(|(pattern, right)| (pattern.into(), vec![right.into()])));
        let allowed = ["default", "team-db", "team-web-us", "team-web-eu"].map(|name| rights.allow(name, "scale-job"));
        assert_eq!(allowed, [true, false, true, false]);
        assert_eq!(rights.lacking(&["scale-job"]), Some("team-*"));
    }
}
