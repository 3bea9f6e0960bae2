//! The bucket in which CloudFormation waits for a custom resource's answer.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_LENGTH, CONTENT_TYPE},
    },
};
use serde_json::Value;

use super::Front;
use crate::lock;

pub async fn take(
    State(front): State<Arc<Front>>,
    Path(key): Path<String>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    if headers.get(CONTENT_TYPE).is_some_and(|kind| !kind.is_empty()) || !headers.contains_key(CONTENT_LENGTH) {
        return StatusCode::FORBIDDEN;
    }
    let answer: Value = serde_json::from_str(&body).unwrap_or_default();
    let has = |field: &str| answer[field].as_str().is_some_and(|text| !text.is_empty());
    let is_whole = ["PhysicalResourceId", "StackId", "RequestId", "LogicalResourceId"].into_iter().all(has);
    if body.len() > 4096
        || !is_whole
        || !(answer["Status"] == "SUCCESS" || answer["Status"] == "FAILED" && has("Reason"))
    {
        lock(&front.violations).push(format!("CloudFormation would not take the answer {body}"));
    }
    lock(&front.world).answers.insert(key, answer);
    StatusCode::OK
}
