//! A sandbox that stays up, for the samples in `events/` to drive.
//!
//! An event only wakes Muster, which believes nothing until it has read it from AWS. So before a sample is passed on,
//! the playground makes it true: the launch event's instance is launched, and the terminate event's is scaled in.

use anyhow::Result;
use jiff::Timestamp;
use muster_planner::{HookKind, InstanceId, Phase};
use serde_json::Value;

use super::{
    GROUP, invoke_api,
    timeline::{Timeline, membership},
    web::Web,
};
use crate::{Ami, Function, FunctionError, FunctionOptions, GroupSpec, Launch, Sandbox};

/// How many instances are in service at the start. Their ids count up from `i-00000000000000001`.
const INSTANCES: u32 = 4;

/// What a sample holds in place of the time and the token, which no file can know.
const SAMPLE_TIME: &str = "2000-01-01T00:00:00Z";
const SAMPLE_TOKEN: &str = "00000000-0000-0000-0000-000000000000";

/// A pool with a service on it.
pub struct Playground {
    /// What it runs on.
    pub sandbox: Sandbox,
    timeline: Timeline,
    ami_lookup: Function,
    cluster: Function,
}

impl Playground {
    /// Starts it, and waits until the service is healthy.
    pub async fn start() -> Result<Self> {
        let timeline = Timeline::new();
        println!("Starting Nomad, Consul, a stand-in for AWS, and Muster's lifecycle function\n");
        let sandbox = Sandbox::start().await?;
        sandbox.create_pool(GroupSpec::pool(GROUP).tag("muster:drain-deadline", "1m").without_replacement())?;
        let fill = async {
            for number in 1..=INSTANCES {
                let id = Some(format!("i-{number:017}").parse()?);
                sandbox.aws.launch_with(GROUP, Launch { id, ..Launch::default() })?;
            }
            for instance in sandbox.aws.instances(GROUP) {
                sandbox.await_phase(&instance, Phase::InService).await?;
            }
            Web { name: "web", copies: 3 }.deploy(&sandbox.cluster).await
        };
        timeline.during(&sandbox.aws, fill).await?;
        let image = Ami::new("099720109477", "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-20260101", 7);
        let parameter = "/aws/service/canonical/ubuntu/server/24.04/stable/current/arm64/hvm/ebs-gp3/ami-id";
        sandbox.aws.publish(image.arm(), Some(parameter));
        let deploy = |name| Function::deploy(&sandbox.aws, name, FunctionOptions::for_cluster());
        Ok(Self { ami_lookup: deploy("ami-lookup")?, cluster: deploy("cluster")?, sandbox, timeline })
    }

    /// Starts one, and serves Lambda's Invoke API on a loopback port until the future is dropped.
    pub async fn serve(port: u16) -> Result<()> {
        let api = invoke_api::InvokeApi::bind(port).await?;
        let playground = Self::start().await?;
        let Self { sandbox, timeline, .. } = &playground;
        println!("\nMembership\n{}\n\nTo look around, in another terminal:", membership(&sandbox.members()?));
        sandbox.cluster.environment().iter().for_each(|(name, value)| println!("  export {name}={value}"));
        println!("To drive it with a sample from events/:");
        let port = if port == invoke_api::DEFAULT_PORT { String::new() } else { format!(" --invoke-port {port}") };
        println!("  cargo lambda invoke lifecycle --data-file events/terminate.json{port}");
        println!("  cargo lambda invoke ami-lookup --data-file events/ami-lookup.json{port}");
        println!("  cargo lambda invoke cluster --data-file events/cluster-pool.json{port}");
        println!("Ready. Ctrl-C ends it.");
        timeline.during(&sandbox.aws, api.serve(async |name, payload| playground.invoke(&name, payload).await)).await
    }

    /// Makes a sample true, and invokes a function with it. Any other payload is passed on as it is.
    pub async fn invoke(&self, name: &str, mut payload: Value) -> Result<Value, FunctionError> {
        let function = match name {
            "lifecycle" => {
                let staged = self.stage(&payload.to_string()).await;
                payload = staged.map_err(|error| FunctionError::new("Sandbox.CannotStage", format!("{error:#}")))?;
                &self.sandbox.lifecycle
            }
            "ami-lookup" => &self.ami_lookup,
            "cluster" => &self.cluster,
            _ => {
                return Err(FunctionError::new(
                    "ResourceNotFoundException",
                    "the sandbox runs lifecycle, ami-lookup and cluster",
                ));
            }
        };
        // Whatever URL a request has, its answer stays in the sandbox.
        if let Some(url) = payload.get_mut("ResponseURL") {
            *url = self.sandbox.aws.answer_url("playground").into();
        }
        function.invoke(payload).await
    }

    /// Works on the text, so that it is the same in every envelope.
    async fn stage(&self, sample: &str) -> Result<Value> {
        let mut payload = sample.replace(SAMPLE_TIME, &format!("{:.3}", Timestamp::now()));
        if payload != sample {
            // The sample stands in for the event that AWS would send.
            self.sandbox.aws.events().drop_all();
            let token = self.make_true(sample).await;
            self.sandbox.aws.events().resume();
            payload = payload.replace(SAMPLE_TOKEN, token?.as_deref().unwrap_or(SAMPLE_TOKEN));
        }
        Ok(serde_json::from_str(&payload)?)
    }

    /// Gives the token of the hook that the sample is about, if it is about one.
    async fn make_true(&self, sample: &str) -> Result<Option<String>> {
        let aws = &self.sandbox.aws;
        let announce = |news: &str| self.timeline.announce(aws, news);
        let Some(id) = instance_named_in(sample) else {
            announce("The schedule fires, and should find an instance whose launch event was lost")?;
            return aws.launch(GROUP).map(|_| None);
        };
        let known = aws.instances(GROUP).into_iter().find(|instance| *instance.id() == id);
        let (launches, terminates) = (sample.contains("INSTANCE_LAUNCHING"), sample.contains("INSTANCE_TERMINATING"));
        let instance = match known {
            None if launches => {
                announce(&format!("Auto Scaling launches {id}"))?;
                Some(aws.launch_with(GROUP, Launch { id: Some(id), ..Launch::default() })?)
            }
            Some(instance) if terminates && instance.is_in_service() => {
                announce(&format!("Auto Scaling scales in by {id}"))?;
                aws.terminate([&instance])?;
                Some(instance)
            }
            Some(instance) if sample.contains("\"terminated\"") && !instance.is_terminated() => {
                announce(&format!("{id} dies without a hook"))?;
                instance.crash().await?;
                None
            }
            Some(instance) if sample.contains("aws.health") && instance.is_in_service() => {
                announce(&format!("AWS schedules the retirement of {id}"))?;
                None
            }
            known => {
                announce(&format!("This event is no news about {id}, and should change nothing"))?;
                known
            }
        };
        let kind = if launches { HookKind::Launch } else { HookKind::Terminate };
        Ok(instance.and_then(|instance| instance.hook(kind)).map(|hook| hook.token))
    }
}

fn instance_named_in(text: &str) -> Option<InstanceId> {
    text.split(|character: char| !character.is_alphanumeric() && character != '-').find_map(|word| word.parse().ok())
}
