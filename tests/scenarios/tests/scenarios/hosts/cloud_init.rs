//! The templates' own user data and pools, on hosts that boot cloud-init and find AWS by its usual names.

use std::env;

use anyhow::{Context, Result, ensure};
use muster_planner::HookKind;
use muster_sandbox::{
    Aws, CLUSTER, CustomResource, Function, FunctionOptions, GroupSpec, Instance, Launch, REGION, Service, Template,
    When, eventually_within,
};
use serde_json::{Value, json};

use super::{
    BOOTSTRAP_TIME,
    controller::{continues, lifecycle},
    network::{Mirror, start_endpoints},
};
use crate::secured::template;

/// As CloudFormation would hand it to EC2.
fn user_data(template: &Template, launch_template: &str) -> Result<String> {
    let resources = template.resources()?;
    let text =
        template.text(&resources[launch_template]["Properties"]["LaunchTemplateData"]["UserData"]["Fn::Base64"])?;
    let text = text.replace("${AWS::Region}", REGION).replace("${AWS::URLSuffix}", "amazonaws.com");
    ensure!(!text.contains("${"), "a variable is left in:\n{text}");
    Ok(text)
}

/// Launches instances that take no command until they are told to, and waits until cloud-init has succeeded on each.
async fn boot(aws: &Aws, group: &str, count: usize) -> Result<Vec<Instance>> {
    let launch = Launch { user_data: When::Told, ssm_agent: When::Told, ..Launch::default() };
    let instances = aws.launch_many(group, count, &launch)?;
    for instance in &instances {
        let result =
            "cat /run/cloud-init/result.json || ! tail -n 20 /var/log/cloud-init-output.log /var/log/cloud-init.log";
        let has_ended = async || instance.host().output(result).await.map(Some);
        let result: Value =
            serde_json::from_str(&eventually_within(BOOTSTRAP_TIME, "cloud-init has ended", has_ended).await?)?;
        let log = instance.host().output("tail -n 30 /var/log/cloud-init-output.log").await?;
        ensure!(result["v1"]["errors"] == json!([]), "{result}\n{log}");
        assert_eq!(instance.host().output("cloud-init query instance_id").await?, instance.name());
    }
    Ok(instances)
}

