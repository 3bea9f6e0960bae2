//! The functions that are compared, each wired to a sandbox's events as its rules would wire it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use muster_planner::{HookKind, Verdict};
use muster_sandbox::{Aws, Function, FunctionOptions, Instance, eventually, eventually_within, scheduled};
use serde_json::json;
use tokio::task::JoinSet;

const BOOTSTRAP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/baseline/bootstrap.sh");
const CONCURRENCY: usize = 100;
const LONGEST_HOOK: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Programs {
    /// A build of `lifecycle`. The targets are for a release build
    #[arg(long)]
    lifecycle: PathBuf,
    /// A Python that has boto3 and awslambdaric
    #[arg(long)]
    python: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Muster,
    Python,
}

/// A rival's functions. Muster has one for both kinds of hook.
pub struct Deployment {
    pub launch: Function,
    pub terminate: Function,
    schedule: JoinSet<()>,
}

impl Programs {
    pub fn deploy(&self, aws: &Aws, rival: Rival, settings: BTreeMap<String, String>) -> Deployment {
        let mut options = FunctionOptions { concurrency: CONCURRENCY, ..FunctionOptions::for_cluster() };
        options.settings.extend(settings);
        let python = |name: &str| {
            let mut options = options.clone();
            let own = [
                ("PYTHON", &*self.python),
                ("_HANDLER", &format!("{name}.handler")),
                ("AWS_DEFAULT_REGION", muster_sandbox::REGION),
            ];
            options.settings.extend(own.map(|(name, value)| (name.into(), value.into())));
            Function::of_program(aws, name, BOOTSTRAP.into(), options)
        };
        let (launch, terminate) = match rival {
            Rival::Python => (python("launch"), python("terminate")),
            Rival::Muster => {
                let lifecycle = Function::of_program(aws, "lifecycle", self.lifecycle.clone(), options);
                (lifecycle.clone(), lifecycle)
            }
        };
        let deployment = Deployment { launch: launch.clone(), terminate: terminate.clone(), schedule: JoinSet::new() };
        aws.events().subscribe(move |event| match (event["detail-type"].as_str(), event["detail"]["state"].as_str()) {
            (Some("EC2 Instance-launch Lifecycle Action"), _) => launch.send(event),
            (Some("EC2 Instance-terminate Lifecycle Action"), _) => terminate.send(event),
            _ if rival == Rival::Python => {}
            (_, Some("pending" | "running")) => {}
            (_, Some("terminated")) => {
                // Auto Scaling reports it too, and Muster pays for that invocation as well.
                let mut report = event.clone();
                (report["source"], report["detail-type"]) =
                    (json!("aws.autoscaling"), json!("EC2 Instance Terminate Successful"));
                report["detail"] = json!({ "EC2InstanceId": event["detail"]["instance-id"] });
                [event, report].into_iter().for_each(|event| terminate.send(event));
            }
            _ => terminate.send(event),
        });
        deployment
    }
}

impl Deployment {
    /// Fires Muster's schedule every minute, first after a quarter of one.
    pub fn start_schedule(&mut self) {
        let function = self.terminate.clone();
        self.schedule.spawn(async move {
            tokio::time::sleep(Duration::from_secs(15)).await;
            loop {
                function.send(scheduled());
                tokio::time::sleep(Duration::from_mins(1)).await;
            }
        });
    }

    pub async fn idle(&self) -> Result<()> {
        eventually("no invocation runs", async || Ok(self.launch.is_idle() && self.terminate.is_idle())).await
    }
}

/// Spares a function its cold starts, as Lambda would in a busy account.
pub async fn warm(function: &Function, count: usize) -> Result<()> {
    let nothing = json!({ "source": "aws.ec2", "detail-type": "EBS Volume Notification", "detail": {} });
    function.provision(count, &nothing).await
}

/// Waits until each instance's hook has ended.
pub async fn hooks_end(instances: &[Instance], kind: HookKind) -> Result<()> {
    let have_ended = async || Ok(instances.iter().all(|instance| instance.hook_end(kind).is_some()));
    eventually_within(LONGEST_HOOK, "every hook has ended", have_ended).await
}

/// When each hook's CONTINUE reached Auto Scaling. Any other ending is an error.
pub async fn answers(aws: &Aws, instances: &[Instance], kind: HookKind) -> Result<Vec<Timestamp>> {
    hooks_end(instances, kind).await?;
    let calls = aws.calls_to("CompleteLifecycleAction").into_iter().filter(|call| call.error.is_none());
    let by_token = BTreeMap::from_iter(
        calls.filter_map(|call| Some((call.parameters["LifecycleActionToken"].as_str()?.to_owned(), call.at))),
    );
    let answered = |instance: &Instance| {
        let hook = instance.hook(kind).context("there is no hook")?;
        let end = hook.end.context("the hook is pending")?;
        ensure!(end.answer() == Some(Verdict::Continue), "{instance:?} ended in {end:?}");
        Ok(by_token.get(&hook.token).copied().unwrap_or(end.at))
    };
    instances.iter().map(answered).collect()
}
