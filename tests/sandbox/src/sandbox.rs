//! All the parts, wired as a deployment would wire them.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use anyhow::{Context, Result, anyhow};
use muster_planner::{InstanceId, Member, Phase, Pool};
use serde_json::Value;

use crate::{
    Aws, Cli, Cluster, ClusterOptions, Function, FunctionError, FunctionOptions, GroupSpec, Instance, Outcome,
    PATIENCE, START_AGENTS, aws::scheduled, eventually_within, site::Site,
};

/// A cluster and an AWS account, with Muster deployed in it.
pub struct Sandbox<C = Cluster> {
    /// Nomad and Consul, or what is there in their place.
    pub cluster: C,
    /// Groups, instances, events and the table.
    pub aws: Aws,
    /// The `lifecycle` function.
    pub lifecycle: Function,
}

/// Describes a [`Sandbox`].
pub struct SandboxBuilder {
    cluster: ClusterOptions,
    function: FunctionOptions,
    settings: BTreeMap<String, Option<String>>,
    schedule: Option<Duration>,
    systemd_hosts: bool,
    servers_named_by_id: bool,
}

impl SandboxBuilder {
    /// Sets the cluster's shape. The function is given the addresses, tokens and certificates to match.
    pub fn cluster(self, cluster: ClusterOptions) -> Self {
        Self { cluster, ..self }
    }

    /// Leaves Consul out of the cluster.
    pub fn without_consul(mut self) -> Self {
        self.cluster.consul = false;
        self
    }

    /// Names the first servers after their instances, as later ones are, instead of `server-1` and so on.
    pub fn servers_named_by_id(self) -> Self {
        Self { servers_named_by_id: true, ..self }
    }

    /// Makes each instance a bare Debian that boots systemd. That works only under `scripts/test-hosts`.
    pub fn systemd_hosts(self) -> Self {
        Self { systemd_hosts: true, ..self }
    }

    /// Gives the function a variable.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.into(), Some(value.into()));
        self
    }

    /// Withholds a variable that the function would get, such as `NOMAD_ADDR`.
    pub fn without_setting(mut self, name: &str) -> Self {
        self.settings.insert(name.into(), None);
        self
    }

    /// Sets the schedule's period, which is otherwise 10 s.
    pub fn schedule(self, period: Duration) -> Self {
        Self { schedule: Some(period), ..self }
    }

    /// Leaves the schedule to [`Sandbox::tick`].
    pub fn without_schedule(self) -> Self {
        Self { schedule: None, ..self }
    }

    /// Sets the function's timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.function.timeout = timeout;
        self
    }

    /// Sets how many invocations run at once.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.function.concurrency = concurrency;
        self
    }

    /// Starts it, with no groups yet.
    pub async fn start(self) -> Result<Sandbox> {
        let site = if self.systemd_hosts { Site::open_bridged() } else { Site::open() }?;
        let cluster = Cluster::start_on(site, self.cluster, self.servers_named_by_id).await?;
        let aws = Aws::beside(&cluster).await?;

        let settings = cluster.environment();
        self.deploy(cluster, aws, "lifecycle", settings)
    }

    /// Deploys another of the lifecycle's binaries, with the `settings` that lead it to a cluster that runs already.
    pub fn deploy<C>(
        self,
        cluster: C,
        aws: Aws,
        binary: &str,
        mut settings: BTreeMap<String, String>,
    ) -> Result<Sandbox<C>> {
        settings.extend(FunctionOptions::for_cluster().settings);
        let lifecycle = Function::deploy(&aws, binary, FunctionOptions { settings, ..self.function })?;
        self.settings.iter().for_each(|(name, value)| lifecycle.configure(name, value.as_deref()));

        let function = lifecycle.clone();
        aws.events().subscribe(move |payload| function.send(payload));
        if let Some(period) = self.schedule {
            let function = lifecycle.clone();
            aws.site().background(async move {
                loop {
                    tokio::time::sleep(period).await;
                    function.send(scheduled());
                }
            });
        }
        Ok(Sandbox { cluster, aws, lifecycle })
    }
}

impl Sandbox {
    /// Starts one with every default.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Begins to describe one.
    pub fn builder() -> SandboxBuilder {
        SandboxBuilder {
            cluster: ClusterOptions::default(),
            function: FunctionOptions::default(),
            settings: BTreeMap::new(),
            schedule: Some(Duration::from_secs(10)),
            systemd_hosts: false,
            servers_named_by_id: false,
        }
    }

