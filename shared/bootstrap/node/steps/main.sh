# shellcheck shell=bash
export STEP=prepare JOURNAL=
trap finish EXIT
rm -rf "$WORK"
install -d -m 700 "$STATE" "$WORK"
cd "$WORK" || exit

[ -z "$BEFORE_SCRIPT" ] || step BeforeScript run_own_script "$BEFORE_SCRIPT"
step "identify the instance" identify_instance
step "fetch secrets" fetch_secrets

step "install Nomad" install_hashicorp nomad "$NOMAD_VERSION"
[ -z "$CONSUL_VERSION" ] || step "install Consul" install_hashicorp consul "$CONSUL_VERSION"
[ -z "$VAULT_VERSION" ] || step "install Vault" install_hashicorp vault "$VAULT_VERSION"
[ -z "$CONSUL_TEMPLATE_VERSION" ] ||
    step "install consul-template" install_hashicorp consul-template "$CONSUL_TEMPLATE_VERSION"
[ -z "$COREDNS_VERSION" ] || step "install CoreDNS" install_coredns
[ -z "$CNI_VERSION" ] || step "install the CNI plugins" install_cni
[ "$INSTALL_DOCKER" = false ] || step "install Docker" install_docker
