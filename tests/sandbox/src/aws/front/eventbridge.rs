//! EventBridge's rules, as `controller.yaml` makes them. They are only described: [`Events`](crate::Events) delivers.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    page::page,
    wire::{Refusal, request},
};
use crate::{Aws, Template, aws::arn, lock, rights};

const PAGE: usize = 100;

/// How the rules differ from the template's.
#[derive(Default)]
pub struct Drift {
    disabled: BTreeSet<String>,
    untargeted: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct List {
    target_arn: Option<String>,
    next_token: Option<String>,
}

impl Aws {
    /// Shows the controller's rule with this logical id as disabled.
    pub fn disable_rule(&self, name: &str) {
        lock(&self.front.rules).disabled.insert(name.into());
    }

    /// Shows it without its target.
    pub fn remove_rule_target(&self, name: &str) {
        lock(&self.front.rules).untargeted.insert(name.into());
    }
}

pub fn answer(drift: &Drift, action: &str, body: &str) -> Result<Value, Refusal> {
    let List { target_arn, next_token } = request(body)?;
    let resources = Template::new(Template::CONTROLLER, rights::WIDEST).and_then(|template| template.resources());
    let rules = resources.map_err(Refusal::unknown)?.into_iter().filter(|(_, one)| one["Type"] == "AWS::Events::Rule");
    match (action, target_arn) {
        ("ListRules", None) => {
            let (rules, next) = page(rules, |(name, _)| name.clone(), PAGE, next_token.as_deref())?;
            let describe = |(name, rule): &(String, Value)| {
                json!({
                    "Name": name,
                    "Arn": arn("events", &format!("rule/{name}")),
                    "State": if drift.disabled.contains(name) { "DISABLED" } else { "ENABLED" },
                    "ScheduleExpression": rule["Properties"]["ScheduleExpression"],
                    "EventPattern": rule["Properties"].get("EventPattern").map(Value::to_string),
                })
            };
            Ok(json!({ "Rules": Value::from_iter(rules.iter().map(describe)), "NextToken": next }))
        }
        ("ListRuleNamesByTarget", Some(target)) => {
            let is_ours = target == arn("lambda", "function:lifecycle");
            let names = rules.map(|(name, _)| name).filter(|name| is_ours && !drift.untargeted.contains(name));
            let (names, next) = page(names, String::clone, PAGE, next_token.as_deref())?;
            Ok(json!({ "RuleNames": names, "NextToken": next }))
        }
        _ => Err(Refusal::unknown_action()),
    }
}