    /// Creates a group, and stores it as a pool whose script is [`START_AGENTS`].
    pub fn create_pool(&self, group: GroupSpec) -> Result<()> {
        self.aws.table().put_pool(&Pool::new(group.name.as_str().into(), START_AGENTS))?;
        self.aws.create_group(group)
    }
}

impl<C> Sandbox<C> {
    /// The `muster` command, told its cluster, table and function. It is not told where Nomad and Consul are.
    pub fn cli(&self) -> Cli {
        self.aws.cli().with("MUSTER_FUNCTION", self.lifecycle.name())
    }

    /// Launches `N` instances, and waits until both their group and Muster have them in service.
    pub async fn launch_in_service<const N: usize>(&self, group: &str) -> Result<[Instance; N]> {
        let instances = (0..N).map(|_| self.aws.launch(group)).collect::<Result<Vec<_>>>()?;
        for instance in &instances {
            self.eventually(&format!("{} is in service", instance.id()), async || Ok(instance.is_in_service())).await?;
            self.await_phase(instance, Phase::InService).await?;
        }
        instances.try_into().map_err(|instances| anyhow!("expected {N} instances: {instances:?}"))
    }

    /// Fires the schedule, and waits until that invocation returns, which it does once no hook is unanswered.
    pub async fn tick(&self) -> Result<Value, FunctionError> {
        self.lifecycle.invoke(scheduled()).await
    }

    /// An instance's record. Having none is an error, which a wait takes for "not yet".
    pub fn member(&self, instance: &InstanceId) -> Result<Member> {
        self.aws.table().member(instance)?.with_context(|| format!("{instance} has no record"))
    }

    /// Every record, by instance id.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.aws.table().members()
    }

    /// Waits until an instance's record has entered `phase`, though it may have moved on since.
    pub async fn await_phase(&self, instance: &Instance, phase: Phase) -> Result<Member> {
        let has_entered = |member: &Member| member.history.iter().any(|transition| transition.phase == phase);
        let record = async || Ok(Some(self.member(instance.id())?).filter(has_entered));
        self.eventually(&format!("{} is recorded as {phase}", instance.id()), record).await
    }

    /// [`eventually`](crate::eventually), with the [report](Self::report) in its error.
    pub async fn eventually<O: Outcome>(
        &self,
        what: &str,
        condition: impl AsyncFnMut() -> Result<O>,
    ) -> Result<O::Value> {
        self.eventually_within(PATIENCE, what, condition).await
    }

    /// [`eventually_within`], with the [report](Self::report) in its error.
    pub async fn eventually_within<O: Outcome>(
        &self,
        patience: Duration,
        what: &str,
        condition: impl AsyncFnMut() -> Result<O>,
    ) -> Result<O::Value> {
        eventually_within(patience, what, condition).await.map_err(|error| anyhow!("{error}\n{}", self.report()))
    }

    /// What explains a failure: the instances, the table, failed calls, and the ends of all logs.
    pub fn report(&self) -> String {
        let (instances, calls, invocations) =
            (self.aws.all_instances(), self.aws.calls(), self.lifecycle.invocations());
        let items = self.aws.table().items().unwrap_or_default();
        let failed_calls =
            calls.iter().filter_map(|call| Some(format!("{:.3} {}: {}", call.at, call.action, call.error.as_ref()?)));
        let failures =
            invocations.iter().filter_map(|one| Some(format!("{:.3} {}", one.at, one.result.clone()?.err()?)));

        let mut report: String = instances.iter().map(|instance| instance.host().log_tails()).collect();
        section(&mut report, "instances", 50, instances.iter().map(|instance| format!("{instance:?}")));
        section(&mut report, "table", 50, items.iter().map(Value::to_string));
        section(&mut report, "failed AWS calls", 15, failed_calls);
        section(&mut report, "failed invocations", 10, failures);
        section(&mut report, "log of lifecycle", 80, self.lifecycle.logs().iter().map(Value::to_string));
        report
    }
}

impl<C> Drop for Sandbox<C> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}

fn section(report: &mut String, title: &str, most: usize, lines: impl Iterator<Item = String>) {
    if let Some(last) = lines.collect::<Vec<_>>().rchunks(most).next() {
        let _ = writeln!(report, "--- {title}\n{}", last.join("\n"));
    }
}
