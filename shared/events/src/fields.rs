//! Reads the fields of a JSON object, with errors that name the field.

use jiff::Timestamp;
use muster_planner::InstanceId;
use serde_json::{Map, Value};

use crate::{NotAnEvent, Result};

/// A JSON object, and what it appears to be.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    what: &'static str,
    object: &'a Map<String, Value>,
}

impl<'a> Fields<'a> {
    pub fn new(what: &'static str, object: &'a Map<String, Value>) -> Self {
        Self { what, object }
    }

    pub fn broken(self, field: &str, problem: &str) -> NotAnEvent {
        NotAnEvent::Broken { what: self.what, problem: format!("`{field}` {problem}") }
    }

    /// A field, unless it is missing or null.
    pub fn get(self, field: &str) -> Option<&'a Value> {
        self.object.get(field).filter(|value| !value.is_null())
    }

    pub fn object(self, field: &str) -> Result<Self> {
        self.read(field, "an object", |value| Some(Self::new(self.what, value.as_object()?)))
    }

    pub fn text(self, field: &str) -> Result<&'a str> {
        self.read(field, "a string", Value::as_str)
    }

    /// The name of a group or a hook. Its length is bounded, as it goes into the table's keys.
    pub fn name(self, field: &str) -> Result<&'a str> {
        let fits = |name: &&str| (1..=255).contains(&name.chars().count());
        self.read(field, "a name of 1 to 255 characters", |value| value.as_str().filter(fits))
    }

    pub fn instance(self, field: &str) -> Result<InstanceId> {
        self.read(field, "an instance id such as i-0123456789abcdef0", instance)
    }

    pub fn time(self, field: &str) -> Result<Timestamp> {
        self.read(field, "a time such as 2026-01-31T12:00:00Z", |value| value.as_str()?.parse().ok())
    }

    pub fn read<T>(self, field: &str, expected: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        let value = self.get(field).ok_or_else(|| self.broken(field, "is missing"))?;
        read(value).ok_or_else(|| self.broken(field, &format!("is not {expected}")))
    }
}

pub(crate) fn instance(value: &Value) -> Option<InstanceId> {
    value.as_str()?.parse().ok()
}

pub(crate) fn as_object(value: &Value) -> Result<&Map<String, Value>> {
    let other = match value {
        Value::Object(object) => return Ok(object),
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
    };
    Err(NotAnEvent::NotAnObject(other))
}
