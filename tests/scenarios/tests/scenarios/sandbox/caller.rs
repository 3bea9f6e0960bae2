//! Calls the front by hand, so that these tests can send what an SDK would not.

use anyhow::Result;
use muster_sandbox::{Aws, plain_client};
use serde_json::Value;

/// Sends a form to Auto Scaling, and gives the status and the XML.
pub async fn auto_scaling(aws: &Aws, form: &str) -> Result<(u16, String)> {
    post(aws, "autoscaling", "", format!("Version=2011-01-01&{form}")).await
}

/// Sends `DescribeInstances` with these parameters.
pub async fn describe_instances(aws: &Aws, form: &str) -> Result<(u16, String)> {
    post(aws, "ec2", "", format!("Version=2016-11-15&Action=DescribeInstances&{form}")).await
}

pub async fn ssm(aws: &Aws, action: &str, request: Value) -> Result<Value> {
    Ok(serde_json::from_str(&post(aws, "ssm", &format!("AmazonSSM.{action}"), request.to_string()).await?.1)?)
}

pub async fn dynamodb(aws: &Aws, action: &str, request: Value) -> Result<Value> {
    let target = format!("DynamoDB_20120810.{action}");
    Ok(serde_json::from_str(&post(aws, "dynamodb", &target, request.to_string()).await?.1)?)
}

/// The text of every element of this name.
pub fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    xml.split(&format!("<{name}>")).skip(1).filter_map(|rest| rest.split('<').next()).collect()
}

pub async fn post(aws: &Aws, service: &str, target: &str, body: String) -> Result<(u16, String)> {
    let credential = format!("sandbox/20000101/us-east-1/{service}/aws4_request");
    let client = plain_client()?;
    let response = client
        .post(aws.endpoint())
        .header("authorization", format!("AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host, Signature=0"))
        .header(
            "content-type",
            if target.is_empty() { "application/x-www-form-urlencoded" } else { "application/x-amz-json-1.0" },
        )
        .header("x-amz-date", "20000101T000000Z")
        .header("x-amz-target", target)
        .body(body)
        .send()
        .await?;
    Ok((response.status().as_u16(), response.text().await?))
}
