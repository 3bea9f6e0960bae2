//! The ways in which reaching Nomad and reaching Consul differ.

use muster_planner::Service;

/// One product's conventions: the names of its settings, its headers and its defaults.
#[derive(Debug)]
pub struct Product {
    pub(crate) service: Service,
    pub(crate) variables: Variables,
    pub(crate) token_header: &'static str,
    pub(crate) index_header: &'static str,
    pub(crate) http_port: u16,
    pub(crate) https_port: u16,
    /// Servers' certificates name `server.<region>.<domain>`.
    pub(crate) domain: &'static str,
    /// For Consul, the default datacenter.
    pub(crate) default_region: &'static str,
    /// The `muster:role` of its servers' groups.
    pub(crate) server_role: &'static str,
    /// The ACL rule for reading autopilot's health.
    pub(crate) operator_read: &'static str,
}

/// The names of a product's settings. `None` is one that it does not have.
#[derive(Debug)]
pub(crate) struct Variables {
    pub address: &'static str,
    /// Chooses the scheme. Where there is none, the address must.
    pub ssl: Option<&'static str>,
    pub region: Option<&'static str>,
    pub token: &'static str,
    pub token_file: Option<&'static str>,
    pub basic_auth: &'static str,
    pub ca_cert: &'static str,
    pub ca_path: &'static str,
    pub client_cert: &'static str,
    pub client_key: &'static str,
    pub server_name: &'static str,
    /// The switch for checking certificates, and the value that turns checking off.
    pub skip_verify: (&'static str, bool),
}

/// Nomad's conventions.
pub static NOMAD: Product = Product {
    service: Service::Nomad,
    variables: Variables {
        address: "NOMAD_ADDR",
        ssl: None,
        region: Some("NOMAD_REGION"),
        token: "NOMAD_TOKEN",
        token_file: None,
        basic_auth: "NOMAD_HTTP_AUTH",
        ca_cert: "NOMAD_CACERT",
        ca_path: "NOMAD_CAPATH",
        client_cert: "NOMAD_CLIENT_CERT",
        client_key: "NOMAD_CLIENT_KEY",
        server_name: "NOMAD_TLS_SERVER_NAME",
        skip_verify: ("NOMAD_SKIP_VERIFY", true),
    },
    token_header: "x-nomad-token",
    index_header: "x-nomad-index",
    http_port: 4646,
    https_port: 4646,
    domain: "nomad",
    default_region: "global",
    server_role: "nomad-server",
    operator_read: r#"operator { policy = "read" }"#,
};

/// Consul's conventions.
pub static CONSUL: Product = Product {
    service: Service::Consul,
    variables: Variables {
        address: "CONSUL_HTTP_ADDR",
        ssl: Some("CONSUL_HTTP_SSL"),
        region: None,
        token: "CONSUL_HTTP_TOKEN",
        token_file: Some("CONSUL_HTTP_TOKEN_FILE"),
        basic_auth: "CONSUL_HTTP_AUTH",
        ca_cert: "CONSUL_CACERT",
        ca_path: "CONSUL_CAPATH",
        client_cert: "CONSUL_CLIENT_CERT",
        client_key: "CONSUL_CLIENT_KEY",
        server_name: "CONSUL_TLS_SERVER_NAME",
        skip_verify: ("CONSUL_HTTP_SSL_VERIFY", false),
    },
    token_header: "x-consul-token",
    index_header: "x-consul-index",
    http_port: 8500,
    https_port: 8501,
    domain: "consul",
    default_region: "dc1",
    server_role: "consul-server",
    operator_read: r#"operator = "read""#,
};
