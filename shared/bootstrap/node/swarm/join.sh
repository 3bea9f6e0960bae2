# shellcheck shell=bash
# shellcheck disable=SC2153 # The settings come ahead of these steps.
TLS=/etc/docker/muster
SOCKET=/etc/systemd/system/docker.socket.d/muster.conf

stored() {
    retry python3 -c "$FETCH_SECRET" "$1"
}

# A port is opened through the socket's unit, since dockerd refuses `hosts` beside the -H of its own unit.
open_api() {
    local name pem
    [[ $(systemctl show --property ExecStart docker) = *fd://* ]] ||
        die "docker.service does not listen on fd://; open its API in the image, and leave out Credentials"
    for name in ca-certificate server-certificate server-key; do
        pem=$(stored "ssm:$CREDENTIALS/$name")
        put 600 root:root "$TLS/$name.pem" <<<"$pem"
    done
    printf '[Socket]\nListenStream=%s:%s\nFreeBind=true\n' "$INSTANCE_ADDRESS" "$API_PORT" | put 644 root:root $SOCKET
}

configure_engine() {
    local config digest
    need python3
    # TLS is set up first, so that the port is never open without it.
    config=$(python3 -c "$CONFIGURE_ENGINE" ${CREDENTIALS:+"$TLS"})
    put 644 root:root /etc/docker/daemon.json <<<"$config"
    [ -z "$CREDENTIALS" ] || open_api

    # A restart stops the node's tasks, so it is made only for a change.
    digest=$(cat /etc/docker/daemon.json ${CREDENTIALS:+"$SOCKET" "$TLS"/*.pem} | sha256sum)
    [ "$digest" != "$(cat "$STATE/engine" 2>/dev/null)" ] || return 0
    JOURNAL=docker
    systemctl stop docker
    systemctl daemon-reload
    [ -z "$CREDENTIALS" ] || systemctl restart docker.socket
    systemctl start docker
    JOURNAL=
    echo "$digest" >"$STATE/engine"
}

is_member() {
    [ "$(docker info --format '{{.Swarm.LocalNodeState}}')" = active ]
}

# Any one manager may have gone since the list was made.
join_any() {
    local manager
    for manager in $MANAGERS; do
        # A join that has timed out goes on in the background.
        is_member && return
        docker swarm leave --force >/dev/null 2>&1 || true
        docker swarm join --advertise-addr "$INSTANCE_ADDRESS" --token "$1" "$manager" && return
    done
    return 1
}

enter_swarm() {
    local token
    # It is given time to start again. A node that has been in a swarm is never made to leave it.
    if [ "$(docker info --format '{{.Swarm.LocalNodeState}}')" != inactive ] && [ -e "$STATE/joined" ]; then
        retry is_member || die "the engine is in a swarm that it cannot reach"
    elif is_member; then
        echo "The engine is in a swarm already"
    elif [ -z "$MANAGERS" ]; then
        # It would print a join token.
        docker swarm init --advertise-addr "$INSTANCE_ADDRESS" >/dev/null
    else
        token=$(stored "$TOKEN_REFERENCE")
        retry join_any "$token"
    fi
    touch "$STATE/joined"
}

export STEP=prepare JOURNAL=
trap finish EXIT
install -d -m 700 "$STATE" "$WORK"
cd "$WORK" || exit

[ -z "$BEFORE_SCRIPT" ] || step BeforeScript run_own_script "$BEFORE_SCRIPT"
step "identify the instance" identify_instance
[ "$INSTALL_DOCKER" = false ] || step "install Docker" install_docker
step "configure the engine" configure_engine
step "enter the swarm" enter_swarm
[ -z "$AFTER_SCRIPT" ] || step AfterScript run_own_script "$AFTER_SCRIPT"
