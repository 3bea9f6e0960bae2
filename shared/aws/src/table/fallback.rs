//! Reads a member that holds a role, course, scope or verdict of a later release. The stored value is kept by
//! [`super::later`].
//!
//! A hook of an unknown kind has no fallback, since either guess could release a busy instance.

use aws_sdk_dynamodb::types::AttributeValue::{self, Bool, L, M, Null, S};
use muster_planner::{HookDestination, Role, Scope, Verdict};
use serde::de::DeserializeOwned;

use super::item::Item;

/// Puts the most cautious value that this release knows in the place of each that it does not.
pub(super) fn for_member(member: &mut Item) {
    // As in a group whose role tag cannot be read: no node is touched until the group's tags name known roles.
    if matches!(member.get("roles"), Some(L(roles)) if roles.iter().any(is_unknown::<Role>)) {
        member.extend([("roles".to_owned(), L(Vec::new())), ("managed".to_owned(), Bool(false))]);
    }
    // System tasks are then stopped only once the others are seen to have ended.
    if let Some(M(evacuation)) = member.get_mut("evacuation") {
        replace_unknown::<Scope>(evacuation, "scope", S("work".to_owned()));
    }
    let Some(L(hooks)) = member.get_mut("hooks") else { return };
    for hook in hooks {
        let M(hook) = hook else { continue };
        // The launch is gated in full, or the node drained in full.
        replace_unknown::<HookDestination>(hook, "course", S("usual".to_owned()));
        // The hook is over, whatever the answer was.
        if let Some(M(end)) = hook.get_mut("end") {
            replace_unknown::<Verdict>(end, "verdict", Null(true));
        }
    }
}

fn replace_unknown<T: DeserializeOwned>(object: &mut Item, name: &str, fallback: AttributeValue) {
    if let Some(value) = object.get_mut(name).filter(|value| is_unknown::<T>(value)) {
        *value = fallback;
    }
}

/// Anything but text is damage, and not a later release's value.
fn is_unknown<T: DeserializeOwned>(value: &AttributeValue) -> bool {
    value.is_s() && serde_dynamo::from_attribute_value::<_, T>(value.clone()).is_err()
}
