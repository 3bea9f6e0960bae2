//! Launchpad's `mke/v1.4` file.

use anyhow::{Context, Result, bail, ensure};
use muster_planner::Role;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Access, Connection, Host, LAUNCHPAD_ROLE_TAG, pruned, variable};
use crate::exit::Exit;

#[derive(clap::Args)]
#[command(next_help_heading = "For Launchpad")]
pub struct Products {
    /// MKE's version
    #[arg(long, value_name = "VERSION", required_if_eq("format", "launchpad"))]
    mke_version: Option<String>,
    /// Where its images are
    #[arg(long, value_name = "REPOSITORY")]
    mke_image_repo: Option<String>,
    /// A flag for its installer; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    mke_flag: Vec<String>,
    /// A further name for its certificate, such as the load balancer's; may be repeated
    #[arg(long, value_name = "NAME")]
    san: Vec<String>,
    /// The path of its licence
    #[arg(long, value_name = "PATH")]
    license: Option<String>,
    /// Its administrator
    #[arg(long, value_name = "NAME", default_value = "admin")]
    admin_user: String,
    /// The environment variable that will hold that password
    #[arg(long, value_name = "NAME", default_value = "MKE_ADMIN_PASSWORD", value_parser = variable)]
    admin_password_variable: String,
    /// MSR's version, if there are registry hosts
    #[arg(long, value_name = "VERSION")]
    msr_version: Option<String>,
    /// Where its images are
    #[arg(long, value_name = "REPOSITORY")]
    msr_image_repo: Option<String>,
    /// A flag for its installer; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    msr_flag: Vec<String>,
    /// The container runtime's version
    #[arg(long, value_name = "VERSION")]
    mcr_version: Option<String>,
    /// Its channel
    #[arg(long, value_name = "NAME")]
    mcr_channel: Option<String>,
    /// Where its packages are
    #[arg(long, value_name = "URL")]
    mcr_repo_url: Option<String>,
    /// Its installer for Linux
    #[arg(long, value_name = "URL")]
    mcr_linux_installer: Option<String>,
    /// Its installer for Windows
    #[arg(long, value_name = "URL")]
    mcr_windows_installer: Option<String>,
}

pub fn file(cluster: &str, hosts: &[Host], access: &Access, products: &Products) -> Result<String> {
    // Stands for a password until the text is made. No one else's text can hold it.
    let mark = Uuid::new_v4().simple().to_string();
    let password = |variable: &str| format!("password-{mark}-{variable}");

    let mut entries = Vec::new();
    for host in hosts {
        entries.extend(role(host)?.map(|role| entry(host, role, access, password(&access.winrm_password_variable))));
    }
    entries.sort_by_key(|entry| ["manager", "msr", "worker"].iter().position(|role| entry["role"] == *role));
    let has = |role: &str| entries.iter().any(|entry| entry["role"] == role);
    ensure!(has("manager"), "{cluster} has no swarm-manager in service; `muster status` shows why");

    let msr = has("msr").then(|| {
        let version = products.msr_version.as_ref().context(Exit::Usage("there are registry hosts; give --msr-version".into()))?;
        anyhow::Ok(json!({ "version": version, "imageRepo": products.msr_image_repo, "installFlags": products.msr_flag, "replicaIDs": "sequential" }))
    });
    let names = products.san.iter().map(|name| format!("--san={name}"));
    let document = json!({
        "apiVersion": "launchpad.mirantis.com/mke/v1.4",
        "kind": if msr.is_some() { "mke+msr" } else { "mke" },
        "metadata": { "name": cluster },
        "spec": {
            "hosts": entries,
            "mke": {
                "version": products.mke_version,
                "imageRepo": products.mke_image_repo,
                "adminUsername": products.admin_user,
                "adminPassword": password(&products.admin_password_variable),
                "installFlags": Vec::from_iter(names.chain(products.mke_flag.iter().cloned())),
                "licenseFilePath": products.license,
            },
            "msr": msr.transpose()?,
            "mcr": {
                "version": products.mcr_version,
                "channel": products.mcr_channel,
                "repoURL": products.mcr_repo_url,
                "installURLLinux": products.mcr_linux_installer,
                "installURLWindows": products.mcr_windows_installer,
            },
            // Launchpad would remove the nodes that Muster is still draining.
            "cluster": { "prune": false },
        },
    });
    Ok(with_references(&serde_norway::to_string(&pruned(document))?, &password("")))
}

fn role(host: &Host) -> Result<Option<&'static str>> {
    Ok(match host.launchpad_role.as_deref() {
        _ if host.roles.contains(&Role::SwarmManager) => Some("manager"),
        _ if !host.roles.contains(&Role::SwarmWorker) => None,
        None | Some("worker") => Some("worker"),
        Some("msr") => Some("msr"),
        Some(other) => bail!("{LAUNCHPAD_ROLE_TAG} of {} is {other:?}; use msr or worker", host.group),
    })
}

fn entry(host: &Host, role: &str, access: &Access, password: String) -> Value {
    let Host { address, user, interface, .. } = host;
    let (way, login) = match host.connection {
        Connection::Ssh => ("ssh", json!({ "address": address, "user": user, "keyPath": access.ssh_key })),
        Connection::Winrm => (
            "winRM",
            json!({ "address": address, "user": user, "password": password, "port": 5986, "useHTTPS": true, "insecure": access.winrm_insecure }),
        ),
    };
    json!({ "role": role, way: login, "privateInterface": interface })
}

/// Launchpad puts variables into the text before it reads it as YAML. So every other `$` is doubled, and a password
/// stands in a block, where none of its characters means anything.
fn with_references(yaml: &str, mark: &str) -> String {
    let refer = |line: &str| match line.split_once(mark) {
        Some((key, variable)) => format!("{key}|-\n{}${{{variable}}}\n", " ".repeat(key.len())),
        None => format!("{line}\n"),
    };
    yaml.replace('$', "$$").lines().map(refer).collect()
}
