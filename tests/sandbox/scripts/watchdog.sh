#!/bin/sh
# Cleans up after the sandbox in directory $1, however it ends.
#
# The sandbox holds the other end of standard input and never writes to it, so the read returns when the sandbox is
# dropped or its process dies. All that it started, down to daemons and tasks, has inherited MUSTER_SANDBOX=$1.
sandbox=${1:?the directory of the sandbox}
trap '' HUP INT TERM
read -r _

# A process shows no environment in the middle of an exec, so one empty scan is no proof.
empty_scans=0
scans=0
while [ $empty_scans -lt 2 ] && [ $((scans += 1)) -le 500 ]; do
    empty_scans=$((empty_scans + 1))
    # shellcheck disable=SC2013 # Each line is one number.
    for pid in $(grep -lsxzF "MUSTER_SANDBOX=$sandbox" /proc/[0-9]*/environ | cut -d / -f 3); do
        kill -KILL "$pid"
        empty_scans=0
    done
    sleep 0.02
done

# Run as root, Nomad gives each task mounts and control groups, and a killed agent leaves them.
if [ "$(id -u)" = 0 ]; then
    cut -d ' ' -f 2 /proc/mounts | grep -F "$sandbox/" | xargs -r umount --lazy
    for allocation in "$sandbox"/*/nomad/alloc/*-*; do
        rmdir /sys/fs/cgroup/*/nomad/"${allocation##*/}".* /sys/fs/cgroup/nomad.slice/*/"${allocation##*/}".*
    done
fi
rm -rf "$sandbox"
