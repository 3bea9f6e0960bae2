//! Real clients that differ in all that the scheduler looks at.

use std::fs;

use anyhow::Result;
use muster_sandbox::{Cluster, START_AGENTS};
use serde_json::json;

struct Client {
    name: &'static str,
    datacenter: &'static str,
    cpu: u32,
    memory: u32,
    meta: &'static [(&'static str, &'static str)],
    /// More of its `client` block. `DIRECTORY` stands for a directory that exists.
    more: &'static str,
}

const CLIENTS: [Client; 7] = [
    Client {
        name: "web-1",
        datacenter: "eu-1a",
        cpu: 8000,
        memory: 4096,
        meta: &[("rack", "r1"), ("weight", "9"), ("release", "1.4.2"), ("features", "ssd, avx,gpu")],
        more: "node_class = \"web\"\nreserved {\ncpu = 500\nmemory = 256\nreserved_ports = \"22,8000-8010\"\n}\n\
               host_volume \"data\" {\npath = \"DIRECTORY\"\n}",
    },
    Client {
        name: "web-2",
        datacenter: "eu-1b",
        cpu: 3000,
        memory: 8192,
        meta: &[
            ("rack", "r1"),
            ("weight", "10"),
            ("release", "1.10.0-beta.2"),
            ("features", "ssd"),
            ("network", "private"),
        ],
        more: "node_class = \"web\"\nhost_volume \"data\" {\npath = \"DIRECTORY\"\nread_only = true\n}\n\
               host_network \"private\" {\ncidr = \"127.0.0.0/8\"\nreserved_ports = \"9000\"\n}",
    },
    Client {
        name: "small-1",
        datacenter: "eu-1a",
        cpu: 1000,
        memory: 1024,
        meta: &[("rack", "r2"), ("weight", "2.5"), ("release", "v2.0"), ("empty", "")],
        more: "node_class = \"small\"\nmin_dynamic_port = 21000\nmax_dynamic_port = 21002",
    },
    Client {
        name: "limited-1",
        datacenter: "us-1",
        cpu: 6000,
        memory: 6000,
        meta: &[("rack", "r3"), ("weight", "heavy"), ("release", "bookworm")],
        more: "node_max_allocs = 3",
    },
    Client {
        name: "batch-1",
        datacenter: "eu-1a",
        cpu: 20000,
        memory: 16384,
        meta: &[("weight", "-1"), ("release", "1.4.0rc1+ent"), ("features", "avx")],
        more: "node_pool = \"batch\"\nhost_volume \"shard[0]\" {\npath = \"DIRECTORY\"\n}",
    },
    Client { name: "driverless", datacenter: "us-2", cpu: 50000, memory: 65536, meta: &[("rack", "r4")], more: "" },
    Client { name: "cordoned", datacenter: "eu-1c", cpu: 50000, memory: 65536, meta: &[("rack", "r5")], more: "" },
];

pub async fn start(cluster: &Cluster) -> Result<()> {
    for Client { name, datacenter, cpu, memory, meta, more } in CLIENTS {
        let host = cluster.add_client(name)?;
        let path = host.directory().join("nomad.hcl");
        let meta = String::from_iter(meta.iter().map(|(key, value)| format!("{key} = {value:?}\n")));
        let more = more.replace("DIRECTORY", &host.directory().to_string_lossy());
        let config = fs::read_to_string(&path)?
            .replace("= 4000\n", &format!("= {cpu}\n"))
            .replace("= 4096\n", &format!("= {memory}\n"))
            .replace("  meta {\n", &format!("{more}\nmeta {{\n{meta}"))
            .replace("config {\n    enabled = true", &format!("config {{\n enabled = {}", name != "driverless"));
        fs::write(&path, format!("datacenter = {datacenter:?}\n{config}"))?;
        host.run(START_AGENTS).await?;
        cluster.eventually(&format!("{name} has joined"), async || cluster.has_joined(&host).await).await?;
    }
    cluster.nomad().post("/v1/node/pools", json!({ "Name": "empty" })).await?;
    let node = cluster.node("cordoned").await?.unwrap_or_default();
    let path = format!("/v1/node/{}/eligibility", node["ID"].as_str().unwrap_or_default());
    cluster.nomad().post(&path, json!({ "Eligibility": "ineligible" })).await.map(drop)
}
