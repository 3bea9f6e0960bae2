//! The body of an answer.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use crate::request::Envelope;

const MAX_BODY_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 1024;
/// Starts the id that a failed Create is given, by which the Delete that follows is known.
const NEVER_CREATED: &str = "never-created:";
const CUT: char = '…';

/// A resource that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    id: String,
    attributes: BTreeMap<&'static str, String>,
    warning: Option<String>,
}

impl Resource {
    /// `id` is what `Ref` gives. A new one, in an update, has CloudFormation delete the old.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), attributes: BTreeMap::new(), warning: None }
    }

    /// Adds what `Fn::GetAtt` can read.
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.attributes.insert(name, value.into());
        self
    }

    /// Adds words for the log and the answer's reason.
    pub fn warn(self, warning: Option<String>) -> Self {
        warning.iter().for_each(|warning| tracing::warn!(id = self.id, "{warning}"));
        Self { warning, ..self }
    }
}

pub(crate) fn was_never_created(id: &str) -> bool {
    id.starts_with(NEVER_CREATED)
}

pub(crate) fn body(envelope: &Envelope, outcome: Result<Resource>) -> Value {
    let start = |status: &str, id: &str| {
        json!({
            "Status": status,
            "PhysicalResourceId": id,
            "StackId": envelope.stack_id,
            "RequestId": envelope.request_id,
            "LogicalResourceId": envelope.logical_id,
        })
    };
    let error = match outcome {
        Ok(Resource { id, attributes, warning }) => {
            let mut body = start("SUCCESS", &id);
            body["Data"] = json!(attributes);
            let body = warning.into_iter().fold(body, |body, warning| with_reason(body, &warning));
            if fits(&body) && (1..=MAX_ID_BYTES).contains(&id.len()) {
                return body;
            }
            anyhow!("the resource's id and attributes do not fit CloudFormation's {MAX_BODY_BYTES} bytes")
        }
        Err(error) => error,
    };
    // A failed update keeps its id, so that nothing is replaced.
    let id = envelope.physical_id.clone().unwrap_or_else(|| format!("{NEVER_CREATED}{}", envelope.request_id));
    with_reason(start("FAILED", &id), &format!("{error:#}"))
}

fn fits(body: &Value) -> bool {
    body.to_string().len() <= MAX_BODY_BYTES
}

/// Adds as much of the reason as fits once it is escaped.
fn with_reason(mut body: Value, reason: &str) -> Value {
    body["Reason"] = json!(reason);
    if fits(&body) {
        return body;
    }
    let ends: Vec<_> = reason.char_indices().map(|(end, _)| end).take(MAX_BODY_BYTES).collect();
    let mut cut_at = |end: usize| {
        body["Reason"] = json!(format!("{}{CUT}", &reason[..end]));
        fits(&body)
    };
    let fitting = ends.partition_point(|&end| cut_at(end));
    cut_at(ends[..fitting].last().copied().unwrap_or_default());
    body
}
