//! Run Command: sends a pool's bootstrap and follows it, and switches Consul's maintenance.

use std::collections::BTreeSet;

use async_trait::async_trait;
use aws_sdk_ssm::{
    error::{BuildError, ProvideErrorMetadata},
    operation::{
        list_command_invocations::builders::ListCommandInvocationsFluentBuilder,
        send_command::builders::SendCommandFluentBuilder,
    },
    types::{
        CommandFilter, CommandFilterKey, CommandInvocation, CommandInvocationStatus, InstanceInformationStringFilter,
        PingStatus,
    },
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use muster_planner::{CommandId, FaultKind, InstanceId, Pool, Report, Run, RunStatus, Service, Versions, stable_hash};
use muster_reconciler::ports::{Commands, Deliveries, Delivery, Result, refused_instances};

use crate::{
    Aws,
    call::Call,
    lists::{SIDE_BY_SIDE, all_pages, as_text, chunks, in_chunks, next_token},
};

const DOCUMENT: &str = "AWS-RunShellScript";
const LIST: &str = "ListCommandInvocations";
const INSTANCES_PER_COMMAND: usize = 50;
const INSTANCES_PER_FILTER: usize = 100;
const ITEMS_PER_PAGE: i32 = 50;
/// What is left of a comment's 100 characters.
const MAX_NAME_CHARS: usize = 54;
const MIN_DELIVERY_SECONDS: i64 = 30;
const MAX_DELIVERY_SECONDS: i64 = 2_592_000;
const MAINTENANCE_SECONDS: u32 = 30;

/// One cluster's bootstrap commands.
pub struct RunCommand {
    aws: Aws,
    comment: String,
}

impl RunCommand {
    /// Sends commands on behalf of `cluster`, and sees no others.
    pub fn new(aws: &Aws, cluster: &str) -> Self {
        Self { aws: aws.clone(), comment: comment(cluster) }
    }

    /// The pool's command, yet to be given its instances. The SDK's retry may deliver it twice, which the wrapper
    /// makes harmless.
    fn command(&self, call: &Call, pool: &Pool, versions: &Versions) -> Result<SendCommandFluentBuilder> {
        let script = muster_bootstrap::wrap(pool, versions).map_err(|error| call.invalid(error))?;
        let delivery_seconds = pool.agent_timeout.as_secs().clamp(MIN_DELIVERY_SECONDS, MAX_DELIVERY_SECONDS);
        let command = self
            .aws
            .ssm()
            .send_command()
            .document_name(DOCUMENT)
            .comment(format!("{}{}", self.comment, pool.fingerprint));
        Ok(command
            .parameters("commands", vec![script.text])
            .parameters("executionTimeout", vec![script.execution_timeout.to_string()])
            .set_timeout_seconds(delivery_seconds.try_into().ok()))
    }

    fn listing_since(&self, call: &Call, since: Timestamp) -> Result<ListCommandInvocationsFluentBuilder> {
        let filters = run_filters(since).map_err(|error| call.invalid(error))?;
        Ok(self.aws.ssm().list_command_invocations().set_filters(Some(filters)))
    }

    /// This cluster's bootstraps among all that the request lists.
    async fn list(&self, call: &Call, request: ListCommandInvocationsFluentBuilder) -> Result<Vec<Run>> {
        let request = request.max_results(ITEMS_PER_PAGE);
        all_pages(call, async |token| match request.clone().set_next_token(token).send().await {
            Ok(page) => {
                let ours = page.command_invocations().iter().filter_map(|run| read_run(run, &self.comment));
                Ok((ours.collect(), next_token(page.next_token)))
            }
            // Run Command does not know the command or the instance, perhaps not yet.
            Err(error) if matches!(error.code(), Some("InvalidCommandId" | "InvalidInstanceId")) => Ok((vec![], None)),
            Err(error) => Err(call.failed(error)),
        })
        .await
    }
}

#[async_trait(?Send)]
impl Commands for RunCommand {
    async fn online(&self, instances: &[InstanceId]) -> Result<BTreeSet<InstanceId>> {
        let call = Call::new(Service::Ssm, "DescribeInstanceInformation");
        let agents = in_chunks(instances, INSTANCES_PER_FILTER, async |ids| {
            let filter = InstanceInformationStringFilter::builder().key("InstanceIds").set_values(Some(ids)).build();
            let filter = filter.map_err(|error| call.invalid(error))?;
            let request = self.aws.ssm().describe_instance_information().filters(filter).max_results(ITEMS_PER_PAGE);
            all_pages(&call, async |token| {
                let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
                Ok((page.instance_information_list.unwrap_or_default(), next_token(page.next_token)))
            })
            .await
        })
        .await?;
        let online = agents.iter().filter(|agent| agent.ping_status() == Some(&PingStatus::Online));
        Ok(online.filter_map(|agent| agent.instance_id()?.parse().ok()).collect())
    }

    async fn bootstrap(
        &self,
        pool: &Pool,
        versions: &Versions,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>> {
        refused_instances(self.send_bootstrap(pool, versions, instances).await?)
    }

    async fn send_bootstrap(&self, pool: &Pool, versions: &Versions, instances: &[InstanceId]) -> Result<Deliveries> {
        let call = Call::new(Service::Ssm, "SendCommand").on(&pool.name);
        Ok(send_in_batches(&call, self.command(&call, pool, versions)?, instances).await)
    }

    async fn runs(&self, since: Timestamp) -> Result<Vec<Run>> {
        let call = Call::new(Service::Ssm, LIST);
        self.list(&call, self.listing_since(&call, since)?).await
    }

    async fn runs_on(&self, instance: &InstanceId, since: Timestamp) -> Result<Vec<Run>> {
        let call = Call::new(Service::Ssm, LIST).on(instance);
        self.list(&call, self.listing_since(&call, since)?.instance_id(instance.as_str())).await
    }

    async fn runs_of(&self, command: &CommandId) -> Result<Vec<Run>> {
        let request = self.aws.ssm().list_command_invocations().command_id(command.as_str());
        self.list(&Call::new(Service::Ssm, LIST).on(format_args!("command {command}")), request).await
    }

    async fn report(&self, command: &CommandId, instance: &InstanceId) -> Result<Report> {
        let call = Call::new(Service::Ssm, "GetCommandInvocation").on(instance);
        let request = self.aws.ssm().get_command_invocation().command_id(command.as_str());
        let lagging = || call.fault(FaultKind::Unavailable, "Run Command does not show the command's end yet");
        let run = request.instance_id(instance.as_str()).send().await.map_err(|error| match error.code() {
            Some("InvocationDoesNotExist") => lagging(),
            _ => call.failed(error),
        })?;
        // This read can be older than the listing that showed the failure, and would then have no output.
        if run_status(run.status()) == RunStatus::Unfinished {
            return Err(lagging());
        }
        Ok(muster_bootstrap::report(
            run.standard_output_content().unwrap_or_default(),
            run.standard_error_content().unwrap_or_default(),
            &ending(run.status_details().unwrap_or_default(), run.response_code()),
        ))
    }

    async fn maintain(&self, instance: &InstanceId, enable: bool) -> Result<bool> {
        let delivery = self.maintain_all(std::slice::from_ref(instance), enable).await.remove(instance);
        Ok(matches!(delivery.transpose()?, Some(Delivery::Accepted(_))))
    }

    async fn maintain_all(&self, instances: &[InstanceId], enable: bool) -> Deliveries {
        if instances.is_empty() {
            return Deliveries::new();
        }
        let command = self.aws.ssm().send_command().document_name(DOCUMENT);
        let command = command
            .comment(format!("Muster turns Consul maintenance {}", if enable { "on" } else { "off" }))
            .parameters("commands", vec![muster_bootstrap::maintenance_script(enable)])
            .parameters("executionTimeout", vec![MAINTENANCE_SECONDS.to_string()])
            // Delivered late, it could catch the instance on its next visit.
            .set_timeout_seconds(MIN_DELIVERY_SECONDS.try_into().ok());
        send_in_batches(&Call::new(Service::Ssm, "SendCommand"), command, instances).await
    }
}

/// Sends a command to the instances, as many at a time as Run Command takes.
///
/// One instance that is not ready, or that the caller may not command, fails its whole batch. The error names one of
/// them at most, so such a batch is halved until each has been found.
async fn send_in_batches(call: &Call, command: SendCommandFluentBuilder, instances: &[InstanceId]) -> Deliveries {
    // By default one instance's failure stops delivery to the rest.
    let command = &command.max_errors("100%").max_concurrency("100%");
    let send = |batch: Vec<InstanceId>| async move {
        (command.clone().set_instance_ids(Some(as_text(&batch))).send().await, batch)
    };
    let (mut batches, mut deliveries) = (chunks(instances, INSTANCES_PER_COMMAND), Deliveries::new());
    while !batches.is_empty() {
        let mut round = stream::iter(std::mem::take(&mut batches)).map(send).buffered(SIDE_BY_SIDE);
        while let Some((outcome, mut batch)) = round.next().await {
            let delivery = match outcome {
                Ok(sent) => Ok(Delivery::Accepted(sent.command.and_then(|command| command.command_id).map(Into::into))),
                Err(error) if batch.len() > 1 && blames_an_instance(error.code(), error.message()) => {
                    batches.extend([batch.split_off(batch.len() / 2), batch]);
                    continue;
                }
                Err(error) if error.code() == Some("InvalidInstanceId") => Ok(Delivery::Refused),
                Err(error) => Err(call.failed(error)),
            };
            deliveries.extend(batch.into_iter().map(|instance| (instance, delivery.clone())));
        }
    }
    deliveries
}

/// IAM denies an instance that lacks the cluster's tag. If it denies the document, no smaller batch will do.
fn blames_an_instance(code: Option<&str>, message: Option<&str>) -> bool {
    match code {
        Some("InvalidInstanceId") => true,
        Some("AccessDeniedException") => !message.is_some_and(|message| message.contains(":document/")),
        _ => false,
    }
}

/// Marks a command as this cluster's, and is followed by its recipe. A long name is cut, and told from others by a hash.
fn comment(cluster: &str) -> String {
    match cluster.chars().count() {
        ..=MAX_NAME_CHARS => format!("Muster bootstrap for {cluster}, recipe "),
        _ => format!(
            "Muster bootstrap for {cluster:.start$} {:016x}, recipe ",
            stable_hash(cluster),
            start = MAX_NAME_CHARS - 17
        ),
    }
}

fn run_filters(since: Timestamp) -> std::result::Result<Vec<CommandFilter>, BuildError> {
    Ok(vec![
        CommandFilter::builder().key(CommandFilterKey::InvokedAfter).value(format!("{since:.0}")).build()?,
        CommandFilter::builder().key(CommandFilterKey::DocumentName).value(DOCUMENT).build()?,
    ])
}

fn run_status(status: Option<&CommandInvocationStatus>) -> RunStatus {
    use CommandInvocationStatus::{Cancelled, Failed, Success, TimedOut};
    match status {
        Some(Success) => RunStatus::Succeeded,
        Some(Failed | TimedOut | Cancelled) => RunStatus::Failed,
        _ => RunStatus::Unfinished,
    }
}

fn read_run(run: &CommandInvocation, mark: &str) -> Option<Run> {
    Some(Run {
        instance: run.instance_id()?.parse().ok()?,
        command: run.command_id()?.into(),
        taken: Timestamp::from_second(run.requested_date_time()?.secs()).ok()?,
        recipe: run.comment()?.strip_prefix(mark)?.into(),
        status: run_status(run.status()),
    })
}

/// Run Command's own account of an ending. Its details are documented both with and without spaces.
fn ending(details: &str, exit_status: i32) -> String {
    match details.replace(' ', "").as_str() {
        "ExecutionTimedOut" => "timed out".to_owned(),
        "DeliveryTimedOut" | "Undeliverable" => "never reached the SSM agent".to_owned(),
        "Cancelled" | "Terminated" => "cancelled".to_owned(),
        _ if exit_status > 0 => format!("exit status {exit_status}"),
        _ => format!("Run Command says {details:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_get_comments_that_fit_and_differ() {
        let [one, other] = ["a", "b"].map(|end| comment(&format!("{}{end}", "é".repeat(200))));
        assert_eq!(format!("{one}{}", Pool::new("web".into(), "").fingerprint).chars().count(), 100);
        assert_ne!(one, other);
    }

    #[test]
    fn a_denial_of_the_document_splits_no_batch() {
        let splits = |resource| {
            let message = format!("not authorized to perform: ssm:SendCommand on resource: arn:aws:{resource}");
            blames_an_instance(Some("AccessDeniedException"), Some(&message))
        };
        assert!(splits("ec2:us-east-1:123456789012:instance/i-0000000a"));
        assert!(!splits("ssm:us-east-1::document/AWS-RunShellScript"));
    }

    #[test]
    fn endings_are_read_with_and_without_spaces() {
        assert_eq!(ending("Execution Timed Out", 137), "timed out");
        assert_eq!(ending("DeliveryTimedOut", -1), "never reached the SSM agent");
        assert_eq!(ending("Failed", 2), "exit status 2");
    }
}
