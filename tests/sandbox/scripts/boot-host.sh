#!/bin/sh
# Boots the image in $2 with systemd, on the bridge $1, and again whenever it reboots.
#
# It runs in the host's own directory, as root, inside the namespaces that scripts/test-hosts makes.
set -eu
bridge=$1 image=$2
host=$INSTANCE_ID

ip netns add "$host"
ip link add "v$$" master "$bridge" up type veth peer name eth0 netns "$host"
ip -n "$host" address add "$INSTANCE_ADDRESS/24" dev eth0
ip -n "$host" link set eth0 up

mkdir -p root upper work ssm
mount -t overlay -o "lowerdir=$image,upperdir=upper,workdir=work" overlay root
# Not the id itself, by which Muster would know the host without any label.
echo "host-$host" >root/etc/hostname
echo "127.0.0.1 localhost host-$host" >root/etc/hosts
printf 'search internal.test\nnameserver %s\n' "${INSTANCE_ADDRESS%.*}.1" >root/etc/resolv.conf
: >root/etc/machine-id

mkdir -p root/etc/systemd/system.conf.d root/etc/docker root/opt/nomad/config
# By these the sandbox knows a host's processes.
cat >root/etc/systemd/system.conf.d/sandbox.conf <<END
[Manager]
DefaultEnvironment=MUSTER_SANDBOX=$MUSTER_SANDBOX MUSTER_SANDBOX_HOST=$MUSTER_SANDBOX_HOST
END
echo '{ "iptables": false, "ip-forward": false, "bridge": "none", "storage-driver": "vfs" }' >root/etc/docker/daemon.json
cat >root/opt/nomad/config/90-sandbox.hcl <<END
client {
  network_interface = "eth0"
  cpu_total_compute = 4000
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
  }
}
END

# Two systemds cannot share a control group.
for hierarchy in /sys/fs/cgroup /sys/fs/cgroup/systemd /sys/fs/cgroup/unified; do
    [ -f $hierarchy/cgroup.procs ] || continue
    mkdir -p "$hierarchy/$MUSTER_TEST_CGROUP/$host"
    echo "$hierarchy/$MUSTER_TEST_CGROUP/$host"
done >cgroups

# With cgroup v1, systemd-nspawn mounts the controllers read-only, and Nomad and Docker need them.
cat >root/sbin/sandbox-init <<'END'
#!/bin/sh
grep ' cgroup ' /proc/mounts | cut -d ' ' -f 2 | xargs -r -n 1 mount -o remount,bind,rw
exec /sbin/init
END
chmod +x root/sbin/sandbox-init

# Docker starts no container without the keyring and bpf calls.
boot() {
    sh -ec 'while read -r group; do echo $$ >"$group/cgroup.procs"; done <cgroups; echo $$ >nspawn.pid; exec "$@"' sh \
        systemd-nspawn --directory=root --machine="$host" --register=no --keep-unit --capability=all \
        --network-namespace-path="/run/netns/$host" --resolv-conf=off --link-journal=no --console=pipe \
        --setenv=MUSTER_SANDBOX="$MUSTER_SANDBOX" --setenv=MUSTER_SANDBOX_HOST="$MUSTER_SANDBOX_HOST" \
        --system-call-filter='@keyring bpf' --kill-signal=SIGKILL --bind-ro="$PWD/ssm" --bind="${PWD%/*}/shared" /sbin/sandbox-init
}

# The status with which systemd-nspawn asks to be started again.
until boot; do
    [ $? = 133 ] || exit
    xargs -I {} find {} -mindepth 1 -depth -type d -delete <cgroups
done
