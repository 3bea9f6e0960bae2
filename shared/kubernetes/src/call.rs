//! One call to the API server, and what its failure means.

use std::{fmt, time::Duration};

use muster_http::root_cause;
use muster_planner::{Fault, FaultKind, Service};
use muster_reconciler::ports::{Result, WATCH_WAIT};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(10);
const CHECK_ROUTE: &str = "check the endpoint, and that its security group admits the function's";

pub struct Call {
    what: String,
    patience: Duration,
}

impl Call {
    /// `what` is a phrase such as "listing nodes".
    pub fn new(what: impl fmt::Display) -> Self {
        Self { what: what.to_string(), patience: PATIENCE }
    }

    /// One that the server may hold for [`WATCH_WAIT`].
    pub fn watch(what: impl fmt::Display) -> Self {
        Self { patience: PATIENCE + WATCH_WAIT.unsigned_abs(), ..Self::new(what) }
    }

    pub async fn in_time<T>(&self, answer: impl Future<Output = T>) -> Result<T> {
        let late = |_| self.fault(FaultKind::Unavailable, format!("no answer in time; {CHECK_ROUTE}"));
        timeout(self.patience, answer).await.map_err(late)
    }

    pub fn fault(&self, kind: FaultKind, cause: impl fmt::Display) -> Fault {
        Fault::new(Service::Kubernetes, kind, format_args!("{}: {cause}", self.what))
    }

    pub fn failed(&self, error: kube::Error) -> Fault {
        let (kind, cause) = match error {
            kube::Error::Api(status) => match status.code {
                401 => {
                    let fix = "on EKS give the function's role an access entry, and elsewhere renew the kubeconfig";
                    (FaultKind::Denied, format!("the caller is not known; {fix}"))
                }
                403 => (FaultKind::Denied, format!("{}; apply Muster's rbac.yaml", status.message)),
                429 => (FaultKind::Throttled, status.message),
                // The object, or the list, has changed under us.
                409 | 410 | 500.. => (FaultKind::Unavailable, status.message),
                _ => (FaultKind::Invalid, status.message),
            },
            kube::Error::SerdeError(_) => {
                (FaultKind::Invalid, "the answer is not Kubernetes's; check the endpoint".into())
            }
            error => (FaultKind::Unavailable, format!("the connection failed ({}); {CHECK_ROUTE}", root_cause(&error))),
        };
        self.fault(kind, cause)
    }
}

/// Whether a call was answered with one of these codes.
pub fn is_status(error: &kube::Error, codes: &[u16]) -> bool {
    matches!(error, kube::Error::Api(status) if codes.contains(&status.code))
}
