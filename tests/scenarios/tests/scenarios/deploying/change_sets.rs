//! `muster deploy` against what MiniStack does not do: early validation, and reads that lag.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use axum::{
    http::{Method, StatusCode},
    response::IntoResponse,
};
use muster_sandbox::{Aws, Ran, plain_client, rights::relay_allowed};

use super::{SMALL, STACK, release};
use crate::connection::{Call, StandIn};

/// An action's result as XML, or else an error's code and message.
type Reply = Result<String, (&'static str, &'static str)>;

const NO_STACK: Reply = Err(("ValidationError", "Stack with id muster-blue does not exist"));
const FAILED_VALIDATION: &str = "<Status>FAILED</Status><StatusReason>The following hook(s)/validation failed: \
    [AWS::EarlyValidation::ResourceExistenceCheck].</StatusReason>";

fn action(call: &Call) -> &str {
    call.body.split('&').find_map(|pair| pair.strip_prefix("Action=")).unwrap_or_default()
}

fn stack(status: &str, outputs: &str) -> Reply {
    Ok(format!("<Stacks><member><StackStatus>{status}</StackStatus><Outputs>{outputs}</Outputs></member></Stacks>"))
}

/// Deploys to a CloudFormation that gives each action its replies in turn, and repeats the last. Returns its actions too.
async fn deploy(flags: &[&str], replies: Vec<(&'static str, Vec<Reply>)>) -> Result<(Ran, Vec<String>)> {
    let made = ("CreateChangeSet", vec![Ok("<Id>set-id</Id><StackId>stack-id</StackId>".into())]);
    let replies = replies.into_iter().chain([made]).map(|(action, replies)| (action, VecDeque::from(replies)));
    let replies = Arc::new(Mutex::new(HashMap::<_, _>::from_iter(replies)));
    let server = StandIn::start(move |call, _| {
        // S3 has the bucket, and takes every upload.
        if call.method != Method::POST {
            return StatusCode::OK.into_response();
        }
        let (action, mut replies) = (action(call), replies.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
        let next = |left: &mut VecDeque<Reply>| if left.len() > 1 { left.pop_front() } else { left.front().cloned() };
        match replies.get_mut(action).and_then(next).unwrap_or(Ok(String::new())) {
            Ok(xml) => {
                format!("<{action}Response><{action}Result>{xml}</{action}Result></{action}Response>").into_response()
            }
            Err((code, message)) => {
                let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
                (StatusCode::BAD_REQUEST, format!("<ErrorResponse>{error}</ErrorResponse>")).into_response()
            }
        }
    })
    .await?;
    let (aws, dist) = (Aws::start().await?, release(SMALL)?);
    let cli = aws.cli().with("AWS_ENDPOINT_URL", &relay_allowed(&aws, &server.url).await?);
    let dist = dist.path().display().to_string();
    let words = ["deploy", "--cluster", "blue", "--dist", &dist, "--bucket", "functions", "--yes"];
    let ran = cli.run(&[&words[..], flags].concat()).await?;
    Ok((ran, server.take_calls().iter().map(|call| action(call).to_owned()).collect()))
}

fn refusing(events: Vec<Reply>) -> Vec<(&'static str, Vec<Reply>)> {
    vec![
        ("DescribeStacks", vec![NO_STACK, NO_STACK, stack("REVIEW_IN_PROGRESS", "")]),
        ("DescribeChangeSet", vec![Ok(FAILED_VALIDATION.into())]),
        ("DescribeEvents", events),
    ]
}

#[tokio::test]
async fn a_failed_validation_is_read_to_its_last_page_before_the_change_set_is_deleted() -> Result<()> {
    let event = |resource, reason, more| {
        Ok(format!(
            "<OperationEvents><member><LogicalResourceId>{resource}</LogicalResourceId>\
             <ValidationStatusReason>{reason}</ValidationStatusReason></member></OperationEvents>{more}"
        ))
    };
    let (first, second) = (event("Queue", "it exists", "<NextToken>2</NextToken>"), event("Logs", "so does it", ""));
    let (ran, actions) = deploy(&[], refusing(vec![Ok(String::new()), first, second])).await?;
    assert!(ran.code == 1 && ran.stderr.contains("set: Queue: it exists; Logs: so does it"), "{}", ran.stderr);
    let end = ["DescribeEvents", "DeleteChangeSet", "DescribeStacks", "DescribeStacks", "DeleteStack"];
    assert!(actions.ends_with(&end.map(String::from)), "{actions:?}");
    Ok(())
}

#[tokio::test]
async fn without_the_right_to_read_why_the_check_is_still_named() -> Result<()> {
    let (ran, actions) = deploy(&[], refusing(vec![Err(("AccessDenied", "no"))])).await?;
    let last = ran.stderr.lines().last().unwrap_or_default();
    assert!(ran.code == 1 && last.contains("ResourceExistenceCheck"), "{}", ran.stderr);
    assert!(ran.stderr.contains("allow the caller cloudformation:DescribeEvents"), "{}", ran.stderr);
    assert!(actions.contains(&"DeleteChangeSet".into()));
    Ok(())
}

#[tokio::test]
async fn lagging_reads_neither_fail_a_deployment_nor_lose_its_outputs() -> Result<()> {
    let events = |statuses: &[&str]| {
        let event = |status| {
            format!(
                "<member><EventId>{status}</EventId><StackName>{STACK}</StackName><LogicalResourceId>{STACK}\
                 </LogicalResourceId><ResourceType>AWS::CloudFormation::Stack</ResourceType>\
                 <ResourceStatus>{status}</ResourceStatus></member>"
            )
        };
        Ok(format!("<StackEvents>{}</StackEvents>", String::from_iter(statuses.iter().map(event))))
    };
    let all = ["CREATE_COMPLETE", "CREATE_IN_PROGRESS", "REVIEW_IN_PROGRESS", "AN_OLD_END"];
    let output = "<member><OutputKey>Table</OutputKey><OutputValue>the-table</OutputValue></member>";
    let replies = vec![
        ("DescribeStacks", vec![NO_STACK, stack("CREATE_IN_PROGRESS", ""), stack("CREATE_COMPLETE", output)]),
        ("DescribeChangeSet", vec![Err(("ChangeSetNotFound", "")), Ok("<Status>CREATE_COMPLETE</Status>".into())]),
        ("DescribeStackEvents", vec![events(&all[2..]), events(&all[3..]), events(&all)]),
    ];
    let (ran, _) = deploy(&[], replies).await?;
    assert!(ran.code == 0 && ran.stdout.contains("the-table"), "{}{}", ran.stdout, ran.stderr);
    Ok(())
}

#[tokio::test]
async fn a_request_for_another_stack_is_refused_before_any_call() -> Result<()> {
    let (ran, actions) = deploy(&["--parameters", r#"{"StackName": "muster-green"}"#], Vec::new()).await?;
    assert!(ran.code == 2 && ran.stderr.contains("for the stack muster-green, not muster-blue"), "{}", ran.stderr);
    assert!(actions.is_empty(), "{actions:?}");
    Ok(())
}

#[tokio::test]
async fn the_relay_refuses_what_the_manual_does_not_give_a_command() -> Result<()> {
    let (aws, server) = (Aws::start().await?, StandIn::start(|_, _| StatusCode::OK.into_response()).await?);
    let (relay, client) = (relay_allowed(&aws, &server.url).await?, plain_client()?);
    for (command, method, path, body, status) in [
        ("deploy", Method::POST, "", "Action=DeleteStack", StatusCode::OK),
        ("deploy", Method::POST, "", "Action=UpdateStack", StatusCode::FORBIDDEN),
        ("upload", Method::POST, "", "Action=DeleteStack", StatusCode::FORBIDDEN),
        ("upload", Method::PUT, "bucket/key", "", StatusCode::OK),
        ("status", Method::PUT, "bucket/key", "", StatusCode::FORBIDDEN),
    ] {
        let request = client.request(method, format!("{relay}/{path}")).body(body);
        let answer = request.header("x-amz-security-token", format!("operator,{command}")).send().await?;
        assert_eq!(answer.status(), status, "muster {command}: {path}{body}");
    }
    assert_eq!(server.take_calls().len(), 2);
    Ok(())
}
