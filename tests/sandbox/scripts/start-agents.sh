#!/bin/sh
# Brings a sandbox instance into the cluster: a pool's script, or an adopted group's user data.
#
# It runs in the instance's own directory, where the sandbox has put consul.json and nomad.hcl as an image would.
set -eu

start_consul() {
    setsid consul agent -config-file consul.json </dev/null >>consul.log 2>&1 &
    consul=$!
}

if [ -f consul.json ]; then
    start_consul

    # Nomad looks for Consul as it starts, and then only every 15 seconds.
    tries=0
    until consul catalog datacenters -http-addr "$INSTANCE_ADDRESS:8500" >/dev/null 2>&1; do
        if [ $((tries += 1)) -ge 200 ]; then
            tail -n 5 consul.log
            echo "Consul did not reach its servers ($SERVER_ADDRESSES)" >&2
            exit 1
        fi
        sleep 0.2
        # With ACLs, Consul 1.7 now and then panics as it starts. systemd would start it again too.
        kill -0 "$consul" 2>/dev/null || start_consul
    done
fi

setsid nomad agent -config nomad.hcl </dev/null >>nomad.log 2>&1 &
echo "Started the agents of $INSTANCE_ID on $INSTANCE_ADDRESS"
