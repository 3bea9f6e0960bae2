//! What IAM's evaluator says of the roles, with resources and conditions. Every other scenario is held to them too.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use muster_aws::{AutoScaling, Ec2, LoadBalancers, RunCommand, SecretStores};
use muster_bootstrap::BuiltIn;
use muster_http::Secrets;
use muster_planner::{Action, CLUSTER_TAG, FaultKind, POOL_TAG, Pool, Recipe, StoredSecret, Verdict, Versions};
use muster_reconciler::ports::{Balancers, Commands, Compute, Delivery, Resizing, Scaling, refused_instances};
use muster_sandbox::{
    Aws, CLUSTER, CustomResource, Function, FunctionOptions, GroupSpec, HookSpec, Instance, Launch, Template,
    eventually, plain_client,
    rights::{KMS_KEY, Role},
};
use serde_json::{Map, Value, json};

use crate::connection::assert_fault;

/// The access key id of [`muster_aws::Aws::stand_in`].
const CALLER: &str = "standin";
pub const TEMPLATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra/cloudformation");

/// Gives Muster's adapters the role of the `lifecycle` function in this controller.
async fn as_lifecycle(aws: &Aws, controller: &str, parameters: &[(&str, &str)]) -> Result<muster_aws::Aws> {
    let template =
        Template::new(controller, &[&[("ClusterName", CLUSTER), ("EnablePools", "true")], parameters].concat())?;
    aws.give_role(CALLER, Role::in_template(&template, "LifecycleRole")?);
    Ok(muster_aws::Aws::stand_in(aws.endpoint()).await)
}

/// Launches an instance, and makes each call of the controller whose right depends on a tag.
pub async fn serve_group(aws: &Aws, controller: &str, name: &str, is_pool: bool) -> Result<()> {
    let sdk = as_lifecycle(aws, controller, &[]).await?;
    let (scaling, instance) = (AutoScaling::new(&sdk, CLUSTER), aws.launch(name)?);
    let id = instance.id();
    let action = Action { instance: id.clone(), group: name.into(), hook: "muster-launch".into(), token: None };
    scaling.heartbeat(&action).await?;
    if is_pool {
        let (pool, commands) = (Pool::new(name.into(), "true"), RunCommand::new(&sdk, CLUSTER));
        let mut sent = commands.send_bootstrap(&pool, &Versions::default(), std::slice::from_ref(id)).await?;
        ensure!(matches!(sent.remove(id).transpose()?, Some(Delivery::Accepted(_))), "Run Command refused {id}");
    }
    scaling.answer(&action, Verdict::Continue).await?;
    eventually("it is in service", async || Ok(instance.is_in_service())).await?;
    let listed = async || Ok(scaling.groups().await?.into_iter().find(|group| group.name.as_str() == name));
    for targets in eventually("its group is listed", listed).await?.target_groups {
        LoadBalancers::new(&sdk).deregister(&targets, id).await?;
    }
    ensure!(scaling.replace(id).await?, "{id} was not replaced");
    Ok(())
}

