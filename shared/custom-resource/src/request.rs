//! A request, read in two steps: first only what is needed to answer it, so that nothing else can prevent that.

use anyhow::{Context, Result, bail};
use secrecy::SecretString;
use serde_json::Value;

use crate::Properties;

/// What an answer needs.
pub(crate) struct Envelope {
    /// Whoever has it can answer for the resource.
    pub url: SecretString,
    pub stack_id: String,
    pub request_id: String,
    pub logical_id: String,
    pub physical_id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("this is not a custom resource request from CloudFormation: it has no ResponseURL")]
pub(crate) struct NotARequest;

fn text(payload: &Value, field: &str) -> Option<String> {
    payload[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

impl Envelope {
    pub fn read(payload: &Value) -> Result<Self, NotARequest> {
        Ok(Self {
            url: text(payload, "ResponseURL").ok_or(NotARequest)?.into(),
            stack_id: text(payload, "StackId").unwrap_or_default(),
            request_id: text(payload, "RequestId").unwrap_or_default(),
            logical_id: text(payload, "LogicalResourceId").unwrap_or_default(),
            physical_id: text(payload, "PhysicalResourceId"),
        })
    }
}

pub(crate) enum Action {
    Apply,
    Delete(String),
}

/// What CloudFormation asks of a resource.
#[derive(Debug, Clone)]
pub struct Request {
    /// Such as `Custom::AmiLookup`.
    pub resource_type: String,
    /// The stack's ARN.
    pub stack_id: String,
    /// The resource's name in its template.
    pub logical_id: String,
    /// Its physical id, unless it is being created.
    pub physical_id: Option<String>,
    properties: Value,
    old_properties: Value,
}

impl Request {
    pub(crate) fn read(envelope: &Envelope, payload: &Value) -> Result<(Action, Self)> {
        let id = || envelope.physical_id.clone().context("the request has no PhysicalResourceId");
        let (action, physical_id) = match payload["RequestType"].as_str() {
            Some("Create") => (Action::Apply, None),
            Some("Update") => (Action::Apply, Some(id()?)),
            Some("Delete") => (Action::Delete(id()?), Some(id()?)),
            _ => bail!("RequestType is not Create, Update or Delete"),
        };
        let request = Self {
            resource_type: text(payload, "ResourceType").unwrap_or_default(),
            stack_id: envelope.stack_id.clone(),
            logical_id: envelope.logical_id.clone(),
            physical_id,
            properties: payload["ResourceProperties"].clone(),
            old_properties: payload["OldResourceProperties"].clone(),
        };
        Ok((action, request))
    }

    /// The properties that it is to have.
    pub fn properties(&self) -> Properties<'_> {
        Properties::new(&self.properties)
    }

    /// Those that it had, in an update. In a rollback they are the ones that failed.
    pub fn old_properties(&self) -> Properties<'_> {
        Properties::new(&self.old_properties)
    }

    /// The stack's partition, such as `aws-cn`.
    pub fn partition(&self) -> &str {
        self.stack_id.split(':').nth(1).unwrap_or("aws")
    }

    /// The stack's name.
    pub fn stack_name(&self) -> &str {
        self.stack_id.split('/').nth(1).unwrap_or(&self.stack_id)
    }
}
