//! The IAM actions that `controller.yaml` gives a function, and those that a call needs.
//!
//! Only actions are compared. Resources and conditions are left to IAM.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Call, Template};

/// The controller's parameters that give its functions every right that they can have.
pub const WIDEST: &[(&str, &str)] = &[
    ("EnablePools", "true"),
    ("NomadToken", "arn:aws:ssm:us-east-1:123456789012:parameter/token"),
    ("SecretsKmsKey", "arn:aws:kms:us-east-1:123456789012:key/secrets"),
];

/// What the role of the function with this binary allows, in a controller with these parameters.
pub fn granted(binary: &str, parameters: &[(&str, &str)]) -> Result<BTreeSet<String>> {
    let orchestrator = binary.strip_prefix("lifecycle-").map(|name| ("Orchestrator", name));
    let resources =
        Template::new(Template::CONTROLLER, &[parameters, orchestrator.as_slice()].concat())?.resources()?;
    let zip = format!("functions/{binary}.zip");
    let mut properties = resources.values().map(|resource| &resource["Properties"]);
    let function = properties.find(|properties| properties["Code"]["S3Key"].to_string().contains(&zip));
    let role = function.and_then(|function| function["Role"]["Fn::GetAtt"].as_str()?.strip_suffix(".Arn"));
    let role =
        role.and_then(|role| resources.get(role)).with_context(|| format!("no function with a role runs {zip}"))?;
    Ok(one_or_many(&role["Properties"]["Policies"]).iter().flat_map(allowed).collect())
}

/// The actions that a policy's `PolicyDocument` allows.
pub fn allowed(policy: &Value) -> BTreeSet<String> {
    let statements = one_or_many(&policy["PolicyDocument"]["Statement"]).iter();
    let actions = statements.filter(|one| one["Effect"] == "Allow").flat_map(|one| one_or_many(&one["Action"]));
    actions.filter_map(Value::as_str).map(str::to_owned).collect()
}

/// The actions that IAM asks of a call.
pub fn needed(call: &Call) -> BTreeSet<String> {
    let actions = match call.action.as_str() {
        // A transaction is no action of its own: a `Put` in it needs `PutItem`, and so on.
        "TransactWriteItems" => {
            let parts = one_or_many(&call.parameters["TransactItems"]).iter().filter_map(Value::as_object);
            parts.flat_map(|part| part.keys()).map(|verb| format!("{verb}Item")).collect()
        }
        "GetCallerIdentity" => Vec::new(),
        "Invoke" => vec!["InvokeFunction".into()],
        "PutParameter" if call.parameters.get("Tags").is_some() => {
            vec![call.action.clone(), "AddTagsToResource".into()]
        }
        _ => vec![call.action.clone()],
    };
    actions.iter().map(|action| format!("{}:{action}", call.service.prefix())).collect()
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
