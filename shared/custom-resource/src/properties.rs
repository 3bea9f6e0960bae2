//! A resource's properties, as people write them and as CloudFormation sends them: every value a string.

use std::{collections::BTreeMap, fmt};

use jiff::SignedDuration;
use muster_planner::parse_duration;
use serde_json::{Map, Value};

/// CloudFormation's own, which it passes on with the rest.
const RESERVED: [&str; 2] = ["ServiceToken", "ServiceTimeout"];

/// All that is wrong with a resource's properties, so that one failed deployment shows it all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct BadProperties(Vec<String>);

/// Reads properties one by one. A bad one reads as absent, and [`Self::finish`] reports it.
///
/// A blank value counts as absent, which is how a template passes on a parameter that was left out.
pub struct Properties<'a> {
    given: Option<&'a Map<String, Value>>,
    known: Vec<&'static str>,
    problems: Vec<String>,
}

impl<'a> Properties<'a> {
    /// Reads a JSON object. Anything else has no properties.
    pub fn new(given: &'a Value) -> Self {
        Self { given: given.as_object(), known: RESERVED.into(), problems: Vec::new() }
    }

    /// Text exactly as it was given, such as a script.
    pub fn verbatim(&mut self, name: &'static str) -> Option<String> {
        let value = self.get(name)?;
        let text = scalar(value).or_else(|| self.reject(name, "must be one value, not a list or a map"))?;
        (!text.trim().is_empty()).then_some(text)
    }

    /// Text, without the spaces around it.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.verbatim(name).map(|text| text.trim().to_owned())
    }

    /// Text as `parse` reads it.
    pub fn parsed<T, E: fmt::Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.text(name)?;
        parse(&text).map_or_else(|why| self.reject(name, why), Some)
    }

    /// `true` or `false`, in any case, or `yes` or `no`.
    pub fn flag(&mut self, name: &'static str) -> Option<bool> {
        self.parsed(name, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        })
    }

    /// A duration longer than zero, such as `90s`. A bare number is seconds, as elsewhere in CloudFormation.
    pub fn duration(&mut self, name: &'static str) -> Option<SignedDuration> {
        self.parsed(name, |text| {
            let unit = if text.bytes().all(|byte| byte.is_ascii_digit()) { "s" } else { "" };
            let duration = parse_duration(&format!("{text}{unit}")).map_err(|why| why.to_string())?;
            if duration.is_zero() { Err("must be longer than zero".to_owned()) } else { Ok(duration) }
        })
    }

    /// A list, or a string with commas, of items as `parse` reads them.
    pub fn list<T, E: fmt::Display>(&mut self, name: &'static str, parse: impl Fn(&str) -> Result<T, E>) -> Vec<T> {
        let values = match self.get(name) {
            Some(Value::Array(values)) => values.as_slice(),
            value => value.map_or(&[][..], std::slice::from_ref),
        };
        let texts: Option<Vec<_>> = values.iter().map(scalar).collect();
        let texts = texts.or_else(|| self.reject(name, "must be a list of plain values")).unwrap_or_default();
        let items = texts.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|item| !item.is_empty());
        items.filter_map(|item| parse(item).map_or_else(|why| self.reject(name, why), Some)).collect()
    }

    /// A map, or a list of `key=value`.
    pub fn map(&mut self, name: &'static str) -> BTreeMap<String, String> {
        let pair = |key: &str, value: &str| (key.trim().to_owned(), value.trim().to_owned());
        let Some(Value::Object(entries)) = self.get(name) else {
            let split = |item: &str| {
                item.split_once('=').map(|(key, value)| pair(key, value)).ok_or("must be a map, or a list of key=value")
            };
            return self.list(name, split).into_iter().collect();
        };
        let pairs: Option<_> = entries.iter().map(|(key, value)| Some(pair(key, &scalar(value)?))).collect();
        pairs.or_else(|| self.reject(name, "must map each key to one value")).unwrap_or_default()
    }

    /// Notes what is wrong with a property.
    pub fn reject<T>(&mut self, name: &str, why: impl fmt::Display) -> Option<T> {
        self.problems.push(format!("{name}: {why}"));
        None
    }

    /// Whether a property has a value, good or bad.
    pub fn is_given(&mut self, name: &'static str) -> bool {
        self.get(name).is_some_and(|value| match value {
            Value::Array(values) => values.iter().any(|value| !is_blank(value)),
            value => !is_blank(value),
        })
    }

    /// Like [`Self::finish`], for a `value` that is absent only if a property has been rejected.
    pub fn finish_with<T>(self, value: Option<T>) -> Result<T, BadProperties> {
        self.finish()?;
        value.ok_or_else(|| BadProperties(vec!["a required property is missing".into()]))
    }

    /// Fails if any property was bad, or is unknown.
    pub fn finish(self) -> Result<(), BadProperties> {
        let names = self.given.into_iter().flat_map(Map::keys);
        let unknown = names.filter(|name| !self.known.contains(&name.as_str())).map(|name| {
            let nearest = nearest(name, self.known.iter().copied()).unwrap_or_default();
            format!("{name:?} is not a property; did you mean {nearest}?")
        });
        let mut problems: Vec<_> = unknown.chain(self.problems).collect();
        problems.dedup();
        if problems.is_empty() { Ok(()) } else { Err(BadProperties(problems)) }
    }

    fn get(&mut self, name: &'static str) -> Option<&'a Value> {
        self.known.push(name);
        self.given?.get(name).filter(|value| !value.is_null())
    }
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.split(',').all(|item| item.trim().is_empty()))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// The name that `written` most resembles.
pub fn nearest<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = format!("{written:.64}").to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&written, &name.to_lowercase());
    names.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
