//! Auto Scaling: groups, their hooks, and pending lifecycle actions.

use std::error::Error;

use async_trait::async_trait;
use aws_sdk_autoscaling::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{AutoScalingGroup, Filter, Instance, LifecycleHook},
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::SignedDuration;
use muster_planner::{
    Action, CLUSTER_TAG, Group, GroupName, HookKind, HookSpec, InstanceId, LifecycleState, Rollout, Service, Verdict,
};
use muster_reconciler::ports::{Pending, Resizing, Result, Scaling};

use crate::{
    Aws,
    call::Call,
    layout,
    lists::{SIDE_BY_SIDE, all_pages, next_token},
    rollout,
};

const GROUPS_PER_PAGE: i32 = 100;
const WARM_INSTANCES_PER_PAGE: i32 = 50;

/// One cluster's Auto Scaling groups.
pub struct AutoScaling {
    pub(crate) aws: Aws,
    cluster: String,
    is_paced: bool,
}

impl AutoScaling {
    /// The groups whose `muster:cluster` tag is `cluster`.
    pub fn new(aws: &Aws, cluster: &str) -> Self {
        Self { aws: aws.clone(), cluster: cluster.to_owned(), is_paced: false }
    }

    /// For the reconciler, which paces its calls and repeats them itself. The SDK's retries would hide from it that
    /// calls are throttled, and would triple them. Only a listing keeps those, since it may take many calls.
    pub fn without_retries(self) -> Self {
        Self { is_paced: true, ..self }
    }

    /// The client for what takes one call.
    pub(crate) fn client(&self) -> &Client {
        if self.is_paced { self.aws.auto_scaling_paced() } else { self.aws.auto_scaling() }
    }

    /// The cluster's groups, or just the one named, without its instances.
    async fn describe(&self, name: Option<&GroupName>) -> Result<Vec<AutoScalingGroup>> {
        let call = describe_call();
        let client = if name.is_some() { self.client() } else { self.aws.auto_scaling() };
        let request = client.describe_auto_scaling_groups().max_records(GROUPS_PER_PAGE);
        let request = match name {
            Some(name) => request.auto_scaling_group_names(name.as_str()).include_instances(false),
            None => request.filters(Filter::builder().name(format!("tag:{CLUSTER_TAG}")).values(&self.cluster).build()),
        };
        let mut groups = all_pages(&call, async |token| {
            let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
            Ok((page.auto_scaling_groups.unwrap_or_default(), next_token(page.next_token)))
        })
        .await?;
        groups.retain(|group| tag(group, CLUSTER_TAG) == Some(&self.cluster));
        Ok(groups)
    }
}

pub(crate) async fn with_warm_pool(aws: &Aws, group: &AutoScalingGroup) -> Result<Group> {
    let Some(name) = group.warm_pool_configuration().and(group.auto_scaling_group_name()) else {
        return read_group(group, &[]);
    };
    let call = Call::new(Service::AutoScaling, "DescribeWarmPool").on(name);
    let request = aws.auto_scaling().describe_warm_pool().auto_scaling_group_name(name);
    let request = request.max_records(WARM_INSTANCES_PER_PAGE);
    let warm = all_pages(&call, async |token| {
        let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
        Ok((page.instances.unwrap_or_default(), next_token(page.next_token)))
    });
    match warm.await {
        Ok(warm) => read_group(group, &warm),
        // One group's warm pool, or a role without this right, must not cost the whole cluster its drains.
        Err(fault) => {
            tracing::warn!(group = name, error = fault.detail, "the warm pool cannot be listed");
            Ok(Group { incomplete: Some(fault), ..read_group(group, &[])? })
        }
    }
}

