//! The roles allow no more than the functions use. That they allow enough is checked by the front, in every scenario.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use muster_planner::{DRIFT_TAG, HookKind, Pool, SCALING_TAG, SPARE_TAG, Verdict};
use muster_sandbox::{
    Ami, Aws, CustomResource, Function, FunctionOptions, GroupSpec, HookSpec, SUBNETS, Sandbox, Template, WarmPool,
    WarmState, rights,
};
use serde_json::{Value, json};

use crate::{
    expect::{answered, failed},
    job::JobSpec,
};

/// What Lambda, Parameter Store, Secrets Manager and EC2 do with a function's role.
const ON_ITS_BEHALF: [&str; 6] =
    ["logs:CreateLogStream", "logs:PutLogEvents", "sqs:SendMessage", "kms:Decrypt", "kms:Encrypt", "ssm:GetParameters"];

/// Fails while the function has a right that it has not used.
fn has_used_every_right(aws: &Aws, function: &str) -> Result<()> {
    let calls = aws.calls();
    let used = BTreeSet::from_iter(calls.iter().filter(|call| call.caller == function).flat_map(rights::needed));
    let mut unused = rights::granted(function, rights::WIDEST)?;
    unused.retain(|action| !used.contains(action) && !ON_ITS_BEHALF.contains(&action.as_str()));
    anyhow::ensure!(unused.is_empty(), "{function} is allowed these, but never needed them: {unused:?}");
    Ok(())
}

/// Every statement of the lifecycle function's role.
fn statements(parameters: &[(&str, &str)]) -> Result<Vec<Value>> {
    let resources = Template::new(Template::CONTROLLER, parameters)?.resources()?;
    let policies = resources["LifecycleRole"]["Properties"]["Policies"].as_array().into_iter().flatten();
    Ok(policies.filter_map(|policy| policy["PolicyDocument"]["Statement"].as_array()).flatten().cloned().collect())
}

/// A new right needs a step here that uses it.
#[tokio::test]
async fn lifecycle_uses_every_right_that_it_has() -> Result<()> {
    let builder =
        Sandbox::builder().setting("NOMAD_TOKEN", "ssm:/token").setting("CONSUL_HTTP_TOKEN", "secretsmanager:token");
    let sandbox = builder.start().await?;
    sandbox.aws.put_parameter("/token", "unchecked");
    sandbox.aws.put_secret("token", "unchecked");

    // A group that is raised for its spare node, and cannot launch it.
    sandbox.aws.sell_out("c5.large");
    let group = GroupSpec::adopted("sized").instance_type("c5.large").tag(DRIFT_TAG, "replace");
    sandbox.aws.create_group(group.tag(SCALING_TAG, "on").tag(SPARE_TAG, "1"))?;

    // A launch that fails once its hook has had a heartbeat, in a stack that wants to hear of it.
    let script = "until [ -e may-fail ]; do sleep 0.2; done; exit 1";
    sandbox.aws.table().put_pool(&Pool { signals: true, ..Pool::new("pool".into(), script) })?;
    let group = GroupSpec::pool("pool").hook(HookSpec::launch().heartbeat_timeout(Duration::from_secs(30)));
    sandbox.aws.create_group(group.in_stack("web", "Nodes").without_replacement())?;
    let failing = sandbox.aws.launch("pool")?;

    // A retirement that drains one of three, and then a Spot warning, in a group that has everything.
    let group = GroupSpec::adopted("adopted").in_stack("api", "Nodes").target_group("public");
    sandbox.aws.create_group(group.warm_pool(WarmPool { state: WarmState::Stopped, reuses: false }))?;
    let [retiring, spot] = sandbox.launch_in_service("adopted").await?;
    sandbox.aws.events().schedule_retirement(retiring.id());
    answered(&sandbox, &retiring, HookKind::Terminate, Verdict::Continue).await?;
    // The warning is old enough to cut this short at once, which is worth an event.
    JobSpec::batch("render").pinned().run_on(&sandbox, &[&spot]).await?;
    sandbox.aws.events().warn_of_interruption(spot.id(), Duration::from_secs(45));

    let has_heartbeat = async || Ok(!sandbox.aws.calls_to("RecordLifecycleActionHeartbeat").is_empty());
    sandbox.eventually("a hook has had a heartbeat", has_heartbeat).await?;
    std::fs::write(failing.host().directory().join("may-fail"), "")?;
    sandbox.eventually("every right is used", async || has_used_every_right(&sandbox.aws, "lifecycle").map(Some)).await
}

