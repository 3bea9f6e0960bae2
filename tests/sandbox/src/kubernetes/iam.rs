//! A stand-in for EKS's check of a token, by the rules of aws-iam-authenticator and of Signature Version 4.

use std::{collections::BTreeMap, time::SystemTime};

use anyhow::{Context, Result, ensure};
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use axum::{Json, Router, routing::post};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use reqwest::Url;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Kubernetes;
use crate::{Aws, REGION};

/// The one access key that has an access entry, and the secret of every key in the sandbox.
const ENTRY: &str = "lifecycle-kubernetes";
const SECRET: &str = "sandbox";
const LIFETIME: SignedDuration = SignedDuration::from_mins(15);

/// Serves the API server's token reviews, and gives the URL.
pub async fn serve(aws: &Aws) -> Result<String> {
    let review = async |Json(mut review): Json<Value>| {
        review["status"] = match check(review["spec"]["token"].as_str().unwrap_or_default()) {
            Ok(()) => json!({ "authenticated": true, "user": { "username": ENTRY, "groups": ["muster"] } }),
            Err(why) => json!({ "authenticated": false, "error": why.to_string() }),
        };
        Json(review)
    };
    aws.site().serve(Router::new().route("/", post(review))).await
}

fn check(token: &str) -> Result<()> {
    let url = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").context("it has no prefix")?)?;
    let (url, host) = (Url::parse(str::from_utf8(&url)?)?, format!("sts.{REGION}.amazonaws.com"));
    ensure!((url.scheme(), url.host_str(), url.path()) == ("https", Some(&host), "/"), "it is no call to STS");
    let query = BTreeMap::from_iter(url.query_pairs());
    let field = |name: &str| query.get(name).map(|value| value.as_ref()).with_context(|| format!("it lacks {name}"));
    ensure!(field("Action")? == "GetCallerIdentity" && field("X-Amz-Expires")?.parse::<u32>()? <= 900);
    ensure!(field("X-Amz-SignedHeaders")? == "host;x-k8s-aws-id", "the cluster's name is not signed");
    let date = field("X-Amz-Date")?;
    let signed = DateTime::strptime("%Y%m%dT%H%M%SZ", date)?.to_zoned(TimeZone::UTC)?.timestamp();
    ensure!(Timestamp::now() < signed + LIFETIME, "it has expired");
    let (key, scope) = field("X-Amz-Credential")?.split_once('/').context("it has no scope")?;

    let mut pairs =
        Vec::from_iter(url.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("X-Amz-Signature=")));
    pairs.sort_unstable();
    let (pairs, cluster) = (pairs.join("&"), Kubernetes::EKS_NAME);
    let request = format!("GET\n/\n{pairs}\nhost:{host}\nx-k8s-aws-id:{cluster}\n\nhost;x-k8s-aws-id\n{}", digest(""));
    let text = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", digest(&request));
    let signature =
        calculate_signature(generate_signing_key(SECRET, SystemTime::from(signed), REGION, "sts"), text.as_bytes());
    ensure!(field("X-Amz-Signature")? == signature, "the signature does not match");
    ensure!(key == ENTRY, "{key} has no access entry");
    Ok(())
}

fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
