//! Where the managers are, and the certificates for them.

use muster_http::{Setting, SettingsError, setting};
use reqwest::Url;
use rustls::pki_types::ServerName;

const HOST: &str = "DOCKER_HOST";
const DIRECTORY: &str = "DOCKER_CERT_PATH";
const PORT: &str = "MUSTER_SWARM_PORT";
const SERVER_NAME: &str = "MUSTER_SWARM_TLS_SERVER_NAME";
pub const AUTHORITY: &str = "MUSTER_SWARM_CACERT";
pub const CERTIFICATE: &str = "MUSTER_SWARM_CLIENT_CERT";
pub const KEY: &str = "MUSTER_SWARM_CLIENT_KEY";

const TLS_PORT: u16 = 2376;
const PLAIN_PORT: u16 = 2375;
/// Certificates do not name the private address that a manager is found by.
const DEFAULT_SERVER_NAME: &str = "server.swarm";

pub struct Settings {
    /// Where there is none, managers are found by tag.
    pub host: Option<String>,
    pub port: u16,
    /// The name that a manager's certificate must carry, if not the host.
    pub server_name: Option<ServerName<'static>>,
    /// The authority, our certificate and its key.
    pub tls: Option<[Setting; 3]>,
}

impl Settings {
    pub fn read(env: &dyn Fn(&str) -> Option<String>) -> Result<Self, SettingsError> {
        let tls = certificates(env)?;
        let url = setting(env, HOST).map(|text| {
            let is_address =
                |url: &Url| matches!(url.scheme(), "tcp" | "https") && url.has_host() && url.username().is_empty();
            Url::parse(&text)
                .ok()
                .filter(is_address)
                .ok_or_else(|| SettingsError::new(HOST, "must be like tcp://swarm.example.com:2376"))
        });
        let url = url.transpose()?;
        if tls.is_none() && url.as_ref().is_none_or(|url| url.scheme() == "https") {
            return Err(SettingsError::new(AUTHORITY, format!("is not set; set it, with {CERTIFICATE} and {KEY}")));
        }
        let port = setting(env, PORT)
            .map(|text| text.parse().map_err(|_| SettingsError::new(PORT, "must be a port, such as 2376")));
        let port = url.as_ref().and_then(Url::port_or_known_default).or(port.transpose()?);
        let server_name = setting(env, SERVER_NAME).or(url.is_none().then(|| DEFAULT_SERVER_NAME.into()));
        Ok(Self {
            host: url.and_then(|url| url.host_str().map(String::from)),
            port: port.unwrap_or(if tls.is_some() { TLS_PORT } else { PLAIN_PORT }),
            server_name: server_name
                .map(ServerName::try_from)
                .transpose()
                .map_err(|_| SettingsError::new(SERVER_NAME, "must be a DNS name"))?,
            tls,
        })
    }
}

/// Each from its own variable, or else from the directory that Docker's own command reads.
fn certificates(env: &dyn Fn(&str) -> Option<String>) -> Result<Option<[Setting; 3]>, SettingsError> {
    let given = [(AUTHORITY, "ca.pem"), (CERTIFICATE, "cert.pem"), (KEY, "key.pem")].map(|(variable, file)| {
        let in_directory = || Some((DIRECTORY, format!("{}/{file}", setting(env, DIRECTORY)?)));
        setting(env, variable).map(|text| (variable, text)).or_else(in_directory).ok_or(variable)
    });
    if given.iter().all(Result::is_err) {
        return Ok(None);
    }
    let missing =
        |variable| SettingsError::new(variable, "is not set; the authority, the certificate and its key go together");
    let [authority, certificate, key] =
        given.map(|given| given.map_err(missing).and_then(|(variable, text)| Setting::document(variable, text)));
    Ok(Some([authority?, certificate?, key?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
        Settings::read(&|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_address_has_the_last_word_on_the_port_and_the_name() {
        let place = |variables: &[_]| {
            read(variables).map(|it| (it.host, it.port, it.server_name.is_some(), it.tls.is_some())).unwrap()
        };
        assert_eq!(place(&[(DIRECTORY, "/tls"), (PORT, "2378")]), (None, 2378, true, true));
        assert_eq!(
            place(&[(DIRECTORY, "/tls"), (PORT, "2378"), (HOST, "tcp://mke:443")]),
            (Some("mke".into()), 443, false, true)
        );
        assert_eq!(place(&[(HOST, "tcp://10.0.0.1")]), (Some("10.0.0.1".into()), 2375, false, false));
    }

    #[test]
    fn a_setting_that_cannot_be_used_is_named() {
        for (variables, blamed) in [
            (&[][..], AUTHORITY),
            (&[(HOST, "https://mke")], AUTHORITY),
            (&[(HOST, "unix:///var/run/docker.sock")], HOST),
            (&[(AUTHORITY, "ssm:/ca"), (CERTIFICATE, "ssm:/certificate")], KEY),
            (&[(DIRECTORY, "/tls"), (PORT, "65536")], PORT),
            (&[(DIRECTORY, "/tls"), (SERVER_NAME, "two words")], SERVER_NAME),
        ] {
            assert_eq!(read(variables).err().map(|error| error.variable), Some(blamed), "{variables:?}");
        }
    }
}
