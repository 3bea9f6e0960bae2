//! The ports of Auto Scaling, EC2, Run Command and CloudFormation.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{
    Action, CommandId, Effect, Group, GroupName, HookSpec, Images, InstanceId, Machine, Pool, Report, Rollout, Run,
    Service::{AutoScaling, CloudFormation, Ec2, LoadBalancing, Ssm},
    StackResource, TargetGroup, Verdict, Versions,
};
use muster_reconciler::ports::{
    Balancers, Commands, Compute, Deliveries, Delivery, Pending, Resizing, Result, Scaling, Stacks, refused_instances,
};

use super::Link;
use crate::world::EndedBy;

/// The most that Run Command takes in one command, and lists on one page.
const BATCH: usize = 50;
/// The pages that the rest of the account's commands fill. Run Command filters after paging, so each costs a call.
const OTHERS_PAGES: usize = 20;

#[async_trait(?Send)]
impl Scaling for Link {
    async fn groups(&self) -> Result<Vec<Group>> {
        self.read(AutoScaling, |world| Ok(world.list_groups())).await
    }

    async fn group(&self, name: &GroupName) -> Result<Option<Group>> {
        self.group_asked.set(self.shared.timers.now());
        Ok(self.groups().await?.into_iter().find(|group| group.name == *name))
    }

    async fn hooks(&self, name: &GroupName) -> Result<Vec<HookSpec>> {
        self.read(AutoScaling, |world| {
            Ok(world.groups.iter().filter(|group| group.name == *name).flat_map(|group| group.hooks.clone()).collect())
        })
        .await
    }

    async fn heartbeat(&self, action: &Action) -> Result<Pending> {
        let (what, action) = (format!("heartbeat for {} of {}", action.hook, action.instance), action.clone());
        self.write(AutoScaling, Some(&what), move |world, _| {
            let Some((index, hook_index)) = world.pending(&action) else { return Ok(Pending::No) };
            world.check_hook_ownership(index, hook_index);
            world.instances[index].hooks[hook_index].refreshed = world.now;
            Ok(Pending::Yes)
        })
        .await
    }

    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending> {
        let (what, action) = (Effect::Answer(action.clone(), verdict), action.clone());
        self.write(AutoScaling, Some(&what), move |world, sent| {
            let Some((index, hook_index)) = world.pending(&action) else { return Ok(Pending::No) };
            world.check_answer(index, hook_index, verdict, sent, action.token.is_some());
            world.end_hook(index, hook_index, EndedBy::Muster(verdict));
            Ok(Pending::Yes)
        })
        .await
    }

    async fn refresh(&self, group: &Group) -> Result<Option<Rollout>> {
        self.read(AutoScaling, |world| {
            let refresh =
                world.groups.iter().find(|spec| spec.name == group.name).and_then(|spec| spec.refresh.clone());
            Ok(refresh
                .filter(|span| span.contains(&world.now))
                .map(|span| Rollout { began: Some(span.start), spares: None }))
        })
        .await
    }

    async fn replace(&self, instance: &InstanceId) -> Result<bool> {
        let instance = instance.clone();
        self.write(AutoScaling, Some(&Effect::Replace(instance.clone())), move |world, sent| {
            let Some(index) = world.find(&instance) else { return Ok(false) };
            world.check_replacement(index, sent);
            Ok(world.replace(index))
        })
        .await
    }

    fn resizing(&self) -> Option<&dyn Resizing> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Balancers for Link {
    async fn deregister(&self, targets: &TargetGroup, instance: &InstanceId) -> Result<()> {
        let (what, instance) = (Effect::Deregister(instance.clone(), targets.clone()), instance.clone());
        self.write(LoadBalancing, Some(&what), move |world, _| {
            if let Some(index) = world.find(&instance) {
                world.check_deregistration(index);
                world.instances[index].deregistered = true;
            }
            Ok(())
        })
        .await
    }
}

#[async_trait(?Send)]
impl Compute for Link {
    async fn machines(&self, instances: &[InstanceId]) -> Result<Vec<Machine>> {
        self.read(Ec2, |world| Ok(instances.iter().filter_map(|id| world.describe(id)).collect())).await
    }

