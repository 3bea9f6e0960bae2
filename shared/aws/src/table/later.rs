//! Keeps what a later release has stored when this one writes an item back, so that a rollback loses nothing.
//!
//! It is a three-way merge. `stored` is the item in the table, `known` is that item decoded and encoded again, and
//! `new` is what this release wants to write. Wherever `new` equals `known`, this release has changed nothing, and
//! what is stored stays: fields that it has no name for, and values that it read as a fallback.

use aws_sdk_dynamodb::types::AttributeValue::{self, L, M};

use super::item::Item;

/// The fields that say which variant of an enum an object is. Its other fields mean nothing in another variant.
const VARIANT_FIELDS: [&str; 2] = ["code", "risk"];

/// Whether writing `known` would lose anything of `stored`.
pub(super) fn has_more(stored: &Item, known: &Item) -> bool {
    stored.iter().any(|(name, stored)| known.get(name).is_none_or(|known| value_has_more(stored, known)))
}

fn value_has_more(stored: &AttributeValue, known: &AttributeValue) -> bool {
    match (stored, known) {
        (M(stored), M(known)) => has_more(stored, known),
        (L(stored), L(known)) if stored.len() == known.len() => {
            stored.iter().zip(known).any(|(stored, known)| value_has_more(stored, known))
        }
        _ => stored != known,
    }
}

pub(super) fn merge(stored: &Item, known: &Item, mut new: Item) -> Item {
    for (name, stored) in stored {
        let merged = match (known.get(name), new.remove(name)) {
            (Some(known), Some(new)) => merge_value(stored, known, new),
            (Some(_), None) => continue,
            (None, new) => new.unwrap_or_else(|| stored.clone()),
        };
        new.insert(name.clone(), merged);
    }
    new
}

fn merge_value(stored: &AttributeValue, known: &AttributeValue, new: AttributeValue) -> AttributeValue {
    match (stored, known, new) {
        (_, _, new) if new == *known => stored.clone(),
        (M(stored), M(known), M(new)) if VARIANT_FIELDS.iter().all(|name| known.get(*name) == new.get(*name)) => {
            M(merge(stored, known, new))
        }
        (L(stored), L(known), L(new)) if stored.len() == known.len() => L(merge_list(stored, known, new)),
        (_, _, new) => new,
    }
}

/// Entries are paired by what they are and not by their place, since a history loses its oldest.
fn merge_list(stored: &[AttributeValue], known: &[AttributeValue], new: Vec<AttributeValue>) -> Vec<AttributeValue> {
    // A set of names is sorted as it is read, so only objects are sure to have kept their places.
    let mut unpaired = Vec::from_iter(stored.iter().zip(known).filter(|(_, known)| known.is_m()));
    let merge_entry = |new: AttributeValue| {
        let Some(place) = unpaired.iter().position(|(_, known)| is_same_entry(known, &new)) else { return new };
        let (stored, known) = unpaired.remove(place);
        merge_value(stored, known, new)
    };
    new.into_iter().map(merge_entry).collect()
}

/// A transition never changes, but a hook does: it gets its token, its limit and its end. A later hook of the same
/// name takes its place in the list, and is another entry.
fn is_same_entry(known: &AttributeValue, new: &AttributeValue) -> bool {
    let (M(known), M(new)) = (known, new) else { return false };
    let agree = |name: &str| known.contains_key(name) && known.get(name) == new.get(name);
    let lacked = |name: &str| known.get(name).is_some_and(AttributeValue::is_null);
    // The event that brings the token also corrects the time.
    known == new || (agree("name") && (agree("since") || (lacked("token") && lacked("end"))))
}
