//! The built-in bootstrap, on hosts that boot systemd. `make test-hosts` runs these.

mod cloud_init;
mod cluster;
mod controller;
mod metadata;
mod network;
mod signing_key;
mod swarm;

use std::{fs, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use muster_bootstrap::BuiltIn;
use muster_planner::{Cause, Failure, HookKind, Pool, Recipe, Verdict, Versions};
use muster_sandbox::{ClusterOptions, CustomResource, Function, FunctionOptions, GroupSpec, Instance, Sandbox, Tls};
use serde_json::{Value, json};

use self::network::{FILES_ADDRESS, Mirror, start_name_server};
use crate::expect::{answered, cleaned_up, released_empty};

const GROUP: &str = "workers";
const BOOTSTRAP_TIME: Duration = Duration::from_mins(5);

const JOB: &str = r#"
job "sleeper" {
  group "main" {
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
    }
  }
}"#;

/// A sandbox with systemd hosts, whose one pool is set through `Custom::MusterPool`.
struct Rig {
    sandbox: Sandbox,
    mirror: Mirror,
    resources: Function,
}

impl Rig {
    async fn start(cluster: ClusterOptions) -> Result<Self> {
        let sandbox = Sandbox::builder().cluster(cluster).systemd_hosts().start().await?;
        sandbox.aws.create_group(GroupSpec::pool(GROUP).without_replacement())?;
        start_name_server(&sandbox).await?;
        let resources = Function::deploy(&sandbox.aws, "cluster", FunctionOptions::for_cluster())?;
        Ok(Self { mirror: Mirror::start(&sandbox.aws).await?, resources, sandbox })
    }

    /// Stores the pool, with each of `layers` over the properties that every test needs.
    async fn set_pool(&self, layers: &[&Value]) -> Result<()> {
        let server = self.sandbox.cluster.servers()[0].address();
        let base = json!({ "Name": GROUP, "NomadServers": server, "ConsulServers": server, "InstallDocker": false, "VaultVersion": "none" });
        let mirror = self.mirror.properties("sound")?;
        let all = [&base, &mirror].into_iter().chain(layers.iter().copied()).filter_map(Value::as_object);
        let mut resource = CustomResource::new(&self.sandbox.aws, &self.resources, "Custom::MusterPool", "stack");
        resource.set(all.flat_map(Clone::clone).collect()).await.map(drop)
    }

    /// Launches an instance, and gives the end of its bootstrap's output if that fails.
    async fn launch(&self) -> Result<(Instance, Option<String>)> {
        let instance = self.sandbox.aws.launch(GROUP)?;
        let failure = || anyhow::Ok(self.sandbox.member(instance.id())?.failure);
        let has_ended = async || Ok(instance.hook_end(HookKind::Launch).is_some() || failure()?.is_some());
        self.sandbox.eventually_within(BOOTSTRAP_TIME, "the launch has ended", has_ended).await?;
        match failure()? {
            None => Ok((instance, None)),
            Some(Failure::ScriptFailed(report)) => Ok((instance, Some(report.output))),
            Some(other) => bail!("{other:?}\n{}", self.sandbox.report()),
        }
    }

    async fn resolves_all_names(&self, instance: &Instance) -> Result<()> {
        let server = self.sandbox.cluster.servers()[0].address().to_string();
        for (name, address) in [("consul.service.consul", server.as_str()), ("files.internal.test", FILES_ADDRESS)] {
            let resolves =
                async || Ok(instance.host().output(&format!("getent ahostsv4 {name}")).await?.starts_with(address));
            self.sandbox.eventually(&format!("{name} resolves"), resolves).await?;
        }
        Ok(())
    }

    async fn runs_the_job(&self, instance: &Instance) -> Result<()> {
        let is_reported = async || anyhow::Ok(self.sandbox.cluster.running_on("sleeper").await? == [instance.name()]);
        let runs = async || Ok(is_reported().await? && !instance.host().tasks().is_empty());
        let Err(error) = self.sandbox.eventually("the job runs", runs).await else { return Ok(()) };
        let evaluations = self.sandbox.cluster.nomad().get("/v1/job/sleeper/evaluations").await?;
        let allocations = Value::from(self.sandbox.cluster.allocations("sleeper").await?);
        let journal = instance.host().output("journalctl --unit nomad --lines 40 --no-pager").await?;
        bail!("{error}\n--- evaluations\n{evaluations}\n--- allocations\n{allocations}\n--- Nomad's journal\n{journal}")
    }