    async fn images(&self, group: &Group) -> Result<Images> {
        self.read(Ec2, |world| Ok(world.images(group))).await
    }
}

impl Link {
    /// A listing of runs, with a call for each page. Any of them can fail, and some pages are empty.
    async fn list_runs(&self, since: Timestamp, more_pages: usize, wanted: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
        let first_page = self.read(Ssm, |world| Ok((world.list_runs(since), world.rng.count(0..=1))));
        let (mut runs, empty_pages) = first_page.await?;
        runs.retain(wanted);
        for _ in 0..runs.len() / BATCH + empty_pages + more_pages {
            self.read(Ssm, |_| Ok(())).await?;
        }
        Ok(runs)
    }
}

#[async_trait(?Send)]
impl Commands for Link {
    async fn online(&self, instances: &[InstanceId]) -> Result<BTreeSet<InstanceId>> {
        self.read(Ssm, |world| Ok(instances.iter().filter(|id| world.is_online(id)).cloned().collect())).await
    }

    async fn bootstrap(
        &self,
        pool: &Pool,
        versions: &Versions,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>> {
        refused_instances(self.send_bootstrap(pool, versions, instances).await?)
    }

    async fn send_bootstrap(&self, pool: &Pool, _: &Versions, instances: &[InstanceId]) -> Result<Deliveries> {
        let mut deliveries = Deliveries::new();
        for batch in instances.chunks(BATCH) {
            let (what, ids, pool) = (format!("run {:?} on {batch:?}", pool.recipe), batch.to_vec(), pool.clone());
            let sent = self.write(Ssm, Some(&what), move |world, _| {
                let delivery =
                    |command: Option<_>| command.map_or(Delivery::Refused, |id| Delivery::Accepted(Some(id)));
                Ok(ids.iter().map(|id| delivery(world.send_script(id, &pool))).collect())
            });
            deliveries.extend(for_each_of(batch, sent.await));
        }
        Ok(deliveries)
    }

    async fn runs(&self, since: Timestamp) -> Result<Vec<Run>> {
        self.list_runs(since, OTHERS_PAGES, |_| true).await
    }

    async fn runs_on(&self, instance: &InstanceId, since: Timestamp) -> Result<Vec<Run>> {
        self.list_runs(since, 0, |run| run.instance == *instance).await
    }

    async fn runs_of(&self, command: &CommandId) -> Result<Vec<Run>> {
        self.list_runs(Timestamp::MIN, 0, |run| run.command == *command).await
    }

    async fn report(&self, _: &CommandId, _: &InstanceId) -> Result<Report> {
        self.read(Ssm, |_| Ok(Report { ending: "exit status 1".into(), output: "no such package\n".into() })).await
    }

    async fn maintain(&self, instance: &InstanceId, enable: bool) -> Result<bool> {
        let delivery = self.maintain_all(std::slice::from_ref(instance), enable).await.remove(instance);
        Ok(matches!(delivery.transpose()?, Some(Delivery::Accepted(_))))
    }

    async fn maintain_all(&self, instances: &[InstanceId], enable: bool) -> Deliveries {
        let mut deliveries = Deliveries::new();
        for batch in instances.chunks(BATCH) {
            let names = Vec::from_iter(batch.iter().map(InstanceId::as_str)).join(", ");
            let (what, ids) = (format!("maintenance of {names} is to be {enable}"), batch.to_vec());
            for instance in batch {
                self.note_uncordon(|world| world.find(instance).filter(|_| !enable));
            }
            let sent = self.write(Ssm, Some(&what), move |world, sent| {
                let deliver = |id| {
                    let index = world.find(id).filter(|&index| world.takes_commands(index, world.now));
                    let is_accepted = index.is_some_and(|index| world.maintain(index, enable, sent));
                    if is_accepted { Delivery::Accepted(None) } else { Delivery::Refused }
                };
                Ok(ids.iter().map(deliver).collect())
            });
            deliveries.extend(for_each_of(batch, sent.await));
        }
        deliveries
    }
}

/// One call's result, for each instance of its batch.
fn for_each_of(batch: &[InstanceId], sent: Result<Vec<Delivery>>) -> Deliveries {
    match sent {
        Ok(deliveries) => batch.iter().cloned().zip(deliveries.into_iter().map(Ok)).collect(),
        Err(fault) => batch.iter().map(|id| (id.clone(), Err(fault.clone()))).collect(),
    }
}

#[async_trait(?Send)]
impl Stacks for Link {
    async fn signal(&self, group: &StackResource, instance: &InstanceId, success: bool) -> Result<Pending> {
        let (what, instance) = (Effect::Signal(group.clone(), instance.clone(), success), instance.clone());
        self.write(CloudFormation, Some(&what), move |world, _| {
            let Some(index) = world.find(&instance) else { return Ok(Pending::No) };
            world.check_signal(index, success);
            Ok(if world.instances[index].signal.replace(success).is_none() { Pending::Yes } else { Pending::No })
        })
        .await
    }

    async fn is_updating(&self, _: &StackResource) -> Result<bool> {
        self.read(CloudFormation, |_| Ok(false)).await
    }
}
