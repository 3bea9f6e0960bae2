//! Auto Scaling's own ways to set a group's size.

use aws_sdk_autoscaling::types::{PredictiveScalingMode, ScalingPolicy};
use muster_planner::{GroupName, Service};
use muster_reconciler::ports::Result;

use crate::{
    AutoScaling,
    call::Call,
    lists::{all_pages, next_token},
};

/// Something in Auto Scaling that sets a group's desired capacity.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scaler {
    /// A scaling policy, by its name.
    Policy(String),
    /// A scheduled action, by its name.
    Schedule(String),
}

impl AutoScaling {
    /// Leaves out policies that are disabled or only forecast, and scheduled actions that only move the limits.
    pub async fn scalers(&self, group: &GroupName) -> Result<Vec<Scaler>> {
        let (policies, schedules) = futures::try_join!(self.policies(group), self.schedules(group))?;
        Ok([policies, schedules].concat())
    }

    async fn policies(&self, group: &GroupName) -> Result<Vec<Scaler>> {
        let call = Call::new(Service::AutoScaling, "DescribePolicies").on(group);
        let request = self.client().describe_policies().auto_scaling_group_name(group.as_str());
        all_pages(&call, async |token| {
            let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
            let active = page.scaling_policies.into_iter().flatten().filter(acts);
            let names = active.map(|policy| Scaler::Policy(policy.policy_name.unwrap_or_default()));
            Ok((names.collect(), next_token(page.next_token)))
        })
        .await
    }

    async fn schedules(&self, group: &GroupName) -> Result<Vec<Scaler>> {
        let call = Call::new(Service::AutoScaling, "DescribeScheduledActions").on(group);
        let request = self.client().describe_scheduled_actions().auto_scaling_group_name(group.as_str());
        all_pages(&call, async |token| {
            let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
            let all = page.scheduled_update_group_actions.into_iter().flatten();
            let sizing = all.filter(|action| action.desired_capacity.is_some());
            let names = sizing.map(|action| Scaler::Schedule(action.scheduled_action_name.unwrap_or_default()));
            Ok((names.collect(), next_token(page.next_token)))
        })
        .await
    }
}

/// A predictive policy only forecasts, unless its mode says otherwise.
fn acts(policy: &ScalingPolicy) -> bool {
    let predictive = policy.predictive_scaling_configuration();
    policy.enabled() != Some(false)
        && predictive.is_none_or(|settings| settings.mode() == Some(&PredictiveScalingMode::ForecastAndScale))
}
