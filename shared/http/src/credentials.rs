//! Tokens, logins and certificates: read when first needed, and again when a server refuses them.

use std::{cell::Cell, rc::Rc, time::Duration};

use muster_planner::{Fault, Service};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::{Latest, Secrets, Setting, settings::Settings};

/// The least time between readings after a failed one.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between readings that refusals cause.
const RENEW_INTERVAL: Duration = Duration::from_secs(5);

/// One setting's text.
pub(crate) struct Credential {
    pub variable: &'static str,
    text: SecretString,
}

impl Credential {
    pub fn expose(&self) -> &str {
        // Files and stored secrets often end in a newline.
        self.text.expose_secret().trim()
    }
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

#[derive(PartialEq)]
pub(crate) struct Credentials {
    pub token: Option<Credential>,
    pub basic_auth: Option<Credential>,
    pub authorities: Option<Credential>,
    pub client_cert: Option<Credential>,
    pub client_key: Option<Credential>,
}

impl Credentials {
    /// The user and the password, which may be left out.
    pub fn login(&self) -> Option<(&str, &str)> {
        let login = self.basic_auth.as_ref()?.expose();
        Some(login.split_once(':').unwrap_or((login, "")))
    }

    /// Takes what we sent out of a server's text, in case it is quoted there.
    pub fn redact(&self, text: &str) -> String {
        let secrets = [self.token.as_ref().map(Credential::expose), self.login().map(|(_, password)| password)];
        let secrets = secrets.into_iter().flatten().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "<secret>"))
    }
}

/// Holds a connection's credentials.
pub(crate) struct Keyring {
    service: Service,
    settings: Rc<Settings>,
    secrets: Rc<dyn Secrets>,
    latest: Latest<Result<Rc<Credentials>, Fault>>,
    renewed: Cell<Option<Instant>>,
}

impl Keyring {
    pub fn new(service: Service, settings: Rc<Settings>, secrets: Rc<dyn Secrets>) -> Self {
        Self { service, settings, secrets, latest: Latest::default(), renewed: Cell::new(None) }
    }

    pub async fn current(&self) -> Result<Rc<Credentials>, Fault> {
        self.latest.get(|began, read| read.is_ok() || began.elapsed() < RETRY_INTERVAL, self.read_all()).await
    }

    /// Reads the credentials again, unless that was just done. Returns whether they now differ from `refused`.
    pub async fn renew(&self, refused: &Rc<Credentials>) -> bool {
        let just_renewed = || self.renewed.get().is_some_and(|at| at.elapsed() < RENEW_INTERVAL);
        let read_again = async {
            let read = self.read_all().await.unwrap_or_else(|fault| {
                // One refused call does not show that the old credentials are of no use to the others.
                tracing::warn!(%fault, "could not read the credentials again");
                refused.clone()
            });
            self.renewed.set(Some(Instant::now()));
            Ok(read)
        };
        let is_new = |read: &Result<_, _>| read.as_ref().is_ok_and(|read| read != refused);
        is_new(&self.latest.get(|_, read| is_new(read) || just_renewed(), read_again).await)
    }

    async fn read_all(&self) -> Result<Rc<Credentials>, Fault> {
        let Settings { token, basic_auth, authorities, client_cert, client_key, .. } = &*self.settings;
        // Not `try_join`: which fault is reported must not depend on which read ends first.
        let (token, basic_auth, authorities, client_cert, client_key) = futures::join!(
            self.read(token),
            self.read(basic_auth),
            self.read(authorities),
            self.read(client_cert),
            self.read(client_key),
        );
        Ok(Rc::new(Credentials {
            token: token?,
            basic_auth: basic_auth?,
            authorities: authorities?,
            client_cert: client_cert?,
            client_key: client_key?,
        }))
    }

    async fn read(&self, setting: &Option<Setting>) -> Result<Option<Credential>, Fault> {
        let Some(setting) = setting else { return Ok(None) };
        Ok(Some(Credential { variable: setting.variable, text: setting.text(self.service, &*self.secrets).await? }))
    }
}
