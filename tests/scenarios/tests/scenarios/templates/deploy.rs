//! MiniStack deploys the templates, with the real functions behind their custom resources. Its groups have no instances.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_sandbox::{Ami, Aws, SUBNETS, StackEngine, Template, VPC};
use reqwest::Method;
use serde_json::Value;

use super::quick_start::{PARAMETERS, PREFIX};
use crate::sandbox::caller::elements;

const SCHEDULE: &str = include_str!("../../../../../events/schedule.json");
const UBUNTU: &str = "/aws/service/canonical/ubuntu/server/20.04/stable/current/amd64/hvm/ebs-gp2/ami-id";

async fn deploy(
    engine: &StackEngine,
    action: &str,
    stack: &str,
    text: &str,
    parameters: &[(&str, &str)],
) -> Result<()> {
    let status = engine.change(&format!("{action}Stack"), stack, Some(text), parameters).await?;
    assert_eq!(status, format!("{}_COMPLETE", action.to_uppercase()), "{}", engine.events(stack).await?);
    Ok(())
}

async fn lifecycle_settings(engine: &StackEngine, controller: &str) -> Result<Value> {
    let path = format!("2015-03-31/functions/{}/configuration", engine.output(controller, "LifecycleFunction").await?);
    let mut configuration: Value = serde_json::from_str(&engine.call(Method::GET, "lambda", &path, Vec::new()).await?)?;
    Ok(configuration["Environment"]["Variables"].take())
}

/// The tags of the only group.
async fn group_tags(engine: &StackEngine) -> Result<BTreeMap<String, String>> {
    let form = "Version=2011-01-01&Action=DescribeAutoScalingGroups";
    let xml = engine.call(Method::POST, "autoscaling", "", form.into()).await?;
    let [keys, values] = ["Key", "Value"].map(|name| elements(&xml, name).into_iter().map(str::to_owned));
    Ok(keys.zip(values).collect())
}

#[tokio::test]
#[ignore = "needs `make test-emulators`"]
async fn a_controller_finds_its_vpc_makes_a_pass_and_outlives_a_group_that_names_it() -> Result<()> {
    let aws = Aws::start().await?;
    aws.publish(Ami::new("099720109477", "ubuntu-focal", 1), Some(UBUNTU));
    let engine = StackEngine::with_release(&aws, "v1/").await?;
    let parameters = [
        ("ClusterName", "blue"),
        ("SubnetIds", &SUBNETS.join(",")),
        ("SecurityGroupIds", "sg-00000001"),
        ("AssetBucket", StackEngine::BUCKET),
        ("AssetPrefix", "v1/"),
    ];
    deploy(&engine, "Create", "muster", Template::CONTROLLER, &parameters).await?;
    assert_eq!(lifecycle_settings(&engine, "muster").await?["MUSTER_VPC_ID"], VPC);

    let path = format!("2015-03-31/functions/{}/invocations", engine.output("muster", "LifecycleFunction").await?);
    let answer = engine.call(Method::POST, "lambda", &path, SCHEDULE.into()).await?;
    assert_eq!(serde_json::from_str::<Value>(&answer)?["cluster"], "blue", "{answer}");
    assert!(aws.calls_to("DescribeAutoScalingGroups").iter().any(|call| call.mentions("blue")));

    let with_pools = [&parameters[..], &[("EnablePools", "true")]].concat();
    deploy(&engine, "Update", "muster", Template::CONTROLLER, &with_pools).await?;
    let group = [&PARAMETERS[..], &[("ControllerStackName", "muster"), ("NodeUpdates", "live")]].concat();
    deploy(&engine, "Create", "batch", Template::NOMAD_CLIENTS, &group).await?;
    assert_eq!(group_tags(&engine).await?["muster:cluster"], "blue");

    let too_early = engine.change("DeleteStack", "muster", None, &[]).await;
    assert!(!too_early.is_ok_and(|status| status == "DELETE_COMPLETE"));
    for stack in ["batch", "muster"] {
        assert_eq!(engine.change("DeleteStack", stack, None, &[]).await?, "DELETE_COMPLETE");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-emulators`"]
async fn a_quick_start_parameter_file_makes_a_stack_with_a_controller_of_its_own() -> Result<()> {
    let aws = Aws::start().await?;
    let image = aws.publish(Ami::new("099720109477", "ubuntu-focal", 1), Some(UBUNTU));
    let engine = StackEngine::with_release(&aws, PREFIX).await?;
    deploy(&engine, "Create", "web", Template::NOMAD_CLIENTS, &PARAMETERS).await?;
    assert!(engine.output("web", "NomadClientImage").await?.starts_with(&image));
    let tags = group_tags(&engine).await?;
    assert_eq!(
        ["Name", "muster:cluster", "muster:pool", "muster:role"].map(|key| &tags[key]),
        ["web-Nomad-Client", "web", "web/NomadClientPool", "nomad-client+consul-client"]
    );
    let settings = lifecycle_settings(&engine, &engine.output("web", "ControllerStackName").await?).await?;
    assert_eq!(settings["MUSTER_NOMAD_SERVER_TAG"], "quickstart-nomad-cluster=nomad-member-node");
    assert_eq!(settings["MUSTER_CONSUL_SERVER_TAG"], "consul-cluster=consul-member");

    let changes = [
        ("NodeMeta", "team=web,tier=front"),
        ("ConsulGossipKey", "arn:aws:ssm:us-east-1:123456789012:parameter/gossip"),
        ("NomadClientMaxSize", "9"),
        ("TargetCpuPercent", "60"),
        ("OnDemandPercent", "50"),
    ];
    deploy(&engine, "Update", "web", Template::NOMAD_CLIENTS, &[&PARAMETERS[..], &changes].concat()).await?;
    assert_eq!(engine.change("DeleteStack", "web", None, &[]).await?, "DELETE_COMPLETE");
    Ok(())
}