/// A template's resources. EKS's conditions need a value for a parameter that has no default.
pub fn resources(text: &str, parameters: &[(&str, &str)]) -> Result<Map<String, Value>> {
    let required = text.contains("\n  PublicAccessCidrs:").then_some(("PublicAccessCidrs", "192.0.2.0/24"));
    Template::new(text, &[parameters, required.as_slice()].concat())?.resources()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A tag of a template. What it takes from a parameter or a resource stands for the cluster's name.
fn tag(tag: &Value) -> (String, String) {
    let key = tag["Key"].as_str().unwrap_or("computed-key");
    (key.into(), tag["Value"].as_str().unwrap_or(CLUSTER).into())
}

#[tokio::test]
async fn the_controller_may_serve_every_group_that_a_template_makes() -> Result<()> {
    let every_host = [("RegistryCount", "3"), ("MsrVersion", "2.9.16"), ("WindowsCount", "2")];
    let (aws, mut served) = (Aws::start().await?, Vec::new());
    for (file, parameters) in [("nomad-clients", &[][..]), ("servers", &[]), ("eks", &[]), ("mke", &every_host)] {
        let resources = resources(&fs::read_to_string(format!("{TEMPLATES}/{file}.yaml"))?, parameters)?;
        for (id, group) in resources.iter().filter(|(_, one)| one["Type"] == "AWS::AutoScaling::AutoScalingGroup") {
            let (name, properties) = (format!("{file}-{id}"), &group["Properties"]);
            let mut spec = GroupSpec::bare(&name).hook(HookSpec::launch());
            for one in items(&properties["Tags"]) {
                let (key, value) = tag(one);
                spec = spec.tag(&key, &value).propagate(&key, one["PropagateAtLaunch"] == true);
            }
            for targets in items(&properties["TargetGroupARNs"]).filter_map(|one| one["Ref"].as_str()) {
                let tags = items(&resources[targets]["Properties"]["Tags"]).map(tag).collect();
                spec = spec.target_group_with_tags(targets, tags);
            }
            aws.create_group(spec)?;
            let is_pool = aws.tags(&name)?.contains_key(POOL_TAG);
            serve_group(&aws, Template::CONTROLLER, &name, is_pool).await.with_context(|| name.clone())?;
            served.push(is_pool);
        }
    }
    assert!(served.len() >= 7 && served.iter().filter(|is_pool| **is_pool).count() >= 5, "{served:?}");
    assert!(aws.calls_to("DeregisterTargets").len() >= 4);
    Ok(())
}

#[tokio::test]
async fn a_wrong_condition_or_resource_is_denied_and_fails_its_scenario() -> Result<()> {
    for (right, wrong, action) in [
        ("autoscaling:ResourceTag/muster:cluster", "autoscaling:ResourceTag/muster:pool", "autoscaling:Record"),
        // The instance has this tag, but Systems Manager does not supply this key.
        ("ssm:resourceTag/muster:cluster", "ec2:ResourceTag/muster:cluster", "ssm:SendCommand on arn:aws:ec2"),
        ("${AWS::Region}::document", "${AWS::Region}:${AWS::AccountId}:document", "ssm:SendCommand on arn:aws:ssm"),
        (
            r#""aws:ResourceTag/muster:cluster": !Ref ClusterName"#,
            r#""aws:ResourceTag/muster:cluster": green"#,
            "Deregister",
        ),
    ] {
        let aws = Aws::start().await?;
        aws.create_group(GroupSpec::pool("web").target_group("public"))?;
        let served = serve_group(&aws, &Template::CONTROLLER.replace(right, wrong), "web", true).await;
        let violations = aws.take_violations();
        assert!(served.is_err_and(|error| error.to_string().contains("AccessDenied")), "{wrong} goes unnoticed");
        let names_it = |one: &String| one.contains("LifecycleRole does not allow") && one.contains(action);
        assert!(!violations.is_empty() && violations.iter().all(names_it), "{violations:?}");
    }
    Ok(())
}

#[tokio::test]
async fn what_lacks_the_clusters_tag_cannot_be_changed() -> Result<()> {
    for (group, action) in [
        (GroupSpec::pool("web").tag(CLUSTER_TAG, "green"), "RecordLifecycleActionHeartbeat"),
        (GroupSpec::pool("web").propagate(CLUSTER_TAG, false), "SendCommand"),
        (GroupSpec::pool("web").target_group_with_tags("public", BTreeMap::new()), "DeregisterTargets"),
    ] {
        let aws = Aws::start().await?;
        aws.create_group(group)?;
        aws.expect_denials(action);
        let error =
            serve_group(&aws, Template::CONTROLLER, "web", true).await.err().context("it was served")?.to_string();
        assert!(error.contains(action) && error.contains("AccessDenied"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn only_a_group_with_the_clusters_tag_can_be_resized() -> Result<()> {
    let aws = Aws::start().await?;
    let scaling = AutoScaling::new(&as_lifecycle(&aws, Template::CONTROLLER, &[]).await?, CLUSTER);
    aws.create_group(GroupSpec::adopted("ours"))?;
    assert!(scaling.set_desired_capacity(&"ours".into(), 1).await?);
    assert_eq!(aws.desired("ours")?, 1);

    aws.create_group(GroupSpec::adopted("theirs").tag(CLUSTER_TAG, "green"))?;
    aws.create_group(GroupSpec::bare("untagged"))?;
    for name in ["theirs", "untagged"] {
        assert_fault(scaling.set_desired_capacity(&name.into(), 1).await, FaultKind::Denied, "SetDesiredCapacity");
        assert_eq!((aws.desired(name)?, aws.take_violations().len()), (0, 1));
    }
    Ok(())
}

#[tokio::test]
async fn an_image_is_resolved_only_from_a_public_parameter_or_one_that_the_controller_is_given() -> Result<()> {
    let (aws, image) = (Aws::start().await?, "ami-0123456789abcdef0");
    let given = [("ImageParameters", "arn:aws:ssm:us-east-1:123456789012:parameter/images/web")];
    let sdk = as_lifecycle(&aws, Template::CONTROLLER, &given).await?;
    let (scaling, compute) = (AutoScaling::new(&sdk, CLUSTER), Ec2::new(&sdk));
    for (name, parameter, is_allowed) in [
        ("public", "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64", true),
        ("given", "/images/web", true),
        ("other", "/images/web-next", false),
    ] {
        aws.put_plain_parameter(parameter, image);
        aws.create_group(GroupSpec::adopted(name).image(&format!("resolve:ssm:{parameter}")))?;
        let listed = async || Ok(scaling.groups().await?.into_iter().find(|group| group.name.as_str() == name));
        let images = compute.images(&eventually("its group is listed", listed).await?).await;
        if is_allowed {
            assert_eq!(Vec::from_iter(images?.current.values().flatten().map(|one| one.as_str())), [image]);
        } else {
            assert_fault(images, FaultKind::Denied, "ssm:GetParameters");
        }
        assert_eq!(aws.take_violations().len(), usize::from(!is_allowed), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn one_denied_instance_does_not_fail_its_batch() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool("web"))?;
    let instances = aws.launch_many("web", 50, &Launch { runs_nothing: true, ..Launch::default() })?;
    let (ids, denied) = (Vec::from_iter(instances.iter().map(|one| one.id().clone())), &instances[17]);
    aws.untag_instance(denied, CLUSTER_TAG);
    aws.expect_denials(denied.name());

    let commands = RunCommand::new(&as_lifecycle(&aws, Template::CONTROLLER, &[]).await?, CLUSTER);
    let (pool, versions) = (Pool::new("web".into(), "true"), Versions::default());
    let mut sent = commands.send_bootstrap(&pool, &versions, &ids).await?;
    assert!(instances.iter().all(|one| one.commands() == usize::from(one.id() != denied.id())));
    assert_eq!(refused_instances(sent.clone())?, [denied.id().clone()].into());
    assert_fault(sent.remove(denied.id()).context("a delivery")?, FaultKind::Denied, "need the tag muster:cluster");
    assert_eq!(sent.values().filter(|delivery| matches!(delivery, Ok(Delivery::Accepted(Some(_))))).count(), 49);
    let alone = commands.bootstrap(&pool, &versions, &ids[17..18]).await;
    assert_fault(alone, FaultKind::Denied, "need the tag muster:cluster");
    Ok(())
}

#[tokio::test]
async fn a_secret_is_read_by_its_arn_with_or_without_its_suffix_and_no_other_is() -> Result<()> {
    let partial = "arn:aws:secretsmanager:us-east-1:123456789012:secret:token";
    for arn in [partial.to_owned(), format!("{partial}-AbCdEf")] {
        let aws = Aws::start().await?;
        aws.put_secret("token", "ours");
        aws.put_secret("token-backup", "theirs");
        let secrets = SecretStores::new(&as_lifecycle(&aws, Template::CONTROLLER, &[("NomadToken", &arn)]).await?);
        secrets.read(&StoredSecret::SecretsManager(arn.clone())).await?;
        let other = secrets.read(&StoredSecret::SecretsManager("token-backup".into())).await;
        assert_fault(other, FaultKind::Denied, "secretsmanager:GetSecretValue");
        assert_eq!(aws.take_violations().len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_command_has_only_the_rights_that_the_manual_gives_it() -> Result<()> {
    let aws = Aws::start().await?;
    let list_rules = async |command: &str| {
        let request = plain_client()?.post(aws.endpoint()).body("{}");
        let request =
            request.header("authorization", "AWS4-HMAC-SHA256 Credential=sandbox/0/us-east-1/events/aws4_request");
        let request = request.header("x-amz-target", "AWSEvents.ListRules");
        anyhow::Ok(request.header("x-amz-security-token", format!("operator,{command}")).send().await?.status())
    };
    assert_eq!([list_rules("doctor").await?, list_rules("status").await?], [200, 400]);
    assert_eq!(
        aws.take_violations(),
        ["EventBridge ListRules: `muster status` in docs/operations.md does not allow events:ListRules on *"]
    );
    Ok(())
}

/// Runs the program with which a node's bootstrap reads and stores secrets, against the sandbox's stand-ins.
async fn fetch_secret(aws: &Aws, node: &Instance, bootstrap: &BuiltIn, arguments: &str) -> Result<String> {
    let (endpoint, id) = (aws.endpoint(), node.id());
    for (file, variable) in [("fetch.py", "FETCH_SECRET"), ("aws_client.py", "AWS_CLIENT")] {
        fs::write(node.host().directory().join(file), bootstrap.variable(variable).context(variable)?)?;
    }
    let stand_ins = [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", format!("{endpoint}/metadata/{id}")),
        ("AWS_ENDPOINT_URL", endpoint.to_owned()),
    ];
    let mut command = String::new();
    for (name, url) in stand_ins {
        // A program that ignored one would call the real address.
        let is_read = bootstrap.variable("AWS_CLIENT").is_some_and(|program| program.contains(name));
        ensure!(is_read, "the program does not read {name}, so it is not run");
        command += &format!("{name}={url} ");
    }
    node.host().output(&format!("{command}VALUE=new python3 fetch.py {arguments}")).await
}

/// The tests on hosts hold the whole bootstrap to the same roles.
#[tokio::test]
async fn a_node_reads_what_its_bootstrap_names_and_only_a_server_stores_a_token() -> Result<()> {
    let aws = Aws::start().await?;
    let function = Function::deploy(&aws, "cluster", FunctionOptions::for_cluster())?;
    let mut secrets = CustomResource::new(&aws, &function, "Custom::MusterCluster", "stack");
    let prefix = secrets.set(json!({ "IssueCredentials": true, "KmsKeyId": KMS_KEY })).await?["Ref"].take();
    let prefix = prefix.as_str().context("no prefix")?;
    for (name, is_server) in [("servers", true), ("clients", false)] {
        let mut properties = json!({
            "Name": name, "Credentials": prefix, "NomadVersion": "1.11.3", "ConsulVersion": "1.21.0",
            "NomadServers": "10.0.0.5", "ConsulServers": "10.0.0.5",
        });
        if is_server {
            properties["ServerCount"] = json!(3);
        }
        CustomResource::new(&aws, &function, "Custom::MusterPool", name).set(properties).await?;
        let pool: Pool = aws.table().get(&format!("pool#{name}"))?.context("the pool is not stored")?;
        let Recipe::BuiltIn(settings) = &pool.recipe else { panic!("{pool:?}") };
        let bootstrap = BuiltIn::new(settings, &Versions::default())?;
        aws.create_group(GroupSpec::pool(name))?;
        let node = aws.launch(name)?;

        let fetch = async |arguments: &str| fetch_secret(&aws, &node, &bootstrap, arguments).await;
        for variable in ["CA", "CERTIFICATE", "KEY", "GOSSIP", "TOKEN"] {
            let reference = bootstrap.variable(&format!("{variable}_REFERENCE")).context("no reference")?;
            let value = eventually("it is read", async || fetch(reference).await.map(Some)).await?;
            assert_eq!(value, aws.parameters()[reference.trim_start_matches("ssm:")].trim_end());
        }
        assert_eq!(aws.take_violations(), [""; 0]);
        assert!(fetch(&format!("ssm:{prefix}/ca-key")).await.is_err());
        assert_eq!(fetch(&format!("ssm:{prefix}/nomad-function-token {KMS_KEY}")).await.is_ok(), is_server);
        assert_eq!(aws.take_violations().len(), if is_server { 1 } else { 2 });
    }
    Ok(())
}