#[tokio::test]
async fn the_custom_resources_use_every_right_that_they_have() -> Result<()> {
    let aws = Aws::start().await?;
    aws.publish(Ami::new("111111111111", "web", 1), Some("/images/web"));
    let images = [("Custom::AmiLookup", json!({ "Parameter": "/images/web", "InstanceType": "m5.large" }))];
    let cluster = [
        ("Custom::MusterCluster", json!({ "DeleteSecrets": "true" })),
        ("Custom::MusterPool", json!({ "Script": "true" })),
        ("Custom::VpcLookup", json!({ "SubnetIds": SUBNETS })),
    ];
    for (name, resources) in [("ami-lookup", &images[..]), ("cluster", &cluster)] {
        let function = Function::deploy(&aws, name, FunctionOptions::for_cluster())?;
        for (resource_type, properties) in resources {
            let mut resource = CustomResource::new(&aws, &function, resource_type, "web");
            resource.set(properties.clone()).await?;
            resource.delete().await?;
        }
        has_used_every_right(&aws, name)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_call_that_the_role_lacks_is_refused_and_fails_its_scenario() -> Result<()> {
    let aws = Aws::start().await?;
    let function = Function::deploy(&aws, "cluster", FunctionOptions::for_cluster())?;
    aws.limit("cluster", BTreeSet::from(["dynamodb:PutItem".into()]));
    let mut pool = CustomResource::new(&aws, &function, "Custom::MusterPool", "web");
    pool.set(json!({ "Script": "true" })).await?;
    failed(pool.delete().await.map(Into::into), "AccessDenied");
    assert_eq!(
        aws.take_violations(),
        ["DynamoDb TransactWriteItems: controller.yaml does not allow cluster dynamodb:DeleteItem"]
    );
    Ok(())
}

#[tokio::test]
async fn a_controller_without_pools_cannot_run_commands_and_serves_adopted_groups() -> Result<()> {
    let template = Template::new(Template::CONTROLLER, &[])?;
    assert!(!json!(template.resources()?).to_string().contains("Command"));
    assert!(!template.outputs()?.contains_key("PoolServiceToken"));
    let granted = rights::granted("lifecycle", &[])?;
    // That one is for AWS's public images.
    let notable = granted.iter().filter(|action| action.starts_with("ssm:") || action.contains('*'));
    assert_eq!(Vec::from_iter(notable), ["ssm:GetParameters"]);

    let sandbox = Sandbox::builder().without_consul().start().await?;
    sandbox.aws.limit("lifecycle", granted);
    sandbox.aws.create_group(GroupSpec::adopted("adopted"))?;
    let [instance] = sandbox.launch_in_service("adopted").await?;
    sandbox.aws.terminate([&instance])?;
    answered(&sandbox, &instance, HookKind::Terminate, Verdict::Continue).await.map(drop)
}

#[test]
fn only_a_swarm_with_pools_has_more_rights_and_it_writes_only_its_two_tokens() -> Result<()> {
    let nomad = rights::granted("lifecycle", rights::WIDEST)?;
    assert_eq!(rights::granted("lifecycle-kubernetes", rights::WIDEST)?, nomad);
    assert_eq!(rights::granted("lifecycle-swarm", &[])?, rights::granted("lifecycle", &[])?);
    let swarm = rights::granted("lifecycle-swarm", rights::WIDEST)?;
    assert_eq!(Vec::from_iter(swarm.difference(&nomad)), ["kms:Encrypt", "ssm:PutParameter"]);

    let writes = statements(&[("Orchestrator", "swarm"), ("EnablePools", "true")])?.into_iter();
    let writes = writes.filter(|statement| statement["Action"].to_string().contains("ssm:PutParameter"));
    let path = "arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/muster/${ClusterName}";
    let tokens = ["worker", "manager"].map(|role| json!({ "Fn::Sub": format!("{path}/swarm-{role}-token") }));
    assert_eq!(Vec::from_iter(writes.map(|statement| statement["Resource"].clone())), [json!(tokens)]);
    Ok(())
}

#[test]
fn a_secret_of_kubernetes_or_swarm_can_be_read_though_it_is_the_only_one() -> Result<()> {
    let arn = "arn:aws:ssm:us-east-1:123456789012:parameter/secret";
    for name in ["Kubeconfig", "SwarmCaCertificate", "SwarmCertificate", "SwarmKey"] {
        let reads = statements(&[(name, arn)])?.into_iter().find(|statement| statement["Sid"] == "ReadOwnSecrets");
        assert_eq!(reads.map(|statement| statement["Resource"].clone()), Some(json!([arn])), "{name}");
    }
    Ok(())
}

#[test]
fn instances_and_groups_can_be_changed_only_if_they_carry_the_clusters_tag() -> Result<()> {
    let mut limited = 0;
    for statement in statements(&[rights::WIDEST, &[("ClusterName", "blue"), ("Orchestrator", "swarm")]].concat())? {
        let resource = statement["Resource"].to_string();
        if statement["Resource"] == "*" {
            let actions = rights::allowed(&json!({ "PolicyDocument": { "Statement": statement } }));
            let only_reads = |action: &String| [":Describe", ":Get", ":List"].iter().any(|verb| action.contains(verb));
            assert!(actions.iter().all(only_reads), "{statement}");
        } else if resource.contains(":autoScalingGroup:") || resource.contains(":instance/") {
            assert!(
                statement["Condition"]["StringEquals"].to_string().contains(r#"Tag/muster:cluster":"blue""#),
                "{statement}"
            );
            limited += 1;
        }
    }
    assert!(limited >= 2);
    Ok(())
}