#[tokio::test]
#[ignore = "needs root: make test-hosts"]
async fn the_templates_servers_and_clients_boot_find_each_other_by_tag_and_enter_service() -> Result<()> {
    let aws = Aws::with_cloud_init_hosts().await?;
    let (mirror, lifecycle) = (Mirror::start(&aws).await?, lifecycle(&aws)?);
    let _endpoints = start_endpoints(&aws, &mirror).await?;
    let resources = Function::deploy(&aws, "cluster", FunctionOptions::for_cluster())?;
    let mut secrets = CustomResource::new(&aws, &resources, "Custom::MusterCluster", "stack");
    let credentials = secrets.set(json!({ "IssueCredentials": true })).await?["Ref"].take();

    // What `cluster.yaml` gives the two stacks with `ClientBlockMetadata`, but for the programs that the test has no use for.
    let versions = [mirror.version("nomad")?, mirror.version("consul")?];
    let versions = [("NomadVersion", versions[0].trim()), ("ConsulVersion", versions[1].trim())];
    let servers = template("servers.yaml", &[&[("ClusterName", CLUSTER)][..], &versions].concat())?;
    let outputs = servers.outputs()?;
    let [key, value] = ["ServerTagKey", "ServerTagValue"].map(|name| outputs[name]["Value"].as_str().unwrap());
    let given = [
        ("Credentials", credentials.as_str().context("no prefix")?),
        ("MetadataHopLimit", "1"),
        ("BlockMetadata", "true"),
        ("NomadEc2RetryTagKey", key),
        ("NomadEc2RetryTagValue", value),
        ("ConsulEc2RetryTagKey", key),
        ("ConsulEc2RetryTagValue", value),
        ("InstallDocker", "false"),
        ("VaultVersion", "none"),
    ];
    let clients = template("nomad-clients.yaml", &[&given[..], &versions].concat())?;

    let mut members = Vec::new();
    for (name, count, template, [pool, group, launch_template]) in [
        ("servers", 3, &servers, ["ServerPool", "ServerGroup", "ServerLaunchTemplate"]),
        ("clients", 1, &clients, ["NomadClientPool", "NomadClientASG", "NomadClientLaunchTemplate"]),
    ] {
        let made = template.resources()?;
        let own = json!({ "Name": name, "Credentials": credentials, "SignalStack": false, "CniVersion": "none" });
        let layers = [&made[pool]["Properties"], &mirror.properties("sound")?, &own];
        let properties = layers.iter().filter_map(|layer| layer.as_object()).flat_map(Clone::clone).collect();
        CustomResource::new(&aws, &resources, "Custom::MusterPool", name).set(properties).await?;
        let tags = made[group]["Properties"]["Tags"].as_array().into_iter().flatten();
        let tags = tags.filter_map(|tag| tag["Key"].as_str().zip(tag["Value"].as_str()));
        let group = GroupSpec::pool(name).user_data(&user_data(template, launch_template)?).without_replacement();
        aws.create_group(tags.fold(group, |group, (key, value)| group.tag(key, value)))?;

        let instances = boot(&aws, name, count).await?;
        for instance in &instances {
            let agent = "systemctl is-enabled amazon-ssm-agent && systemctl is-active amazon-ssm-agent";
            assert_eq!(instance.host().output(agent).await?, "enabled\nactive");
            instance.register_ssm_agent();
        }
        for instance in &instances {
            continues(&lifecycle, instance, HookKind::Launch).await?;
        }
        members.extend(instances);
    }

    // Nomad would also find its servers through Consul, so each agent must say that its own search did.
    let mut addresses = Vec::from_iter(members[..3].iter().map(|server| server.host().address().to_string()));
    addresses.sort();
    aws.serve_empty_pages(Service::Ec2);
    for host in members.iter().map(Instance::host) {
        host.output("journalctl --unit nomad | grep 'agent.joiner: retry join completed'").await?;
        host.output("journalctl --unit consul | grep 'discover-aws: Instance .* has private ip'").await?;
        let search = "$(grep -o 'exec=[^\"]*' /opt/nomad/config/10-muster.hcl | cut -d = -f 2)";
        let found = host.output(&format!("{search} | tr ' ' '\\n' | sort")).await?;
        assert_eq!(Vec::from_iter(found.lines()), addresses);
    }

    let client = members[3].host();
    let nobody = client.output("! python3 /usr/local/lib/muster/find-servers.py no%20such tag").await?;
    assert_eq!(nobody, "no running instance has the tag no such=tag");
    // Consul has found its servers although tasks are kept from the metadata.
    assert_eq!(client.output("iptables --list-rules OUTPUT | grep -c REJECT").await?, "1");
    // So the servers' ACLs, every secret and the search have all run on the oldest Python that there is to test with.
    if env::var("MUSTER_TEST_PYTHON").is_ok_and(|python| !python.is_empty()) {
        assert!(client.output("python3 --version").await?.starts_with("Python 3.7."));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: make test-hosts"]
async fn the_bastion_gets_its_user_and_its_store_before_the_users_own_data_runs() -> Result<()> {
    let aws = Aws::with_cloud_init_hosts().await?;
    // The kernel may have no NFS, so a helper that mounts memory stands in for its client.
    let helper = json!({ "path": "/sbin/mount.nfs", "permissions": "0755", "content": "#!/bin/sh\nexec mount -t tmpfs $1 $2\n" });
    let sources = "findmnt --noheadings --output SOURCE | grep internal.test >/root/own";
    let config = format!("#cloud-config\nwrite_files: [{helper}]\nruncmd: ['{sources}']\n");
    let with_store = [("StorageEndpoint", "files.internal.test"), ("StoragePath", "/export"), ("UserData", &config)];
    let with_script = [("UserData", "#!/bin/sh\nid --user --name keeper >/root/own\n")];
    let cases: [(_, &[_], _); 3] =
        [("plain", &[], ""), ("script", &with_script, "keeper"), ("store", &with_store, "files.internal.test:/export")];
    for (name, given, own) in cases {
        let template = template("bastion.yaml", &[&[("AdminUser", "keeper")], given].concat())?;
        aws.create_group(GroupSpec::bare(name).user_data(&user_data(&template, "LaunchTemplate")?))?;
        let instances = boot(&aws, name, 1).await?;
        let host = instances[0].host();
        host.output("grep -r '^keeper .*NOPASSWD' /etc/sudoers.d").await?;
        assert_eq!(host.output("touch /root/own; cat /root/own").await?, own, "{name}");
    }
    Ok(())
}
