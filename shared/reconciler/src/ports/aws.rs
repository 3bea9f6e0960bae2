//! The ports for Auto Scaling, EC2, Run Command, CloudFormation and Elastic Load Balancing.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{
    Action, CommandId, Group, GroupName, HookSpec, InstanceId, Machine, Pool, Report, Rollout, Run, StackResource,
    TargetGroup, Verdict, Versions,
};

use super::call::Result;

/// What Auto Scaling said of a lifecycle action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pending {
    /// It was pending, and the call took effect.
    Yes,
    /// No such action is pending: it was answered, perhaps by an earlier try, or has expired, or never was.
    No,
}

/// Auto Scaling. Its reads may lag.
#[async_trait(?Send)]
pub trait Scaling {
    /// The groups tagged as this cluster's, with the instances of their warm pools.
    async fn groups(&self) -> Result<Vec<Group>>;

    /// One group, if it exists and is tagged as this cluster's. Its instances may be left out.
    async fn group(&self, name: &GroupName) -> Result<Option<Group>>;

    /// A group's hooks, other people's too. A group that does not exist has none.
    async fn hooks(&self, group: &GroupName) -> Result<Vec<HookSpec>>;

    /// Restarts an action's heartbeat timeout.
    async fn heartbeat(&self, action: &Action) -> Result<Pending>;

    /// Ends an action.
    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending>;

    /// The instance refresh that is replacing the group's instances, if there is one.
    async fn refresh(&self, group: &Group) -> Result<Option<Rollout>>;

    /// Has the instance's group terminate it, through its hooks, and keep its desired capacity. Says whether the group
    /// took that on: it does not for an instance that it no longer has, or is terminating already.
    async fn replace(&self, instance: &InstanceId) -> Result<bool>;
}

/// EC2. Its reads may lag.
#[async_trait(?Send)]
pub trait Compute {
    /// Those of the instances that EC2 lists. One left out may be very new, or long gone.
    async fn machines(&self, instances: &[InstanceId]) -> Result<Vec<Machine>>;
}

/// Run Command. Its reads may lag.
#[async_trait(?Send)]
pub trait Commands {
    /// Those of the instances whose agent is online.
    async fn online(&self, instances: &[InstanceId]) -> Result<BTreeSet<InstanceId>>;

    /// Sends the pool's script in as few commands as it can, and returns the instances that Run Command would not
    /// take; these do not hold up the rest. However often it is sent, the script runs to its end once per instance and recipe.
    async fn bootstrap(
        &self,
        pool: &Pool,
        versions: &Versions,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>>;

    /// This cluster's bootstrap commands that were sent after `since`.
    async fn runs(&self, since: Timestamp) -> Result<Vec<Run>>;

    /// How a failed command ended on an instance.
    async fn report(&self, command: &CommandId, instance: &InstanceId) -> Result<Report>;

    /// Has the instance put its own agent into maintenance, or take it out. Says whether the command was taken. One
    /// that cannot be delivered within a minute or so never is.
    async fn maintain(&self, instance: &InstanceId, enable: bool) -> Result<bool>;
}

/// CloudFormation.
#[async_trait(?Send)]
pub trait Stacks {
    /// Says how an instance's launch ended. [`Pending::No`] is a stack that is not waiting to hear.
    async fn signal(&self, group: &StackResource, instance: &InstanceId, success: bool) -> Result<Pending>;

    /// Whether the group is being updated.
    async fn is_updating(&self, group: &StackResource) -> Result<bool>;
}

/// Elastic Load Balancing.
#[async_trait(?Send)]
pub trait Balancers {
    /// Takes an instance out of a target group. One that is not in it, or a group that is gone, is success.
    async fn deregister(&self, targets: &TargetGroup, instance: &InstanceId) -> Result<()>;
}
