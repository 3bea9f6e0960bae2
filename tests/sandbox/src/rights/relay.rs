//! Holds the `muster` command to its documented rights at a CloudFormation or S3 that knows nothing of IAM.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use reqwest::Client;

use super::{Request, Role};
use crate::{Aws, aws::arn, cluster::plain_client};

/// An endpoint that passes on to `upstream` those calls that the manual allows the command that makes them.
pub async fn relay_allowed(aws: &Aws, upstream: &str) -> Result<String> {
    let (upstream, client) = (upstream.to_owned(), plain_client()?);
    let answer = move |call: Parts, body: Bytes| async move {
        relay(&client, &upstream, call, body).await.map_err(|error| refusal("InvalidAction", &format!("{error:#}")))
    };
    aws.site().serve(Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).await
}

async fn relay(client: &Client, upstream: &str, call: Parts, body: Bytes) -> Result<Response> {
    let token = call.headers.get("x-amz-security-token").context("the call has no session token")?;
    let role = Role::of_session(token.to_str()?).context("the caller is no operator")??;
    if let Some(Request { action, .. }) = role.first_denied(&[question(&call, &body)?]).await? {
        return Ok(refusal("AccessDenied", &format!("{} is not authorized to perform: {action}", role.name())));
    }
    let request = client.request(call.method, format!("{upstream}{}", call.uri)).headers(call.headers);
    let answer = request.body(body).send().await?;
    Ok((answer.status(), answer.headers().clone(), answer.bytes().await?).into_response())
}

/// What IAM is asked about the call.
fn question(call: &Parts, body: &[u8]) -> Result<Request> {
    let path = call.uri.path().trim_matches('/');
    let at_s3 = |action: &str| (format!("s3:{action}"), format!("arn:aws:s3:::{path}"));
    let (action, resource) = match (&call.method, path.contains('/')) {
        (&Method::HEAD, false) => at_s3("ListBucket"),
        (&Method::HEAD | &Method::GET, true) => at_s3("GetObject"),
        (&Method::PUT, true) => at_s3("PutObject"),
        (&Method::POST, false) => {
            let (_, action) = form_urlencoded::parse(body).find(|(key, _)| key == "Action").context("no Action")?;
            // The manual gives its rights for all stacks, so it does not matter which this is.
            (format!("cloudformation:{action}"), arn("cloudformation", "stack/any/id"))
        }
        (method, _) => bail!("it is not known which right {method} /{path} needs"),
    };
    Ok(Request { action, resource, context: BTreeMap::new() })
}

fn refusal(code: &str, message: &str) -> Response {
    let error =
        format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>");
    (StatusCode::FORBIDDEN, error).into_response()
}
