"""Prints daemon.json with the instance's label and, given a directory of certificates, mutual TLS. The rest stays."""

import json
import os
import sys
from pathlib import Path

LABEL = "muster.instance-id="

path = Path("/etc/docker/daemon.json")
try:
    config = json.loads((path.read_bytes() if path.exists() else b"").strip() or b"{}")
    labels = [label for label in config.get("labels") or [] if not label.startswith(LABEL)]
except (AttributeError, ValueError) as error:
    sys.exit(f"{path} is not a configuration that Docker can read: {error}")

config["labels"] = [*labels, LABEL + os.environ["INSTANCE_ID"]]
for directory in sys.argv[1:]:
    config.update(
        tls=True,
        tlsverify=True,
        tlscacert=directory + "/ca-certificate.pem",
        tlscert=directory + "/server-certificate.pem",
        tlskey=directory + "/server-key.pem",
    )
print(json.dumps(config, indent=2, sort_keys=True))