    /// Stores the secrets of a secured cluster, and gives the properties that refer to them.
    async fn store_secrets(&self) -> Result<Value> {
        let Sandbox { cluster, aws, .. } = &self.sandbox;
        let certificates = cluster.certificates().context("TLS is off")?;
        let (certificate, key) = certificates.of_nomad_client();
        for (name, file) in [("/ca", &certificates.ca), ("/certificate", &certificate), ("/key", &key)] {
            aws.put_parameter(name, &fs::read_to_string(file)?);
        }
        let rules = |policy| {
            ["agent", "node", "service"]
                .map(|kind| format!("{kind}_prefix \"\" {{ policy = \"{policy}\" }}\n"))
                .concat()
        };
        aws.put_parameter("/gossip", cluster.gossip_key().context("gossip is plain")?);
        aws.put_secret("token", &cluster.consul_token(&rules("write")).await?);

        // Before Consul 1.17, DNS queries are anonymous.
        cluster.consul().put("/v1/acl/policy", json!({ "Name": "dns", "Rules": rules("read") })).await?;
        let anonymous = "/v1/acl/token/00000000-0000-0000-0000-000000000002";
        cluster.consul().put(anonymous, json!({ "Policies": [{ "Name": "dns" }] })).await?;
        Ok(json!({
            "CaCertificate": "ssm:/ca",
            "NomadCertificate": "arn:aws:ssm:us-east-1:123456789012:parameter/certificate",
            "NomadKey": "ssm:/key",
            "ConsulGossipKey": "ssm:/gossip",
            "ConsulToken": "secretsmanager:token",
        }))
    }

    /// The script that the stored pool renders, for a test to run by itself.
    async fn script(&self) -> Result<String> {
        let Sandbox { cluster, aws, .. } = &self.sandbox;
        let pool: Pool = aws.table().get(&format!("pool#{GROUP}"))?.context("the pool is not stored")?;
        let Recipe::BuiltIn(settings) = pool.recipe else { bail!("the pool has its own script") };
        let (nomad, consul) =
            (cluster.nomad().get("/v1/agent/self").await?, cluster.consul().get("/v1/agent/self").await?);
        let versions = Versions {
            nomad: nomad["member"]["Tags"]["build"].as_str().map(Into::into),
            consul: consul["Config"]["Version"].as_str().map(Into::into),
        };
        Ok(BuiltIn::new(&settings, &versions)?.script())
    }
}

/// The process ids of Consul, CoreDNS, Nomad and the job's task.
async fn processes(instance: &Instance) -> Result<Vec<String>> {
    let list =
        "for unit in consul coredns nomad; do systemctl show --value -p MainPID $unit; done; pgrep -f 'sleep 360[0]'";
    Ok(instance.host().output(list).await?.lines().map(Into::into).collect())
}

