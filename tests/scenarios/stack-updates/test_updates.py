"""Today's templates update a stack of the commit in MUSTER_PREVIOUS in place. `make test-stack-updates` runs this."""

from __future__ import annotations

import os
import subprocess
import unittest
from pathlib import Path
from typing import Any

from stack import parse
from update import faults

FOLDER = Path(__file__).resolve().parents[3] / "infra/cloudformation"

# The template to deploy, the file to change, a text in it, what takes its place, and the fault that this must cause.
PLANTED = [
    ("controller", "controller", "AttributeName: sk, KeyType", "AttributeName: id, KeyType", "Table is replaced"),
    ("cluster", "network", "Default: 13", "Default: 12", "Network/PrivateSubnet1 is replaced, since CidrBlock"),
    ("cluster", "nomad-clients", " CniVersion: !Ref", " Cni: !Ref", "NomadClientPool changes its nodes"),
    ("cluster", "nomad-clients", "Key: muster:drain-deadline", "Key: muster:spare", "gets the tag muster:spare"),
    ("cluster", "nomad-clients", "DesiredCapacity: !If [Scales", "Cooldown: !If [Scales", "its DesiredCapacity"),
    ("network", "network", "Default: 10.0.0.0/16", "Default: 10.1.0.0/16", "Vpc is replaced, since CidrBlock"),
    ("network", "network", "Description: Nomad and", "Description: Vault and", "AgentSecurityGroup is replaced"),
    ("network", "network", "[per-zone, single, none]", "[per-zone, none]", "refuses NatGateways=single"),
    ("network", "network", "SubnetBits", "HostBits", "the parameter SubnetBits is gone"),
    ("network", "network", "\n  Zones:", "\n  ZoneNames:", "the output Zones is gone"),
    ("network", "network", "\nParameters:", "\nParameters:\n  New: {Type: String}", "needs the parameter New"),
    ("storage", "storage", "EfsFileSystem", "FileSystem", "EfsFileSystem is deleted"),
    ("storage", "storage", "Select [0, !GetAZs", "Select [1, !GetAZs", "NfsDisk1 is replaced"),
    ("storage", "storage", "Policy: RetainExceptOnCreate", "Policy: Delete", "OntapVolume loses its DeletionPolicy"),
    ("storage", "storage", "seq 50", "seq 60", "NfsServer loses its instances"),
    ("bastion", "bastion", "System: Amazon-Linux-2023", "System: Debian-12", "Instance is replaced"),
    ("eks", "eks", "  MaxSize: !Ref MaxSize", "  MaxSize: 9\n      AutoScalingGroupName: a", "NodeGroup is replaced"),
]


def git(*arguments: str) -> str:
    ran = subprocess.run(["git", "-C", str(FOLDER), *arguments], capture_output=True, text=True, check=False)
    if ran.returncode:
        raise RuntimeError(
            f"{ran.stderr}This needs the project's history; in a shallow clone, `git fetch --unshallow`."
        )
    return ran.stdout


class Updates(unittest.TestCase):
    sources: dict[str, str]
    released: dict[str, Any]

    @classmethod
    def setUpClass(cls) -> None:
        commit = os.environ["MUSTER_PREVIOUS"]
        names = git("ls-tree", "--name-only", commit).split()
        cls.sources = {name: git("show", f"{commit}:./{name}") for name in names if name.endswith(".yaml")}
        cls.released = {name: parse(source) for name, source in cls.sources.items()}

    def test_a_released_stack_is_updated_in_place(self) -> None:
        today = {path.name: parse(path.read_text()) for path in FOLDER.glob("*.yaml")}
        self.assertTrue(self.released)
        for name in self.released:
            with self.subTest(name):
                found: dict[str, dict[str, str]] = {}
                for fault, given in faults(self.released, today, name):
                    found.setdefault(fault, given)
                if found:
                    self.fail("".join(f"\n{fault}\n    with {given}" for fault, given in found.items()))

    def test_a_planted_change_is_caught(self) -> None:
        for root, file, old, new, expected in PLANTED:
            with self.subTest(expected):
                source = self.sources[f"{file}.yaml"]
                self.assertTrue(old in source, f"{file}.yaml lacks {old!r}")
                changed = {**self.released, f"{file}.yaml": parse(source.replace(old, new))}
                found = faults(self.released, changed, f"{root}.yaml")
                self.assertTrue(any(expected in fault for fault, _ in found))
