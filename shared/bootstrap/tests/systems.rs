//! What the steps ask of the systems that `make test-hosts` cannot boot. Their programs are stand-ins that keep a log.
#![cfg(test)]

use std::process::Command;

const STAND_INS: &str = r#"
    note() { echo "$*" >>log; }
    have() { [[ " $PROGRAMS " = *" $1 "* ]]; }
    system() { echo "$SYSTEM"; }
    dnf() { note dnf "$@"; }
    yum() { note yum "$@"; }
    zypper() { note zypper "$@"; }
    systemctl() { :; }
    add_docker_repository() { note "add Docker's repository"; }
    STATE=.
"#;

/// Runs `script` after the steps' definitions, on a system that has only `programs`, and gives the log.
fn log_of(system: &str, programs: &str, script: &str) -> String {
    let steps = [
        include_str!("../node/steps/common.sh"),
        include_str!("../node/steps/packages.sh"),
        include_str!("../node/steps/releases.sh"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new("bash")
        .args(["-c", &format!("{}{STAND_INS}{script}", steps.concat())])
        .envs([("SYSTEM", system), ("PROGRAMS", programs), ("MIRROR", "")])
        .current_dir(&directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    std::fs::read_to_string(directory.path().join("log")).unwrap()
}

#[test]
fn each_package_manager_is_asked_for_its_own_names() {
    let installs = |system, programs| log_of(system, programs, "need gpg ip unzip; install_docker");
    assert_eq!(
        installs("amzn-2", "yum unzip"),
        "yum install --assumeyes gnupg2 iproute\nyum install --assumeyes docker\n"
    );
    assert_eq!(
        installs("rocky-9.4", "dnf yum gpg ip"),
        "dnf install --assumeyes unzip\nadd Docker's repository\ndnf install --assumeyes docker-ce\n"
    );
    assert_eq!(
        installs("sles-15.6", "zypper"),
        "zypper --non-interactive install gpg2 iproute2 unzip\nzypper --non-interactive install docker\n"
    );
}

#[test]
fn an_arm_instance_downloads_arm_releases_from_their_publishers() {
    let script = r#"
        uname() { echo aarch64; }
        ask_metadata() { [[ $1 = */instance-id ]] && echo i-0abc || echo 10.0.0.1; }
        is_installed() { false; }
        fetch() { :; }
        check_signature() { note "signed $1"; }
        fetch_checked() { note "$1"; exit; }
        identify_instance
        (install_hashicorp nomad 1.2.6)
        (COREDNS_VERSION=1.12.1 install_coredns)
    "#;
    assert_eq!(
        log_of("ubuntu-24.04", "curl unzip tar gzip", script),
        "signed https://releases.hashicorp.com/nomad/1.2.6/nomad_1.2.6_SHA256SUMS\n\
         https://releases.hashicorp.com/nomad/1.2.6/nomad_1.2.6_linux_arm64.zip\n\
         https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_arm64.tgz\n"
    );
}
