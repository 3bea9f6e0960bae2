#!/bin/sh
# A copy of a ProbedService. It takes the service's directory, its own address, and the seconds that it needs to start.
cd "$1" || exit
[ ! -e crashes ] || exit 1
while [ -e fails-checks ]; do sleep 0.2; done
sleep "$3"
: >"copies/$2"
exec python3 -c '
import socket, sys
host, port = sys.argv[1].split(":")
listener = socket.create_server((host, int(port)), backlog=100)
while True:
    listener.accept()[0].close()' "$2"
