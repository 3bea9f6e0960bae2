//! IAM: the roles that the templates and the manual give, and the evaluator that judges calls by them.
//!
//! The front asks the evaluator about each call of a function, a node or the `muster` command. The functions in this
//! file only list actions, for tests of what a role has no use for.

mod evaluator;
mod operator;
mod relay;
mod role;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

pub use self::{evaluator::run_without_evaluator, relay::relay_allowed, role::Role};
pub(crate) use self::{
    evaluator::{Request, await_evaluator, is_evaluated},
    operator::session_token,
    role::{parameter_arn, secret_arn},
};
use crate::{Call, Template};

/// Every template's `SecretsKmsKey`, unless the settings of a function or a pool name another.
pub const KMS_KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/secrets";

/// The controller's parameters that give its functions every right that they can have.
pub const WIDEST: &[(&str, &str)] = &[
    ("EnablePools", "true"),
    ("NomadToken", "arn:aws:ssm:us-east-1:123456789012:parameter/token"),
    ("SecretsKmsKey", KMS_KEY),
];

/// What the role of the function with this binary allows, in a controller with these parameters.
pub fn granted(binary: &str, parameters: &[(&str, &str)]) -> Result<BTreeSet<String>> {
    let orchestrator = binary.strip_prefix("lifecycle-").map(|name| ("Orchestrator", name));
    let resources =
        Template::new(Template::CONTROLLER, &[parameters, orchestrator.as_slice()].concat())?.resources()?;
    let role = &resources[role_of_function(&resources, binary)?];
    Ok(one_or_many(&role["Properties"]["Policies"]).iter().flat_map(allowed).collect())
}

/// The logical id of the role of the function that runs this binary.
fn role_of_function<'a>(resources: &'a Map<String, Value>, binary: &str) -> Result<&'a str> {
    let zip = format!("functions/{binary}.zip");
    let mut properties = resources.values().map(|resource| &resource["Properties"]);
    let function = properties.find(|properties| properties["Code"]["S3Key"].to_string().contains(&zip));
    let role = function.and_then(|function| function["Role"]["Fn::GetAtt"].as_str()?.strip_suffix(".Arn"));
    role.with_context(|| format!("no function with a role runs {zip}"))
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
