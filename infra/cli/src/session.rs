//! Which cluster a command is about, and the way to it. Each part is looked up only when it is needed, so that a
//! command works while the parts that it does not need are broken.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::try_join_all;
use jiff::Timestamp;
use muster_aws::{Adoption, AnyGroup, AutoScaling, Aws, CloudFormation, Functions, NoAccess, Table, caller};
use muster_planner::{GroupName, InstanceId, Member, Notice, OperatorCommand};
use muster_reconciler::ports::Store;
use tokio::sync::OnceCell;

use crate::{console::Console, exit::Exit};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Which cluster")]
pub struct Target {
    /// The cluster's name [default: the stack's]
    #[arg(long, short, global = true, env = "MUSTER_CLUSTER")]
    pub cluster: Option<String>,
    /// The controller's stack [default: muster-<CLUSTER>]
    #[arg(long, global = true, env = "MUSTER_STACK")]
    pub stack: Option<String>,
    /// The table [default: the stack's]
    #[arg(long, global = true, env = "MUSTER_TABLE")]
    pub table: Option<String>,
    /// The lifecycle function [default: the stack's]
    #[arg(long, global = true, env = "MUSTER_FUNCTION")]
    pub function: Option<String>,
    /// The AWS profile [default: AWS_PROFILE]
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// The AWS region [default: AWS_REGION, or the profile's]
    #[arg(long, global = true)]
    pub region: Option<String>,
}

pub struct Session {
    pub target: Target,
    pub console: Console,
    aws: OnceCell<Aws>,
    outputs: OnceCell<BTreeMap<String, String>>,
}

impl Session {
    pub fn new(mut target: Target, console: Console) -> Self {
        for setting in [&mut target.cluster, &mut target.stack, &mut target.table, &mut target.function] {
            setting.take_if(|text| text.trim().is_empty());
        }
        Self { target, console, aws: OnceCell::new(), outputs: OnceCell::new() }
    }

    /// The same session, for a cluster that a group's tag has named.
    pub fn of_cluster(&self, cluster: &str) -> Self {
        let target = Target { cluster: Some(cluster.to_owned()), ..self.target.clone() };
        Self { target, console: self.console, aws: self.aws.clone(), outputs: self.outputs.clone() }
    }

    pub async fn aws(&self) -> Result<&Aws> {
        let Target { profile, region, .. } = &self.target;
        // The SDK prefers these keys to any profile, unlike the AWS CLI, and they may be another account's.
        if profile.is_some() && std::env::var("AWS_ACCESS_KEY_ID").is_ok_and(|key| !key.trim().is_empty()) {
            bail!(Exit::Usage("--profile and AWS_ACCESS_KEY_ID both name an account; drop one of them".into()));
        }
        let found = self.aws.get_or_try_init(|| Aws::for_operator(profile.as_deref(), region.as_deref())).await;
        Ok(found.map_err(|why| match why {
            // The SDK lists every place where it has looked.
            NoAccess::Credentials(why) if why.starts_with("no credentials found in chain") => {
                let profile = profile.clone().or(std::env::var("AWS_PROFILE").ok());
                NoAccess::Credentials(
                    profile.map_or("none are set".into(), |name| format!("none for the profile {name}")),
                )
            }
            why => why,
        })?)
    }

    /// The name of the controller's stack, which can hold fewer characters than a cluster's.
    pub fn stack(&self) -> Result<String> {
        let after = |cluster: &String| format!("muster-{}", cluster.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let name = self.target.stack.clone().or(self.target.cluster.as_ref().map(after));
        Ok(name.ok_or(Exit::Usage("which cluster? Give --cluster or --stack, or set MUSTER_CLUSTER".into()))?)
    }

    pub async fn cluster(&self) -> Result<String> {
        self.given_or_output(&self.target.cluster, "ClusterName").await
    }

    pub async fn function(&self) -> Result<String> {
        self.given_or_output(&self.target.function, "LifecycleFunction").await
    }

    pub async fn table(&self) -> Result<Table> {
        let (cluster, name) = (self.cluster().await?, self.given_or_output(&self.target.table, "Table").await?);
        Ok(Table::new(self.aws().await?, &name, &cluster))
    }

    pub async fn scaling(&self) -> Result<AutoScaling> {
        let cluster = self.cluster().await?;
        Ok(AutoScaling::new(self.aws().await?, &cluster))
    }

    /// A group of any cluster, or of none.
    pub async fn group(&self, name: &GroupName) -> Result<AnyGroup> {
        let aws = self.aws().await?;
        let found = Adoption::new(aws).groups(Some(name)).await?.pop();
        found.with_context(|| {
            format!("there is no Auto Scaling group {name:?} in {}; check the name and --region", aws.region())
        })
    }

    pub async fn member(&self, instance: &InstanceId) -> Result<Member> {
        let (member, cluster) = (self.table().await?.member(instance).await?, self.cluster().await?);
        member.with_context(|| format!("{instance} is not an instance of {cluster}; `muster status --all` lists those"))
    }

    /// Who gives the command.
    pub async fn caller(&self) -> Result<String> {
        let login = || format!("login {}", std::env::var("USER").as_deref().unwrap_or("unknown"));
        Ok(caller(self.aws().await?).await.unwrap_or_else(login))
    }

    /// Puts on record who gives the command for these instances. The command goes ahead even if that fails.
    pub async fn sign(&self, command: OperatorCommand, instances: impl IntoIterator<Item = InstanceId>) {
        let store = async {
            let (table, at) = (self.table().await?, Timestamp::now());
            let by = self.caller().await?;
            let notices = Vec::from_iter(instances.into_iter().map(|instance| Notice::Requested {
                instance,
                at,
                command,
                by: by.clone(),
            }));
            try_join_all(notices.iter().map(|notice| table.add_notice(notice))).await?;
            anyhow::Ok(table.bump().await?)
        };
        if let Err(why) = store.await {
            self.console.warn(&format!("the record will not say who asked for this: {why:#}"));
        }
    }

    pub async fn start_pass(&self) -> Result<()> {
        Ok(Functions::new(self.aws().await?).start_pass(&self.function().await?).await?)
    }

    /// Has the function act on what has just been stored. It is safe there in any case.
    pub async fn wake(&self) {
        if let Err(why) = self.start_pass().await {
            self.console.warn(&format!("the function was not woken, so this waits for its schedule: {why:#}"));
        }
    }

    async fn given_or_output(&self, given: &Option<String>, key: &str) -> Result<String> {
        if let Some(given) = given {
            return Ok(given.clone());
        }
        let stack = self.stack()?;
        let read = async || {
            let aws = self.aws().await?;
            let fix = "check --region, name it with --stack, or run `muster deploy`";
            CloudFormation::new(aws)
                .outputs(&stack)
                .await?
                .ok_or_else(|| anyhow!("there is no stack {stack} in {}; {fix}", aws.region()))
        };
        let outputs = self.outputs.get_or_try_init(read).await?;
        match (outputs.get(key), outputs.get("ClusterName").zip(self.target.cluster.as_ref())) {
            (_, Some((own, wanted))) if own != wanted => {
                bail!("the stack {stack} is the controller of {own}, not of {wanted}")
            }
            (Some(value), _) => Ok(value.clone()),
            (None, _) => bail!("the stack {stack} has no output {key}; name the controller's with --stack"),
        }
    }
}
