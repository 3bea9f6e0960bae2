//! A real control plane: etcd, the API server, the controller manager and the scheduler.

mod credentials;
mod iam;

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Certificate, Client, Method};
use serde::Deserialize;
use serde_json::Value;

use self::credentials::{ADMINISTRATOR, Credentials, MUSTER};
use crate::{Aws, Host, Instance, eventually, programs::require};

const KUBELET: &str = include_str!("../../scripts/kubelet.py");
const RBAC: &str = include_str!("../../../../infra/kubernetes/rbac.yaml");
const PORT: u16 = 6443;
const CONTROLLERS: &str = "daemonset,disruption,garbagecollector,nodelifecycle,podgc,replicaset";

/// A Kubernetes cluster in which Muster has the rights of `rbac.yaml`, and no others. It ends with its [`Aws`].
///
/// Its nodes run a stand-in for the kubelet. One that is silent is `Unknown` within about 20 s.
pub struct Kubernetes {
    host: Host,
    credentials: Credentials,
    client: Client,
}

impl Kubernetes {
    /// What EKS calls it.
    pub const EKS_NAME: &str = "sandbox-eks";

    /// Starts it, and waits until it takes pods.
    pub async fn start(aws: &Aws) -> Result<Self> {
        let host = aws.site().add_host("control-plane")?;
        let credentials = Credentials::write(&host, PORT, &iam::serve(aws).await?)?;
        let authority = Certificate::from_pem(credentials.authority.as_bytes())?;
        let client = Client::builder().no_proxy().tls_certs_only([authority]).build()?;
        let cluster = Self { host, credentials, client };
        fs::write(cluster.host.directory().join("kubelet.py"), KUBELET)?;

        let address = cluster.host.address();
        let (clients, peers) = (format!("http://{address}:2379"), format!("http://{address}:2380"));
        cluster.run(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
                 --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            ),
        )?;
        cluster.run(
            "kube-apiserver",
            &format!(
                "--etcd-servers={clients} --bind-address={address} --advertise-address={address} --secure-port={PORT}
                 --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 --authorization-mode=RBAC
                 --tls-cert-file=server.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv
                 --authentication-token-webhook-config-file=iam.json --authentication-token-webhook-version=v1
                 --service-account-issuer=sandbox --service-account-key-file=public.pem
                 --service-account-signing-key-file=key.pem --disable-admission-plugins=ServiceAccount"
            ),
        )?;
        let is_up = async || cluster.get("/api/v1/namespaces/kube-node-lease").await.map(|_| true);
        eventually("the API server is up", is_up).await.map_err(|error| anyhow!("{error}\n{}", cluster.log_tails()))?;

        let follower = "--kubeconfig=admin.json --leader-elect=false --secure-port=0";
        let pace = "--node-monitor-period=1s --node-monitor-grace-period=20s";
        cluster.run("kube-controller-manager", &format!("{follower} {pace} --controllers={CONTROLLERS}"))?;
        cluster.run("kube-scheduler", follower)?;
        for document in serde_norway::Deserializer::from_str(RBAC) {
            let object = Value::deserialize(document)?;
            let kind = object["kind"].as_str().context("rbac.yaml has an object of no kind")?.to_lowercase();
            cluster.post(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}s"), object).await?;
        }
        Ok(cluster)
    }

    fn run(&self, program: &str, flags: &str) -> Result<()> {
        require(program)?;
        self.host
            .spawn_logged(self.host.command(program).args(flags.split_whitespace()), &format!("{program}.log"))
            .map(drop)
    }

    fn log_tails(&self) -> String {
        let tail = |log: &str| {
            let text = fs::read_to_string(self.host.directory().join(log)).unwrap_or_default();
            Vec::from_iter(text.lines().rev().take(10)).join("\n")
        };
        format!("{}\n{}", tail("etcd.log"), tail("kube-apiserver.log"))
    }

    /// A kubeconfig for Muster, with all that it needs inside it.
    pub fn kubeconfig(&self) -> String {
        self.credentials.kubeconfig(MUSTER)
    }

    /// The settings with which Muster takes it for EKS. The access key `lifecycle-kubernetes` has an access entry.
    pub fn eks_settings(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("MUSTER_EKS_CLUSTER".into(), Self::EKS_NAME.into()),
            ("MUSTER_EKS_ENDPOINT".into(), self.credentials.url.clone()),
            ("MUSTER_EKS_CA".into(), BASE64_STANDARD.encode(&self.credentials.authority)),
        ])
    }

    /// A script that starts an instance's kubelet. Its node is named as on EKS, unless `NODE_NAME` is set.
    pub fn start_kubelet(&self) -> String {
        let (directory, address) = (self.host.directory().display(), self.host.address());
        format!(
            r#"setsid python3 '{directory}/kubelet.py' {address}:{PORT} '{directory}/ca.pem' {ADMINISTRATOR} \
                "${{NODE_NAME:-ip-$(echo "$INSTANCE_ADDRESS" | tr . -).ec2.internal}}" "aws:///us-east-1a/$INSTANCE_ID" \
                </dev/null >>kubelet.log 2>&1 &"#
        )
    }

    /// The node whose `providerID` names the instance.
    pub async fn node(&self, instance: &Instance) -> Result<Option<Value>> {
        let is_its = |node: &Value| node["spec"]["providerID"].as_str().is_some_and(|id| id.ends_with(instance.name()));
        Ok(self.list("/api/v1/nodes").await?.into_iter().find(is_its))
    }

    /// The items of a list.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    /// Reads an object, as an administrator.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, Value::Null).await
    }

    /// Creates one.
    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, body).await
    }

    /// Applies a merge patch to one.
    pub async fn patch(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PATCH, path, body).await
    }

    /// Deletes one.
    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.call(Method::DELETE, path, Value::Null).await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request =
            self.client.request(method, format!("{}{path}", self.credentials.url)).bearer_auth(ADMINISTRATOR);
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let answer = request.send().await?;
        let (status, document) = (answer.status(), answer.json::<Value>().await?);
        ensure!(status.is_success(), "{path}: {status}: {}", document["message"]);
        Ok(document)
    }
}
