# shellcheck shell=bash
step "clear inherited state" forget_other_instance
if [ -n "$CONSUL_VERSION" ]; then step "start Consul" start_consul; else step "no Consul" retire consul; fi
if [ -n "$COREDNS_VERSION" ]; then step "start CoreDNS" start_dns; else step "no CoreDNS" retire_dns; fi
step "start Nomad" start_nomad
[ -z "$AFTER_SCRIPT" ] || step AfterScript run_own_script "$AFTER_SCRIPT"
