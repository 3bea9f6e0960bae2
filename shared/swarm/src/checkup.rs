//! Whether the managers answer, and for how much longer the certificates will do.

use jiff::Timestamp;
use muster_http::end_of_certificate;
use muster_planner::Finding;
use muster_reconciler::ports::Quorum;

use crate::{Swarm, tls};

const CHECK: &str = "swarm";

impl Swarm {
    /// Checks the way to the managers, their health and the certificates.
    pub async fn checkup(&self) -> Vec<Finding> {
        let mut findings = vec![match self.peers().await {
            Ok(peers) => match peers.iter().find(|peer| !peer.healthy) {
                Some(peer) => Finding::warning(
                    CHECK,
                    format!("the manager {} is not healthy", peer.name),
                    "mend it, or replace it",
                ),
                None => Finding::ok(CHECK, "the function reaches it, and it has a leader"),
            },
            Err(fault) => Finding::failed(CHECK, &fault),
        }];
        let Some([authority, certificate, _]) = &self.managers.settings.tls else {
            let what = "anyone who reaches the managers' port is root on them";
            findings.push(Finding::warning(CHECK, what, "put their API under mutual TLS"));
            return findings;
        };
        for setting in [authority, certificate] {
            // What cannot be read has failed the call too, which says so.
            let found = tls::certificates(setting, &*self.managers.secrets).await.unwrap_or_default();
            let fix =
                format!("store a renewed certificate where {} points, and replace the managers", setting.variable);
            let end = found.first().and_then(|der| end_of_certificate(der));
            findings.extend(
                end.map(|end| Finding::expiry("swarm certificates", setting.variable, end, Timestamp::now(), fix)),
            );
        }
        findings
    }
}
