//! The certificates with which the function and a manager know each other.

use muster_http::{Secrets, Setting};
use muster_planner::{Fault, FaultKind, Service};
use muster_reconciler::ports::Result;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use secrecy::ExposeSecret;

/// Reads the authority, the certificate and the key as they are now. Without them, no server is trusted.
pub async fn configure(settings: Option<&[Setting; 3]>, secrets: &dyn Secrets) -> Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|why| Fault::new(Service::Swarm, FaultKind::Invalid, why))?;
    let mut roots = RootCertStore::empty();
    let Some([authority, certificate, key]) = settings else {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    };

    let (authorities, chain, pem) = futures::join!(
        certificates(authority, secrets),
        certificates(certificate, secrets),
        key.text(Service::Swarm, secrets)
    );
    roots.add_parsable_certificates(authorities?);
    let (chain, parsed) = (chain?, PrivateKeyDer::from_pem_slice(pem?.expose_secret().as_bytes()).ok());
    let config = parsed.and_then(|key| builder.with_root_certificates(roots).with_client_auth_cert(chain, key).ok());
    config.ok_or_else(|| unusable(key, "the client certificate's own key, unencrypted"))
}

pub async fn certificates(setting: &Setting, secrets: &dyn Secrets) -> Result<Vec<CertificateDer<'static>>> {
    let pem = setting.text(Service::Swarm, secrets).await?;
    let found =
        Vec::from_iter(CertificateDer::pem_slice_iter(pem.expose_secret().as_bytes()).map_while(|one| one.ok()));
    if found.is_empty() { Err(unusable(setting, "a certificate")) } else { Ok(found) }
}

fn unusable(setting: &Setting, what: &str) -> Fault {
    Fault::new(
        Service::Swarm,
        FaultKind::Invalid,
        format!("{} cannot be used; store {what} there, as PEM", setting.variable),
    )
}
