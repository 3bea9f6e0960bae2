//! Muster's ACL policies, cut from `docs/operations.md` so that what is documented is what is tested.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use muster_planner::{Agent, Finding, Level, stable_hash};
use muster_reconciler::ports::{Quorum, Registry, orchestrator::OrchestratorCore};
use muster_sandbox::{Cluster, ClusterOptions};
use serde_json::json;

use crate::connection::Setup;

pub const OPERATIONS: &str = include_str!("../../../../docs/operations.md");
pub const NOMAD: &str = block("```hcl\n# Nomad\n");
pub const NOMAD_MOVES: &str = block("```hcl\n# Nomad, for Muster to move work itself\n");
pub const NOMAD_SERVERS: &str = block("```hcl\n# Nomad, if Muster has a group of its servers\n");
pub const CONSUL: &str = block("```hcl\n# Consul\n");

const UNKNOWN: &str = "00000000-0000-4000-8000-000000000001";

/// The rest of the code block that opens so. If there is none, the tests do not compile.
const fn block(opening: &str) -> &'static str {
    let rest = OPERATIONS.split_at(find(OPERATIONS, opening) + opening.len()).1;
    rest.split_at(find(rest, "```")).0
}

const fn find(text: &str, wanted: &str) -> usize {
    let (mut start, mut matched) = (0, 0);
    while matched < wanted.len() {
        let fits = text.as_bytes()[start + matched] == wanted.as_bytes()[matched];
        (start, matched) = if fits { (start, matched + 1) } else { (start + 1, 0) };
    }
    start
}

/// The policy without each of its rules in turn, and with each right to write cut to reading.
fn weakened(policy: &str) -> Vec<(&str, String)> {
    let dropped = policy.lines().map(|rule| (rule, policy.replace(rule, "")));
    let writes = policy.lines().filter(|rule| rule.contains("write"));
    dropped.chain(writes.map(|rule| (rule, policy.replace(rule, &rule.replace("write", "read"))))).collect()
}

fn fixes(findings: Vec<Finding>) -> Vec<String> {
    findings.into_iter().filter(|finding| finding.level != Level::Ok).filter_map(|finding| finding.fix).collect()
}

#[tokio::test]
async fn each_rule_for_nomad_is_needed_and_its_lack_is_found() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, consul: false, ..Default::default() }).await?;
    let with = async |rules: &str| Setup::of(&cluster).with("NOMAD_TOKEN", &cluster.nomad_token(rules).await?).nomad();
    let works = async |rules: &str| {
        let nomad = with(rules).await?;
        nomad.nodes(None).await?;
        nomad.cordon(&UNKNOWN.into()).await?;
        nomad.tasks(&UNKNOWN.into(), None).await?;
        anyhow::Ok(!nomad.peers().await?.is_empty())
    };
    let whole = format!("{NOMAD}{NOMAD_SERVERS}");
    cluster.eventually("the whole policy works", async || works(&whole).await).await?;
    for (rule, policy) in weakened(&whole) {
        let refusal = works(&policy).await.err().with_context(|| format!("{rule} is not needed"))?.to_string();
        assert!(refusal.contains("NOMAD_TOKEN"), "{refusal}");
    }

    assert_eq!(fixes(with(&format!("{NOMAD}{NOMAD_MOVES}")).await?.checkup().await), [""; 0]);
    for right in ["alloc-lifecycle", "scale-job"] {
        let fixes = fixes(with(&format!("{NOMAD}{}", NOMAD_MOVES.replace(right, "read-job"))).await?.checkup().await);
        assert!(matches!(&fixes[..], [fix] if fix.contains(right)), "{right}: {fixes:?}");
    }
    for (rule, policy) in weakened(NOMAD) {
        let fixes = fixes(with(&format!("{policy}{NOMAD_MOVES}")).await?.checkup().await);
        assert!(matches!(&fixes[..], [fix] if fix.contains(rule)), "{rule}: {fixes:?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_rule_for_consul_is_needed_and_its_lack_is_found() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..Default::default() }).await?;
    let with =
        async |rules: &str| Setup::of(&cluster).with("CONSUL_HTTP_TOKEN", &cluster.consul_token(rules).await?).consul();
    let works = async |rules: &str| {
        let consul = with(rules).await?;
        let node = json!({ "ID": UNKNOWN, "Node": "gone", "Address": "127.0.0.1" });
        cluster.consul().put("/v1/catalog/register", node).await?;
        let is_bare = !consul.traffic("gone").await?.has_services;
        consul.remove(&Agent { id: UNKNOWN.into(), name: "gone".into(), address: None, alive: false }).await?;
        anyhow::Ok(is_bare && consul.remove_peer(&UNKNOWN.into()).await?)
    };
    assert!(works(CONSUL).await?);
    assert_eq!(fixes(with(CONSUL).await?.checkup().await), [""; 0]);
    for (rule, policy) in weakened(CONSUL) {
        match works(&policy).await {
            Ok(works) => assert!(!works, "{rule} is not needed"),
            Err(refusal) => assert!(refusal.to_string().contains("CONSUL_HTTP_TOKEN"), "{refusal}"),
        }
        let fixes = fixes(with(&policy).await?.checkup().await);
        assert!(fixes.contains(&format!("add `{rule}` to its policy")), "{rule}: {fixes:?}");
    }
    Ok(())
}

#[test]
fn servers_give_the_function_the_policies_of_the_manual() {
    let lines = |text: &str| Vec::from_iter(text.lines().filter(|line| line.contains('=')).map(str::to_owned));
    let nomad = include_str!("../../../../shared/bootstrap/node/acl/nomad-function.hcl");
    let consul = include_str!("../../../../shared/bootstrap/node/acl/consul-function.hcl");
    assert_eq!(lines(nomad), [lines(NOMAD), lines(NOMAD_MOVES), lines(NOMAD_SERVERS)].concat());
    assert_eq!(lines(consul), lines(CONSUL));
}

/// Only a server that boots writes the policies. So a release that changes them must also change the launch template.
#[test]
fn changed_policies_roll_the_servers() -> Result<()> {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/bootstrap/node/acl");
    let files = std::fs::read_dir(directory)?.map(|file| Ok(file?.path())).collect::<Result<BTreeSet<_>>>()?;
    let policies = files.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
    let tag = format!(r#"{{Key: "muster:policies", Value: "{:016x}"}}"#, stable_hash(&policies));
    assert!(include_str!("../../../../infra/cloudformation/servers.yaml").contains(&tag), "servers.yaml needs {tag}");
    Ok(())
}
