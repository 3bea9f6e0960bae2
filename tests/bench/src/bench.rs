//! What every part has at hand.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use muster_sandbox::{Aws, Function, Template};
use serde_json::json;
use tokio::process::Command;

use crate::{
    conditions::{Certificates, Cgroups},
    rivals::{Rival, Setup},
    stand_in::Samples,
};

/// Where Debian and Amazon Linux keep their roots.
const SYSTEM_ROOTS: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

// All parts but `placement`, `decision` and `replay` need these.
#[derive(clap::Args)]
pub struct Options {
    /// A build of `lifecycle`. The targets are for a release build
    #[arg(long, required = false, requires = "python")]
    pub lifecycle: PathBuf,
    /// A Python that has boto3 and awslambdaric
    #[arg(long, required = false, requires = "lifecycle")]
    pub python: String,
    /// Lambda's memory setting, in MB [default: the template's]
    #[arg(long, value_parser = clap::value_parser!(u32).range(128..=10_240))]
    memory: Option<u32>,
    /// How often 100 nodes leave, for the median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// Deliver the events of those departures in one moment. Their invocations then wait for this machine's cores
    #[arg(long)]
    pub at_once: bool,
    /// Make no cgroups. The figures are then not Lambda's, and no target is judged
    #[arg(long)]
    pub whole_cores: bool,
    /// A directory for the invocations, calls and logs of some parts, to see where their time goes
    #[arg(long)]
    details: Option<PathBuf>,
}

pub struct Bench {
    pub options: Options,
    /// The memory setting, where a part does not say otherwise.
    pub memory: u32,
    pub cgroups: Option<Arc<Cgroups>>,
    pub certificates: Certificates,
    /// The files of root certificates that Muster and boto3 load.
    pub system_roots: String,
    pub python_roots: String,
    pub samples: Samples,
}

impl Bench {
    pub async fn prepare(options: Options, cgroups: Option<Arc<Cgroups>>) -> Result<Self> {
        let certificates = Certificates::issue()?;
        let system = SYSTEM_ROOTS.into_iter().map(Path::new).find(|path| path.exists());
        let system = system.with_context(|| format!("none of {SYSTEM_ROOTS:?} exists; install ca-certificates"))?;
        let ask = "from botocore.httpsession import get_cert_path; print(get_cert_path(True), end='')";
        let answer = Command::new(&options.python).args(["-c", ask]).output().await.context("running --python")?;
        ensure!(answer.status.success(), "--python has no boto3: {}", String::from_utf8_lossy(&answer.stderr));
        Ok(Self {
            memory: options.memory.map_or_else(default_memory, Ok)?,
            system_roots: certificates.bundle("system-roots", system)?,
            python_roots: certificates.bundle("python-roots", Path::new(str::from_utf8(&answer.stdout)?))?,
            samples: Samples::take().await?,
            options,
            cgroups,
            certificates,
        })
    }

    pub fn setup(&self, rival: Rival) -> Setup {
        Setup::new(rival, self.memory)
    }

    /// Writes down what a function has done, if `--details` asks for that.
    pub fn keep_details(&self, name: &str, aws: &Aws, function: &Function) -> Result<()> {
        let Some(directory) = &self.options.details else { return Ok(()) };
        let invocations = function.invocations().into_iter().map(|one| {
            json!({ "began": one.began, "seconds": one.duration.as_secs_f64(), "event": one.payload["detail-type"] })
        });
        let calls = aws.calls().into_iter().map(|call| {
            let start = format!("{:.400}", call.parameters.to_string());
            json!({ "at": call.at, "ended": call.ended, "action": call.action, "error": call.error, "start": start })
        });
        let details = json!({
            "invocations": Vec::from_iter(invocations), "calls": Vec::from_iter(calls), "logs": function.logs(),
        });
        fs::create_dir_all(directory)?;
        let earlier = fs::read_dir(directory)?.count();
        Ok(fs::write(directory.join(format!("{earlier:03}-{name}.json")), details.to_string())?)
    }
}

fn default_memory() -> Result<u32> {
    let template = Template::new(Template::CONTROLLER, &[])?;
    Ok(template.parameter("MemorySize").context("the controller's MemorySize has no default")?.parse()?)
}
