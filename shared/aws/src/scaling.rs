//! Auto Scaling: groups, their hooks, and pending lifecycle actions.

use std::error::Error;

use async_trait::async_trait;
use aws_sdk_autoscaling::{
    error::{ProvideErrorMetadata, SdkError},
    types::{AutoScalingGroup, Filter, Instance, LifecycleHook},
};
use jiff::SignedDuration;
use muster_planner::{
    Action, CLUSTER_TAG, Group, GroupName, HookKind, HookSpec, InstanceId, LifecycleState, Service, Verdict,
};
use muster_reconciler::ports::{Pending, Result, Scaling};

use crate::{
    Aws,
    call::Call,
    lists::{all_pages, next_token},
};

const GROUPS_PER_PAGE: i32 = 100;

/// One cluster's Auto Scaling groups.
pub struct AutoScaling {
    aws: Aws,
    cluster: String,
}

impl AutoScaling {
    /// The groups whose `muster:cluster` tag is `cluster`.
    pub fn new(aws: &Aws, cluster: &str) -> Self {
        Self { aws: aws.clone(), cluster: cluster.to_owned() }
    }

    /// The cluster's groups, or just the one named.
    async fn describe(&self, name: Option<&GroupName>) -> Result<Vec<Group>> {
        let call = Call::new(Service::AutoScaling, "DescribeAutoScalingGroups");
        let request = self.aws.auto_scaling().describe_auto_scaling_groups().max_records(GROUPS_PER_PAGE);
        let request = match name {
            Some(name) => request.auto_scaling_group_names(name.as_str()),
            None => request.filters(Filter::builder().name(format!("tag:{CLUSTER_TAG}")).values(&self.cluster).build()),
        };
        let groups = all_pages(&call, async |token| {
            let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
            Ok((page.auto_scaling_groups.unwrap_or_default(), next_token(page.next_token)))
        })
        .await?;
        let ours = groups.iter().filter(|group| tag(group, CLUSTER_TAG) == Some(&self.cluster));
        ours.map(|group| read_group(group).ok_or_else(|| call.invalid("a group lacks its name or an instance's id")))
            .collect()
    }
}

#[async_trait(?Send)]
impl Scaling for AutoScaling {
    async fn groups(&self) -> Result<Vec<Group>> {
        self.describe(None).await
    }

    async fn group(&self, name: &GroupName) -> Result<Option<Group>> {
        Ok(self.describe(Some(name)).await?.into_iter().find(|group| group.name == *name))
    }

    async fn hooks(&self, group: &GroupName) -> Result<Vec<HookSpec>> {
        let call = Call::new(Service::AutoScaling, "DescribeLifecycleHooks").on(group);
        let request = self.aws.auto_scaling().describe_lifecycle_hooks().auto_scaling_group_name(group.as_str());
        let hooks = match request.send().await {
            Ok(answer) => answer.lifecycle_hooks.unwrap_or_default(),
            Err(error) if is_absent(&error) => Vec::new(),
            Err(error) => return Err(call.failed(error)),
        };
        let known =
            hooks.iter().filter_map(|hook| Some((hook, HookKind::from_transition(hook.lifecycle_transition()?)?)));
        known
            .map(|(hook, kind)| read_hook(hook, kind).ok_or_else(|| call.invalid("a hook lacks its name or a timeout")))
            .collect()
    }

    async fn heartbeat(&self, action: &Action) -> Result<Pending> {
        let (token, instance) = address(action);
        let request = self.aws.lifecycle_actions().record_lifecycle_action_heartbeat();
        let request = request
            .auto_scaling_group_name(action.group.as_str())
            .lifecycle_hook_name(action.hook.as_str())
            .set_lifecycle_action_token(token)
            .set_instance_id(instance);
        was_pending("RecordLifecycleActionHeartbeat", action, request.send().await)
    }

    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending> {
        let (token, instance) = address(action);
        let request = self.aws.lifecycle_actions().complete_lifecycle_action();
        let request = request
            .auto_scaling_group_name(action.group.as_str())
            .lifecycle_hook_name(action.hook.as_str())
            .set_lifecycle_action_token(token)
            .set_instance_id(instance)
            .lifecycle_action_result(verdict.to_string());
        was_pending("CompleteLifecycleAction", action, request.send().await)
    }
}

/// The token or else the instance id, never both: the id names whichever action is pending now, maybe a later one.
fn address(action: &Action) -> (Option<String>, Option<String>) {
    match &action.token {
        Some(token) => (Some(token.to_string()), None),
        None => (None, Some(action.instance.to_string())),
    }
}

fn was_pending<T, E: ProvideErrorMetadata + Error + 'static>(
    call: &'static str,
    action: &Action,
    outcome: std::result::Result<T, SdkError<E>>,
) -> Result<Pending> {
    match outcome {
        Ok(_) => Ok(Pending::Yes),
        Err(error) if is_absent(&error) => Ok(Pending::No),
        Err(error) => Err(Call::new(Service::AutoScaling, call).on(&action.instance).failed(error)),
    }
}

/// Whether the action, hook or group does not exist. Only the message tells that from any other `ValidationError`.
fn is_absent(error: &impl ProvideErrorMetadata) -> bool {
    let message = error.message().unwrap_or_default().to_ascii_lowercase();
    let says_so = message.starts_with("no active lifecycle action")
        || message.starts_with("no lifecycle hook found")
        || message.contains("not found");
    error.code() == Some("ValidationError") && says_so
}

fn tag<'a>(group: &'a AutoScalingGroup, key: &str) -> Option<&'a str> {
    group.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

fn read_group(group: &AutoScalingGroup) -> Option<Group> {
    let instances = group.instances().iter().map(read_instance).collect::<Option<_>>()?;
    Some(Group::new(group.auto_scaling_group_name()?.into(), |key| tag(group, key), instances))
}

fn read_instance(instance: &Instance) -> Option<(InstanceId, LifecycleState)> {
    let state = instance.lifecycle_state().map_or(LifecycleState::Other, |state| state.as_str().into());
    Some((instance.instance_id()?.parse().ok()?, state))
}

fn read_hook(hook: &LifecycleHook, kind: HookKind) -> Option<HookSpec> {
    Some(HookSpec {
        name: hook.lifecycle_hook_name()?.into(),
        kind,
        heartbeat_timeout: SignedDuration::from_secs(hook.heartbeat_timeout()?.into()),
        global_timeout: SignedDuration::from_secs(hook.global_timeout()?.into()),
    })
}