#[tokio::test]
#[ignore = "needs root: make test-hosts"]
async fn a_bare_host_joins_works_is_updated_reboots_and_drains() -> Result<()> {
    let rig = Rig::start(ClusterOptions { acls: true, tls: Tls::On, ..ClusterOptions::default() }).await?;
    let (sandbox, secrets) = (&rig.sandbox, rig.store_secrets().await?);
    let awkward = r#"it's "${a}" $(b) %{c} \"#;
    let settings = json!({
        "InstallDocker": true, "RequiredDrivers": "docker,raw_exec", "EnableRawExec": true,
        "VaultVersion": rig.mirror.version("vault")?,
        "EnableConsulServiceMesh": true, "NodeClass": "batch", "NodePool": "blue", "NodeMeta": { "note": awkward },
        "BeforeScript": "command -v nomad >/root/steps; echo before >>/root/steps",
        "AfterScript": "systemctl is-active nomad >>/root/steps", "LiveUpdateBatch": 1,
    });
    rig.set_pool(&[&secrets, &settings]).await?;
    let (instance, failure) = rig.launch().await?;
    ensure!(failure.is_none(), "{}", failure.unwrap_or_default());
    answered(sandbox, &instance, HookKind::Launch, Verdict::Continue).await?;

    let host = instance.host();
    let stub = sandbox.cluster.node(instance.name()).await?.context("it has no node")?;
    let node = async || sandbox.cluster.nomad().get(&format!("/v1/node/{}", stub["ID"].as_str().unwrap())).await;
    assert_eq!([&stub["NodeClass"], &stub["NodePool"], &node().await?["Meta"]["note"]], ["batch", "blue", awkward]);
    assert_eq!(host.output("cat /root/steps").await?, "before\nactive");
    let names = "(vault --version; consul-template --version; /opt/cni/bin/bridge) 2>&1 | cut -d ' ' -f 1 | uniq";
    assert_eq!(host.output(names).await?, "Vault\nconsul-template\nCNI");
    assert_eq!(host.output("ps -o user= -C consul").await?, "consul");
    assert_eq!(host.output("ss -Hltn 'sport = 8500 or sport = 8502' | grep -cF 127.0.0.1:").await?, "2");
    assert_eq!(host.output("find /opt/*/config -type f -perm /o=r ! -name 90-sandbox.hcl").await?, "");
    let units = "nomad.service consul.service coredns.service muster-resolver.service muster-resolver.path";
    assert_eq!(host.output(&format!("cd /etc/systemd/system && systemd-analyze verify {units}")).await?, "");
    let token = host.output("cut -d '\"' -f 2 /opt/nomad/config/30-token.hcl").await?;
    host.run(&format!("! grep -rq -e {token} -e 'PRIVATE KEY' /var/lib/muster")).await?;
    assert!(!sandbox.aws.calls().iter().any(|call| call.mentions(&token)));

    sandbox.cluster.run_job(&JOB.replacen('{', "{\n  node_pool = \"blue\"", 1)).await?;
    rig.runs_the_job(&instance).await?;
    rig.resolves_all_names(&instance).await?;

    // A change to Nomad's settings restarts Nomad alone, downloads nothing, and leaves the task running.
    let before = processes(&instance).await?;
    rig.mirror.take_requests().await;
    rig.set_pool(&[&secrets, &settings, &json!({ "NodeMeta": "note=changed" })]).await?;
    let is_updated = async || Ok(sandbox.member(instance.id())?.history.iter().any(|one| one.cause == Cause::Updated));
    sandbox.eventually("it is updated", is_updated).await?;
    sandbox.eventually("Nomad has the change", async || Ok(node().await?["Meta"]["note"] == "changed")).await?;
    let after = processes(&instance).await?;
    assert_eq!(Vec::from_iter(before.iter().zip(&after).map(|(a, b)| a == b)), [true, true, false, true]);
    assert_eq!(rig.mirror.take_requests().await, [""; 0]);

    // As a DHCP client does when it renews its lease.
    host.run(&format!("echo 'nameserver {}' >/etc/resolv.conf", sandbox.aws.gateway())).await?;
    rig.resolves_all_names(&instance).await?;

    host.run("touch /run/first-boot; systemd-run --on-active=0.1 --timer-property=AccuracySec=1ms reboot").await?;
    let is_back = async || host.output("[ ! -e /run/first-boot ] && systemctl is-active nomad").await.map(|_| true);
    sandbox.eventually("it has rebooted", is_back).await?;
    rig.runs_the_job(&instance).await?;
    rig.resolves_all_names(&instance).await?;
    assert_eq!(sandbox.cluster.node(instance.name()).await?.context("its node is gone")?["ID"], stub["ID"]);

    sandbox.aws.terminate([&instance])?;
    released_empty(sandbox, &instance).await?;
    cleaned_up(sandbox, &instance).await.map(drop)
}

