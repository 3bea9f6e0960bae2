//! How a cluster's records lie in the table.
//!
//! `pk` is the cluster's name and `sk` says what the item is. `schema` is the version of its layout, and the other
//! attributes are the fields of the type stored.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;
use jiff::Timestamp;
use muster_planner::{Breaker, Member, Notice, Pool};
use muster_reconciler::ports::Lease;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(super) type Item = HashMap<String, AttributeValue>;

/// The layout that this release writes, and the newest that it reads.
pub(super) const SCHEMA: u64 = 1;

/// A type that is stored as an item.
pub(super) trait Stored: Serialize + DeserializeOwned {
    /// How its sort key starts.
    const PREFIX: &str;

    /// The rest of its sort key.
    fn name(&self) -> String {
        String::new()
    }

    fn sort_key(&self) -> String {
        format!("{}{}", Self::PREFIX, self.name())
    }
}

impl Stored for Member {
    const PREFIX: &str = "member#";

    fn name(&self) -> String {
        self.instance.to_string()
    }
}

impl Stored for Pool {
    const PREFIX: &str = "pool#";

    fn name(&self) -> String {
        self.name.to_string()
    }
}

impl Stored for Notice {
    const PREFIX: &str = "notice#";

    fn name(&self) -> String {
        self.key()
    }
}

impl Stored for Breaker {
    const PREFIX: &str = "breaker#";

    fn name(&self) -> String {
        self.group.to_string()
    }
}

/// The [`Lease`], as it is stored.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredLease {
    pub epoch: u64,
    pub holder: String,
    pub until: Timestamp,
    /// When it was written, which tells an operator that the function runs.
    #[serde(default)]
    pub at: Option<Timestamp>,
}

impl Stored for StoredLease {
    const PREFIX: &str = "lease";
}

impl From<Lease> for StoredLease {
    fn from(Lease { epoch, holder, until }: Lease) -> Self {
        Self { epoch, holder, until, at: Some(Timestamp::now()) }
    }
}

impl From<StoredLease> for Lease {
    fn from(StoredLease { epoch, holder, until, .. }: StoredLease) -> Self {
        Self { epoch, holder, until }
    }
}

/// The counter that wakes the lease's holder.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Wake {
    pub counter: u64,
}

impl Stored for Wake {
    const PREFIX: &str = "wake";
}

/// An operator's order to start nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Pause {
    pub since: Timestamp,
}

impl Stored for Pause {
    const PREFIX: &str = "pause";
}

/// Why an item cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("the item has schema {0}, from a newer release of Muster; deploy that release again")]
    Newer(u64),
    #[error("the item is damaged ({0:.200}); mend or delete it")]
    Damaged(String),
}

pub(super) fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

pub(super) fn key(cluster: &str, sort_key: &str) -> Item {
    let attribute = |name: &str, text: &str| (name.to_owned(), AttributeValue::S(text.to_owned()));
    Item::from([attribute("pk", cluster), attribute("sk", sort_key)])
}

pub(super) fn sort_key(item: &Item) -> &str {
    item.get("sk").and_then(|key| key.as_s().ok()).map_or("", String::as_str)
}

pub(super) fn encode<T: Stored>(cluster: &str, value: &T) -> Result<Item, serde_dynamo::Error> {
    let mut item: Item = serde_dynamo::to_item(value)?;
    item.extend(key(cluster, &value.sort_key()));
    item.insert("schema".to_owned(), number(SCHEMA));
    Ok(item)
}

pub(super) fn decode<T: Stored>(item: Item) -> Result<T, Unreadable> {
    check_schema(&item)?;
    let found_under = sort_key(&item).to_owned();
    let value: T = serde_dynamo::from_item(item).map_err(|error| Unreadable::Damaged(error.to_string()))?;
    // Otherwise a change to this value would be written to another item.
    match value.sort_key() {
        own if own == found_under => Ok(value),
        own => Err(Unreadable::Damaged(format!("its content belongs under {own}"))),
    }
}

pub(super) fn check_schema(item: &Item) -> Result<(), Unreadable> {
    match item.get("schema").and_then(|schema| schema.as_n().ok()?.parse().ok()) {
        Some(..=SCHEMA) => Ok(()),
        Some(newer) => Err(Unreadable::Newer(newer)),
        None => Err(Unreadable::Damaged("its schema is not a whole number".to_owned())),
    }
}

/// No less than the bytes that DynamoDB counts for the item.
pub(super) fn size(item: &Item) -> usize {
    item.iter().map(|(name, value)| name.len() + value_size(value)).sum()
}

fn value_size(value: &AttributeValue) -> usize {
    const OVERHEAD: usize = 4;
    let content = match value {
        AttributeValue::S(text) | AttributeValue::N(text) => text.len(),
        AttributeValue::L(values) => values.iter().map(value_size).sum(),
        AttributeValue::M(item) => size(item),
        _ => 0,
    };
    OVERHEAD + content
}
