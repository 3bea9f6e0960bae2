//! OpenTofu, on a copy of `infra/terraform`, with a provider that can reach nothing but MiniStack.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::StatusCode, routing::post};
use reqwest::Method;
use serde_json::Value;
use tokio::time::timeout;

use crate::{Aws, Host, Ran, StackEngine, programs::require};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra/terraform");
/// The provider watches a queue for half a minute after each change, and for minutes after its deletion.
const LONGEST_RUN: Duration = Duration::from_mins(8);

/// An initialised working directory. It ends with the [`Aws`] that it was made beside.
pub struct Tofu {
    host: Host,
    directory: PathBuf,
    env: BTreeMap<String, String>,
}

/// What a run with `-json` has said.
#[derive(Debug)]
pub struct Messages(Vec<Value>);

impl Tofu {
    /// Runs `init` in a directory of the copy, such as `controller`.
    pub async fn init(aws: &Aws, engine: &StackEngine, directory: &str) -> Result<Self> {
        require("tofu")?;
        engine.require_cbor().await?;
        let host = aws.site().add_host("tofu")?;
        copy_modules(Path::new(SOURCE), host.directory())?;
        let mut env = engine.sole_environment(aws);
        env.insert("AWS_ENDPOINT_URL_AUTO_SCALING".into(), serve_auto_scaling(aws, engine).await?);
        // The provider would try a call that MiniStack cannot answer 25 times.
        env.insert("AWS_MAX_ATTEMPTS".into(), "3".into());
        let tofu = Self { directory: host.directory().join(directory), host, env };
        tofu.ok(&["init", "-no-color", &format!("-plugin-dir={}", providers()?.display())]).await?;
        Ok(tofu)
    }

    /// Its working directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Sets the variables of the runs that follow.
    pub fn set(&self, variables: &Value) -> Result<()> {
        Ok(fs::write(self.directory.join("terraform.tfvars.json"), variables.to_string())?)
    }

    /// Runs `validate`, and gives its report.
    pub async fn validate(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.ok(&["validate", "-json"]).await?.stdout)?)
    }

    /// Runs `plan`, which must succeed.
    pub async fn plan(&self) -> Result<Messages> {
        self.change(&["plan", "-json"]).await
    }

    /// Runs `plan`, which must fail.
    pub async fn refusal(&self) -> Result<Messages> {
        let ran = self.run(&["plan", "-json"]).await?;
        ensure!(ran.code == 1, "the plan was not refused: {}", ran.stdout);
        Messages::read(&ran)
    }

    /// Runs `apply`, which must succeed.
    pub async fn apply(&self) -> Result<Messages> {
        self.change(&["apply", "-json", "-auto-approve"]).await
    }

    /// Runs `destroy`, which must succeed.
    pub async fn destroy(&self) -> Result<Messages> {
        self.change(&["destroy", "-json", "-auto-approve"]).await
    }

    /// The state, which holds what the provider has read back.
    pub fn state(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.directory.join("terraform.tfstate"))?)?)
    }

    async fn change(&self, args: &[&str]) -> Result<Messages> {
        let ran = self.run(args).await?;
        let messages = Messages::read(&ran)?;
        let complaints = Vec::from_iter(messages.diagnostics().map(|one| [&one["summary"], &one["detail"]]));
        ensure!(ran.code == 0 && complaints.is_empty(), "tofu {args:?}: {complaints:#?}{}", ran.stderr);
        Ok(messages)
    }

    async fn ok(&self, args: &[&str]) -> Result<Ran> {
        let ran = self.run(args).await?;
        ensure!(ran.code == 0, "tofu {args:?}: {}{}", ran.stdout, ran.stderr);
        Ok(ran)
    }

    async fn run(&self, args: &[&str]) -> Result<Ran> {
        let mut command = self.host.command("tofu");
        command.args(args).current_dir(&self.directory).envs(&self.env).stdout(Stdio::piped()).stderr(Stdio::piped());
        let ended = timeout(LONGEST_RUN, self.host.spawn(&mut command)?.wait_with_output());
        let output = ended.await.with_context(|| format!("tofu {args:?} did not end"))??;
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        let code = output.status.code().with_context(|| format!("tofu ended with {}: {stderr}", output.status))?;
        Ok(Ran { code, stdout, stderr })
    }
}

impl Messages {
    fn read(ran: &Ran) -> Result<Self> {
        let messages: Result<_, _> = ran.stdout.lines().map(serde_json::from_str).collect();
        messages.map(Self).with_context(|| format!("{ran:#?}"))
    }

    /// Its errors and warnings.
    pub fn diagnostics(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter_map(|message| message.get("diagnostic"))
    }

    /// What it has planned, each as `<action> <address>`.
    pub fn planned(&self) -> Vec<String> {
        self.steps("planned_change", "change")
    }

    /// What it has done, likewise and in order.
    pub fn done(&self) -> Vec<String> {
        self.steps("apply_complete", "hook")
    }

    fn steps(&self, kind: &str, field: &str) -> Vec<String> {
        let steps = self.0.iter().filter(|message| message["type"] == kind).map(|message| &message[field]);
        let text = |step: &Value| Some(format!("{} {}", step["action"].as_str()?, step["resource"]["addr"].as_str()?));
        steps.filter(|step| step["action"] != "read").filter_map(text).collect()
    }
}

/// Where `scripts/install` unpacks the provider.
fn providers() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    let providers = cache.map(|cache| cache.join("muster/terraform/providers")).filter(|path| path.is_dir());
    providers.context("the AWS provider is not in the cache: run `scripts/install terraform-provider-aws`")
}

/// Copies only the sources, and no state or variables that a run by hand has left.
fn copy_modules(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if path.is_dir() && name != ".terraform" {
            copy_modules(&path, &to.join(name))?;
        } else if path.extension().is_some_and(|extension| extension == "tf") {
            fs::copy(path, to.join(name))?;
        }
    }
    Ok(())
}

/// MiniStack's Auto Scaling, with the one filter that it lacks: the provider asks for a hook by its name, and fails
/// if it is given two.
async fn serve_auto_scaling(aws: &Aws, engine: &StackEngine) -> Result<String> {
    let engine = engine.clone();
    let relay = move |form: String| async move {
        let name = form_urlencoded::parse(form.as_bytes()).find(|(key, _)| key == "LifecycleHookNames.member.1");
        let name = name.map(|(_, name)| format!("<LifecycleHookName>{name}</LifecycleHookName>"));
        let answer = engine.call(Method::POST, "autoscaling", "", form.into_bytes()).await;
        let xml = answer.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        Ok::<_, (StatusCode, String)>(match name {
            Some(name) => keep_members(&xml, &name),
            None => xml,
        })
    };
    aws.site().serve(Router::new().route("/", post(relay))).await
}

fn keep_members(xml: &str, wanted: &str) -> String {
    let keep = |part: &str| match part.split_once("</member>") {
        Some((member, _)) if member.contains(wanted) => format!("<member>{part}"),
        Some((_, rest)) => rest.to_owned(),
        None => part.to_owned(),
    };
    xml.split("<member>").map(keep).collect()
}