#[tokio::test]
#[ignore = "needs root: make test-hosts"]
async fn bad_downloads_are_refused_and_a_failure_names_its_step() -> Result<()> {
    let rig = Rig::start(ClusterOptions::default()).await?;
    let no_right_to_port = "mkdir -p /opt/consul/config; echo 'ports { http = 81 }' >/opt/consul/config/90-own.hcl; chmod 644 /opt/consul/config/*";
    let cases: [(_, &[_]); 3] = [
        (rig.mirror.properties("corrupt")?, &["zip does not match its checksum", "Step \"install Nomad\" failed"]),
        (json!({ "MirrorSigningKey": "" }), &["is not signed by C874011F", "Step \"install Nomad\" failed"]),
        (
            json!({ "BeforeScript": no_right_to_port }),
            &["Step \"start Consul\" failed", "The journal of consul ends", "bind: permission denied"],
        ),
    ];
    for (properties, expected) in cases {
        rig.set_pool(&[&properties]).await?;
        let output = rig.launch().await?.1.context("the launch succeeded")?;
        let places: Option<Vec<_>> = expected.iter().map(|words| output.rfind(words)).collect();
        assert!(places.is_some_and(|places| places.is_sorted()), "expected {expected:?} in:\n{output}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: make test-hosts"]
async fn it_waits_for_the_package_lock_recovers_from_kills_and_works_with_systemd_resolved() -> Result<()> {
    let rig = Rig::start(ClusterOptions::default()).await?;
    let instance = rig.sandbox.aws.run_instance(&[])?;
    let host = instance.host();
    let store_script = async |properties| {
        rig.set_pool(&[&properties]).await?;
        let script = rig.script().await?;
        host.run(&format!("cat >/root/bootstrap <<'END_OF_TEST'\n{script}\nEND_OF_TEST")).await
    };
    let start = async || {
        host.run(
            "cd /root; rm -f log; setsid bash bootstrap >log 2>&1 & echo $! >pid; until [ -s log ]; do sleep 0.1; done",
        )
        .await
    };
    let logs = async |words: &str| {
        let has_them =
            async || host.output(&format!("grep -F \"{words}\" /root/log || ! cat /root/log")).await.map(Some);
        rig.sandbox.eventually(&format!("the bootstrap says {words:?}"), has_them).await
    };
    store_script(json!({})).await?;
    host.output(&format!(
        "apt-get update && apt-get install --yes systemd-resolved && systemctl start systemd-resolved &&
         printf '[Resolve]\\nDNS={}\\n' >/etc/systemd/resolved.conf && systemctl restart systemd-resolved",
        rig.sandbox.aws.gateway()
    ))
    .await?;

    // apt holds the lock while it runs a hook.
    host.run(
        "apt-get install --yes -o DPkg::Pre-Invoke::='touch /root/locked; until [ -e /root/go ]; do sleep 0.2; done' tini &
         until [ -e /root/locked ]; do sleep 0.1; done",
    )
    .await?;
    start().await?;
    logs("Waiting for the package manager's lock").await?;
    host.run("touch /root/go").await?;
    for step in ["Installing gpg", "==> install Consul", "==> start CoreDNS"] {
        logs(step).await?;
        host.run("kill -s KILL -- -$(cat /root/pid)").await?;
        start().await?;
    }
    host.run("kill -s KILL -- -$(cat /root/pid)").await?;
    host.output("bash /root/bootstrap").await?;
    rig.sandbox.eventually("it has joined", async || rig.sandbox.cluster.has_joined(host).await).await?;
    rig.resolves_all_names(&instance).await?;

    // An image may have the right version in another place.
    host.run("mv /usr/local/bin/nomad /usr/bin && rm /var/lib/muster/node/*.version").await?;
    rig.mirror.take_requests().await;
    let started = "systemctl show -p InvocationID consul coredns nomad";
    let before = host.output(started).await?;
    host.output("bash /root/bootstrap").await?;
    assert_eq!(host.output(started).await?, before);
    assert!(rig.mirror.take_requests().await.iter().all(|file| !file.ends_with(".zip")));

    store_script(json!({ "ConsulServers": "" })).await?;
    host.output("bash /root/bootstrap").await?;
    assert_eq!(host.output("systemctl is-active consul coredns nomad").await?, "inactive\ninactive\nactive");
    assert!(host.output("getent ahostsv4 files.internal.test").await?.starts_with(FILES_ADDRESS));
    Ok(())
}
