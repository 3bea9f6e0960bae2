//! EventBridge: the rules that wake a function.

use aws_sdk_eventbridge::types::RuleState;
use muster_planner::Service;
use muster_reconciler::ports::Result;

use crate::{
    Aws,
    call::Call,
    lists::{all_pages, next_token},
};

/// A rule of the default event bus.
#[derive(Debug, Clone)]
pub struct Rule {
    /// Its name.
    pub name: String,
    /// Whether it is in force.
    pub is_enabled: bool,
    /// Its schedule, such as `rate(1 minute)`.
    pub schedule: Option<String>,
    /// Its event pattern, in JSON.
    pub pattern: Option<String>,
}

/// The rules that have a function, given by its name or ARN, as a target.
pub async fn rules_of(aws: &Aws, function: &str) -> Result<Vec<Rule>> {
    let call = Call::new(Service::EventBridge, "ListRules");
    let all = all_pages(&call, async |token| {
        let page = aws.eventbridge().list_rules().set_next_token(token).send().await;
        let page = page.map_err(|error| call.failed(error))?;
        Ok((page.rules.unwrap_or_default(), next_token(page.next_token)))
    });
    let all = all.await?;
    // Any rule's ARN tells the account, which spares the operator the right to read the function's settings.
    let Some(account) = all.iter().find_map(|rule| rule.arn()?.split(':').nth(4)) else { return Ok(Vec::new()) };
    let target = match function.starts_with("arn:") {
        true => function.to_owned(),
        false => format!("arn:{}:lambda:{}:{account}:function:{function}", aws.partition(), aws.region()),
    };

    let call = Call::new(Service::EventBridge, "ListRuleNamesByTarget").on(function);
    let request = aws.eventbridge().list_rule_names_by_target().target_arn(target);
    let names = all_pages(&call, async |token| {
        let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
        Ok((page.rule_names.unwrap_or_default(), next_token(page.next_token)))
    });
    let names = names.await?;
    let read = |rule: aws_sdk_eventbridge::types::Rule| {
        Some(Rule {
            name: rule.name.filter(|name| names.contains(name))?,
            is_enabled: rule.state != Some(RuleState::Disabled),
            schedule: rule.schedule_expression,
            pattern: rule.event_pattern,
        })
    };
    Ok(all.into_iter().filter_map(read).collect())
}
