//! How groups are set up, in more detail than a pass needs.

use aws_sdk_autoscaling::types::{AutoScalingGroup, LifecycleHook, RetentionAction};
use futures::{StreamExt, TryStreamExt, stream};
use muster_planner::{CLUSTER_TAG, Group, GroupName, HookKind, HookSpec, Service, Verdict, intended_tag};
use muster_reconciler::ports::Result;

use crate::{
    Aws,
    call::Call,
    lists::{SIDE_BY_SIDE, all_pages, next_token},
    scaling::{describe_call, is_absent, read_group, read_hook, tag},
};

/// A group of the cluster, or of none.
#[derive(Debug, Clone)]
pub struct GroupSetup {
    /// What Muster would make of it, less its warm pool.
    pub group: Group,
    /// Whether it has the cluster's tag.
    pub is_tagged: bool,
    /// The key and value of a tag that would be the cluster's but for a slip in the key, letter case or spaces.
    pub near_miss: Option<(String, String)>,
    /// Whether it keeps an instance whose terminate hook is abandoned.
    pub retains: bool,
    /// Its hooks that are named as Muster's, each with its default result.
    pub hooks: Result<Vec<(HookSpec, Verdict)>>,
}

/// Every group of the region but those of other clusters. Hooks that cannot be read spoil only their own group.
pub async fn survey(aws: &Aws, cluster: &str) -> Result<Vec<GroupSetup>> {
    let call = describe_call();
    let groups = all_pages(&call, async |token| {
        let page = aws.auto_scaling().describe_auto_scaling_groups().set_next_token(token).send().await;
        let page = page.map_err(|error| call.failed(error))?;
        Ok((page.auto_scaling_groups.unwrap_or_default(), next_token(page.next_token)))
    });
    let mut groups = groups.await?;
    let is_own_or_free = |owner: &str| owner.trim().is_empty() || is_alike(owner, cluster);
    groups.retain(|group| tag(group, CLUSTER_TAG).is_none_or(is_own_or_free));
    let read = async |listed: &AutoScalingGroup| {
        let group = read_group(listed, &[])?;
        let triggers = listed.instance_lifecycle_policy().and_then(|policy| policy.retention_triggers());
        let is_tagged = tag(listed, CLUSTER_TAG) == Some(cluster);
        Ok(GroupSetup {
            is_tagged,
            near_miss: near_miss(listed, cluster).filter(|_| !is_tagged),
            retains: triggers.and_then(|triggers| triggers.terminate_hook_abandon()) == Some(&RetentionAction::Retain),
            hooks: hooks(aws, &group.name).await,
            group,
        })
    };
    stream::iter(&groups).map(read).buffered(SIDE_BY_SIDE).try_collect().await
}

fn is_alike(value: &str, cluster: &str) -> bool {
    value.trim().eq_ignore_ascii_case(cluster.trim())
}

fn near_miss(group: &AutoScalingGroup, cluster: &str) -> Option<(String, String)> {
    let mut tags = group.tags().iter().filter_map(|tag| tag.key().zip(tag.value()));
    let (key, value) =
        tags.find(|(key, value)| intended_tag(key).unwrap_or(key) == CLUSTER_TAG && is_alike(value, cluster))?;
    Some((key.to_owned(), value.to_owned()))
}

async fn hooks(aws: &Aws, group: &GroupName) -> Result<Vec<(HookSpec, Verdict)>> {
    let hooks = match aws.auto_scaling().describe_lifecycle_hooks().auto_scaling_group_name(group.as_str()).send().await
    {
        Ok(answer) => answer.lifecycle_hooks.unwrap_or_default(),
        Err(error) if is_absent(&error) => Vec::new(),
        Err(error) => return Err(Call::new(Service::AutoScaling, "DescribeLifecycleHooks").on(group).failed(error)),
    };
    let read = |hook: &LifecycleHook| {
        let spec = read_hook(hook, HookKind::from_transition(hook.lifecycle_transition()?)?)?;
        Some((spec, if hook.default_result() == Some("CONTINUE") { Verdict::Continue } else { Verdict::Abandon }))
    };
    Ok(hooks.iter().filter_map(read).filter(|(spec, _)| spec.name.is_ours()).collect())
}
