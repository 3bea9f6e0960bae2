//! Each instance's metadata service, which as with IMDSv2 answers only those who have fetched a token.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode},
};
use serde_json::json;

use super::Front;
use crate::{REGION, lock};

pub async fn answer(
    State(front): State<Arc<Front>>,
    Path((id, path)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    let address = lock(&front.world).machine(&id).ok_or(StatusCode::NOT_FOUND)?.host.address();
    let token = format!("token-of-{id}");
    if method == Method::PUT && path == "api/token" {
        let has_lifetime = headers.contains_key("x-aws-ec2-metadata-token-ttl-seconds");
        return has_lifetime.then_some(token).ok_or(StatusCode::BAD_REQUEST);
    }
    if headers.get("x-aws-ec2-metadata-token").is_none_or(|shown| *shown != token) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    Ok(match path.as_str() {
        "meta-data/instance-id" => id,
        "meta-data/local-ipv4" => address.to_string(),
        "meta-data/placement/region" => REGION.into(),
        "meta-data/iam/security-credentials/" => "node".into(),
        "meta-data/iam/security-credentials/node" => {
            json!({ "AccessKeyId": id, "SecretAccessKey": "sandbox", "Token": "sandbox" }).to_string()
        }
        _ => return Err(StatusCode::NOT_FOUND),
    })
}