#[async_trait(?Send)]
impl Scaling for AutoScaling {
    async fn groups(&self) -> Result<Vec<Group>> {
        let groups = self.describe(None).await?;
        // Unordered, so that one warm pool does not hold up the reading of one far down the list.
        let reads = stream::iter(&groups).map(|group| with_warm_pool(&self.aws, group)).buffer_unordered(SIDE_BY_SIDE);
        let mut groups: Vec<_> = reads.try_collect().await?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    async fn group(&self, name: &GroupName) -> Result<Option<Group>> {
        let groups = self.describe(Some(name)).await?;
        let named = groups.iter().find(|group| group.auto_scaling_group_name() == Some(name.as_str()));
        named.map(|group| read_group(group, &[])).transpose()
    }

    async fn hooks(&self, group: &GroupName) -> Result<Vec<HookSpec>> {
        let call = Call::new(Service::AutoScaling, "DescribeLifecycleHooks").on(group);
        let request = self.client().describe_lifecycle_hooks().auto_scaling_group_name(group.as_str());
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
        let request = self.client().record_lifecycle_action_heartbeat();
        let request = request
            .auto_scaling_group_name(action.group.as_str())
            .lifecycle_hook_name(action.hook.as_str())
            .set_lifecycle_action_token(token)
            .set_instance_id(instance);
        was_pending("RecordLifecycleActionHeartbeat", action, request.send().await)
    }

    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending> {
        let (token, instance) = address(action);
        let request = self.client().complete_lifecycle_action();
        let request = request
            .auto_scaling_group_name(action.group.as_str())
            .lifecycle_hook_name(action.hook.as_str())
            .set_lifecycle_action_token(token)
            .set_instance_id(instance)
            .lifecycle_action_result(verdict.to_string());
        was_pending("CompleteLifecycleAction", action, request.send().await)
    }

    async fn refresh(&self, group: &Group) -> Result<Option<Rollout>> {
        let call = Call::new(Service::AutoScaling, "DescribeInstanceRefreshes").on(&group.name);
        let request = self.client().describe_instance_refreshes().auto_scaling_group_name(group.name.as_str());
        // The newest comes first, so only an empty page leads to another.
        let newest =
            all_pages(&call, async |token| match request.clone().max_records(1).set_next_token(token).send().await {
                Ok(page) => {
                    let refreshes = page.instance_refreshes.unwrap_or_default();
                    let next = next_token(page.next_token).filter(|_| refreshes.is_empty());
                    Ok((refreshes, next))
                }
                Err(error) if is_absent(&error) => Ok((Vec::new(), None)),
                Err(error) => Err(call.failed(error)),
            });
        Ok(newest.await?.first().and_then(|refresh| rollout::read(refresh, group.template.as_ref())))
    }

    async fn replace(&self, instance: &InstanceId) -> Result<bool> {
        let request = self.client().terminate_instance_in_auto_scaling_group().instance_id(instance.as_str());
        match request.should_decrement_desired_capacity(false).send().await {
            Ok(_) => Ok(true),
            // With no decrement, all that can be invalid is where the instance is.
            Err(error) if error.code() == Some("ValidationError") => Ok(false),
            Err(error) => {
                Err(Call::new(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup").on(instance).failed(error))
            }
        }
    }

    fn resizing(&self) -> Option<&dyn Resizing> {
        Some(self)
    }
}

pub(crate) fn describe_call() -> Call {
    Call::new(Service::AutoScaling, "DescribeAutoScalingGroups")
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
pub(crate) fn is_absent(error: &impl ProvideErrorMetadata) -> bool {
    let message = error.message().unwrap_or_default().to_ascii_lowercase();
    let says_so = message.starts_with("no active lifecycle action")
        || message.starts_with("no lifecycle hook found")
        || message.contains("not found");
    error.code() == Some("ValidationError") && says_so
}

pub(crate) fn tag<'a>(group: &'a AutoScalingGroup, key: &str) -> Option<&'a str> {
    group.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

/// An instance that is in both lists is where the `warm` one says, since that was read later.
pub(crate) fn read_group(group: &AutoScalingGroup, warm: &[Instance]) -> Result<Group> {
    let instances = || group.instances().iter().chain(warm);
    let (name, states) = (group.auto_scaling_group_name().zip(instances().map(read_instance).collect()))
        .ok_or_else(|| describe_call().invalid("a group lacks its name or an instance's id"))?;
    let origin = |instance| Some((read_instance(instance)?.0, rollout::instance_template(instance)?));
    let mut read = Group {
        desired: group.desired_capacity().and_then(|desired| desired.try_into().ok()),
        target_groups: group.target_group_arns().iter().map(|arn| arn.as_str().into()).collect(),
        template: rollout::group_template(group),
        templates: instances().filter_map(origin).collect(),
        layout: layout::read(group, instances()),
        weights: instances().filter_map(read_weight).collect(),
        ..Group::new(name.into(), |key| tag(group, key), states)
    };
    read.check_tag_keys(
        &group.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default()))).collect(),
    );
    Ok(read)
}

/// Only a group with a mixed instances policy gives weights, each from 1 to 999.
fn read_weight(instance: &Instance) -> Option<(InstanceId, usize)> {
    let weight = instance.weighted_capacity()?.trim().parse().ok().filter(|weight| *weight > 0)?;
    Some((instance.instance_id()?.parse().ok()?, weight))
}

fn read_instance(instance: &Instance) -> Option<(InstanceId, LifecycleState)> {
    let state = instance.lifecycle_state().map_or(LifecycleState::Other, |state| state.as_str().into());
    Some((instance.instance_id()?.parse().ok()?, state))
}

pub(crate) fn read_hook(hook: &LifecycleHook, kind: HookKind) -> Option<HookSpec> {
    Some(HookSpec {
        name: hook.lifecycle_hook_name()?.into(),
        kind,
        heartbeat_timeout: SignedDuration::from_secs(hook.heartbeat_timeout()?.into()),
        global_timeout: SignedDuration::from_secs(hook.global_timeout()?.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instance_has_its_own_weight_or_none() {
        let weights = [Some("4"), None, Some("0"), Some("heavy"), Some("999")];
        let instances = Vec::from_iter(weights.into_iter().enumerate().map(|(number, weight)| {
            Instance::builder()
                .instance_id(format!("i-{number:08}"))
                .set_weighted_capacity(weight.map(Into::into))
                .build()
        }));
        let group = AutoScalingGroup::builder().auto_scaling_group_name("web").set_instances(Some(instances)).build();
        let weights = read_group(&group, &[]).unwrap().weights;
        let weights = Vec::from_iter(weights.iter().map(|(instance, weight)| (instance.as_str(), *weight)));
        assert_eq!(weights, [("i-00000000", 4), ("i-00000004", 999)]);
    }
}
