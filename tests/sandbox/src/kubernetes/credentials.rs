//! The control plane's certificate, and who may call it.

use std::fs;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};

use crate::Host;

/// Bearer tokens.
pub const ADMINISTRATOR: &str = "administrator";
pub const MUSTER: &str = "musters-own-token";

pub struct Credentials {
    pub url: String,
    /// As PEM.
    pub authority: String,
}

impl Credentials {
    /// Writes the files that the control plane's flags name. `iam` is where other tokens are checked.
    pub fn write(host: &Host, port: u16, iam: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Muster sandbox CA");
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let (authority, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
        let mut server = CertificateParams::new([host.address().to_string()])?;
        server.use_authority_key_identifier_extension = true;

        let this = Self { url: format!("https://{}:{port}", host.address()), authority: authority.pem() };
        for (name, text) in [
            ("ca.pem", this.authority.clone()),
            ("server.pem", server.signed_by(&key, &authority)?.pem()),
            ("key.pem", key.serialize_pem()),
            ("public.pem", key.public_key_pem()),
            ("tokens.csv", format!("{ADMINISTRATOR},admin,1,system:masters\n{MUSTER},function,2,muster\n")),
            ("admin.json", this.kubeconfig(ADMINISTRATOR)),
            ("iam.json", kubeconfig(json!({ "server": iam }), json!({}))),
        ] {
            fs::write(host.directory().join(name), text)?;
        }
        Ok(this)
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        let cluster =
            json!({ "server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(&self.authority) });
        kubeconfig(cluster, json!({ "token": token }))
    }
}

fn kubeconfig(cluster: Value, user: Value) -> String {
    let document = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "it", "cluster": cluster }],
        "users": [{ "name": "me", "user": user }],
        "contexts": [{ "name": "here", "context": { "cluster": "it", "user": "me" } }],
        "current-context": "here",
    });
    format!("{document:#}")
}
