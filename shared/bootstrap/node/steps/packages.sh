# shellcheck shell=bash
DOCKER_KEY=060A61C51B558A7F742B77AAC52FEB6B621E9F35

# A new instance is often updating itself. Waits for as long as the lock is taken, and retries other failures a little.
patiently() {
    local output failures=0
    until output=$("$@" 2>&1); do
        if grep -iE 'could not get lock|unable to (acquire|lock)|lock was locked|is locked' <<<"$output"; then
            echo "Waiting for the package manager's lock"
        elif [ $((failures += 1)) -ge 6 ]; then
            die "$(tail -n 15 <<<"$output")"
        fi
        sleep $((2 + 3 * failures))
    done
}

system() {
    # shellcheck source=/dev/null
    (. /etc/os-release && echo "$ID-${VERSION_ID:-}")
}

install_packages() {
    echo "Installing $*"
    if have apt-get; then
        local -x DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
        patiently apt-get update
        patiently apt_install "$@"
    elif have zypper; then
        patiently zypper --non-interactive install "$@"
    elif have dnf; then
        patiently dnf install --assumeyes "$@"
    elif have yum; then
        # CentOS 7 has ended, and its packages have moved.
        [ "$(system)" != centos-7 ] ||
            sed -i -e 's/^mirrorlist=.*mirrorlist.centos.org/#&/' \
                -e 's|^#baseurl=http://mirror.centos.org|baseurl=https://vault.centos.org|' /etc/yum.repos.d/CentOS-*
        patiently yum install --assumeyes "$@"
    else
        die "cannot install $*: there is no apt, dnf, yum or zypper"
    fi
}

# First finishes whatever a killed run left half done.
apt_install() {
    dpkg --configure --pending || true
    apt-get install --yes --fix-broken && apt-get install --yes -o Dpkg::Options::=--force-confold "$@"
}

# need COMMAND...: installs the packages of those that are missing.
need() {
    local command family=rpm packages=()
    have zypper && family=suse
    have apt-get && family=deb
    for command; do
        have "$command" && continue
        case $command-$family in
            gpg-rpm) packages+=(gnupg2) ;;
            gpg-suse) packages+=(gpg2) ;;
            ip-rpm) packages+=(iproute) ;;
            ip-*) packages+=(iproute2) ;;
            *) packages+=("$command") ;;
        esac
    done
    [ ${#packages[@]} = 0 ] || install_packages "${packages[@]}"
}

# Red Hat and its kin have no Docker of their own.
add_docker_repository() {
    local url=https://download.docker.com/linux/centos
    [[ $(system) != rhel-* ]] || url=${url%/*}/rhel
    need gpg
    fetch "$url/gpg" docker.asc
    [ "$(pgp --with-colons --with-fingerprint docker.asc | awk -F : '$1 == "fpr" { print $10 }')" = $DOCKER_KEY ] ||
        die "$url/gpg is not the key $DOCKER_KEY"
    put 644 root:root /etc/pki/rpm-gpg/docker.asc <docker.asc
    put 644 root:root /etc/yum.repos.d/docker-ce.repo <<END
[docker-ce-stable]
name=Docker CE
baseurl=$url/\$releasever/\$basearch/stable
gpgcheck=1
gpgkey=file:///etc/pki/rpm-gpg/docker.asc
END
}

install_docker() {
    if have dockerd && systemctl is-active --quiet docker; then
        echo "Docker is running already"
    elif have dockerd && [ ! -e "$STATE/installing-docker" ]; then
        echo "The image has Docker"
    else
        touch "$STATE/installing-docker"
        if have apt-get; then
            install_packages docker.io
        elif have zypper || [[ $(system) = amzn-* ]]; then
            install_packages docker
        else
            add_docker_repository
            install_packages docker-ce
        fi
    fi
    rm -f "$STATE/installing-docker"
    JOURNAL=docker
    systemctl enable --quiet docker
    systemctl start docker
    export JOURNAL=
}
