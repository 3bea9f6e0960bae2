//! What our token may do, proved without changing anything.

use muster_http::Request;
use muster_planner::Finding;
use muster_reconciler::ports::{Result, orchestrator::OrchestratorCore};
use serde::Deserialize;

use crate::{Nomad, rights::Rights, servers};

const CHECK: &str = "nomad token";
/// Nomad checks the token before it looks for the node, and a random id is never this one.
const NO_NODE: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Deserialize)]
struct Token {
    #[serde(rename = "Type")]
    kind: String,
}

impl Nomad {
    /// Checks the way to Nomad, the certificates, the token and the servers' version.
    pub async fn checkup(&self) -> Vec<Finding> {
        let once_reached = async {
            let (rights, versions) = futures::join!(self.rights(), servers::too_old(&self.connection));
            [rights, versions].concat()
        };
        self.connection.checkup(once_reached).await
    }

    async fn rights(&self) -> Vec<Finding> {
        let no_node = NO_NODE.into();
        let (write, view, is_limited) =
            futures::join!(self.cordon(&no_node), self.access.rights(&self.connection), self.is_limited());
        let note = "it is no management token, so servers that leave are left to elections and to autopilot";
        let mut findings = vec![
            Finding::of(CHECK, &write, "it may cordon, drain and purge nodes"),
            Finding::of(CHECK, &view, "it sees the allocations of every namespace"),
        ];
        findings.extend(view.iter().flat_map(optional_rights));
        findings.extend((is_limited == Ok(true)).then(|| Finding::ok(CHECK, note)));
        findings
    }

    async fn is_limited(&self) -> Result<bool> {
        Ok(self.connection.send(Request::get(&["acl", "token", "self"])).await?.json::<Token>()?.kind == "client")
    }
}

/// The rights without which a feature is off, each with what it allows and what is lost.
fn optional_rights(rights: &Rights) -> [Finding; 2] {
    let check = |any_of: &[&str], allowed: &str, lost: &str| {
        let Some(pattern) = rights.lacking(any_of) else { return Finding::ok(CHECK, allowed) };
        let right = any_of[0];
        let fix = format!("add {right:?} to the capabilities of `namespace {pattern:?}` in the policy of NOMAD_TOKEN");
        Finding::warning(CHECK, format!("it lacks {right} in namespace {pattern:?}, so {lost}"), fix)
    };
    [
        check(
            &["alloc-lifecycle"],
            "it may stop allocations, to move services one copy at a time and to rerun batch work",
            "a drain goes on while replacements fail, batch work that is cut short is not run again, only empty nodes are scaled in, and muster_surge is off",
        ),
        check(&["scale-job", "submit-job"], "it may scale jobs, for muster_surge", "muster_surge is off"),
    ]
}
