#!/bin/sh
# Puts CoreDNS ahead of the name servers that the network gave. It forwards to those, and they remain as a fallback.
set -eu

# Containers can reach a link-local address of the host, unlike a loopback one.
address=169.254.53.53
ip address replace "$address/32" dev lo

if systemctl is-active --quiet systemd-resolved && [ -L /etc/resolv.conf ]; then
    given=/run/systemd/resolve/resolv.conf
    drop_in=/etc/systemd/resolved.conf.d/muster.conf
    if [ ! -s $drop_in ]; then
        mkdir -p "${drop_in%/*}"
        printf "[Resolve]\nDNS=%s\nDomains=~consul\n" $address >$drop_in
        systemctl restart systemd-resolved
    fi
else
    given=/etc/resolv.conf
    [ "$(grep -m 1 ^nameserver $given)" = "nameserver $address" ] ||
        sed -i --follow-symlinks -e "1i nameserver $address" -e "/^nameserver $address/d" $given
fi

upstream=$(grep ^nameserver $given | grep -vF $address)
if [ "$upstream" != "$(cat /opt/coredns/upstream 2>/dev/null)" ]; then
    echo "$upstream" >/opt/coredns/upstream
    systemctl try-restart --no-block coredns
fi
