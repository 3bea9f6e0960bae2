"""A stand-in for the kubelet, which needs a container runtime. It runs each pod's command as a plain process.

It follows the kubelet's documented rules: it registers its node, renews a lease, reports its pods, gives a deleted pod
SIGTERM and after its grace period SIGKILL, reports its last phase, unmounts its volumes, and only then removes the
pod's object. A CSI volume is reported in use until its device is unmounted too, which comes last.

A test holds up the two unmounts with the files `pods-busy` and `devices-busy`.

    kubelet.py ADDRESS CA TOKEN NODE_NAME PROVIDER_ID
"""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
from datetime import datetime, timezone
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

address, ca, token, name, provider_id = sys.argv[1:]
server = HTTPSConnection(address, context=ssl.create_default_context(cafile=ca), timeout=10)
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
ROOM = {"cpu": "4", "memory": "4Gi", "pods": "110"}
processes, told, devices = {}, {}, {}


def call(method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    server.request(method, path, body and json.dumps(body), {"Authorization": "Bearer " + token, "Content-Type": kind})
    answer = server.getresponse()
    document = json.load(answer)
    if answer.status >= 400 and answer.status not in (404, 409):
        raise HTTPException(f"{method} {path}: {document}")
    return document


def now():
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def register():
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    call("POST", "/api/v1/nodes", {"metadata": metadata, "spec": {"providerID": provider_id}})
    call("POST", LEASES, {"metadata": {"name": name}, "spec": {"holderIdentity": name}})


def report():
    call("PATCH", f"{LEASES}/{name}", {"spec": {"renewTime": now()}})
    # A test keeps a node from being ready with this file.
    ready = str(not Path("not-ready").exists())
    conditions = call("GET", f"/api/v1/nodes/{name}").get("status")
    conditions = conditions.get("conditions", []) if isinstance(conditions, dict) else []
    if not any(one["type"] == "Ready" and one["status"] == ready for one in conditions):
        condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": now(), "lastTransitionTime": now()}
        addresses = [{"type": "InternalIP", "address": os.environ["INSTANCE_ADDRESS"]}]
        status = {"capacity": ROOM, "allocatable": ROOM, "conditions": [condition], "addresses": addresses}
        call("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})


def csi_volumes(pod):
    claims = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
    for volume in pod["spec"].get("volumes", []):
        if "persistentVolumeClaim" in volume:
            claim = call("GET", f"{claims}/{volume['persistentVolumeClaim']['claimName']}")
            csi = call("GET", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")["spec"].get("csi")
            if csi:
                yield f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}"


def report_volumes():
    in_use = sorted({volume for volumes in devices.values() for volume in volumes})
    call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"volumesInUse": in_use}})


def report_phase(path, pod, phase):
    if pod["status"]["phase"] != phase:
        conditions = [{"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now()}]
        call("PATCH", path + "/status", {"status": {"phase": phase, "conditions": conditions}})


def send(process, number):
    try:
        os.killpg(process.pid, number) if number == signal.SIGKILL else process.send_signal(number)
    except ProcessLookupError:
        pass


def tend(pod):
    metadata, container = pod["metadata"], pod["spec"]["containers"][0]
    uid, path = metadata["uid"], f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    process = processes.get(uid)
    has_ended = process is not None and process.poll() is not None
    last_phase = "Succeeded" if has_ended and process.returncode == 0 else "Failed"
    if has_ended:
        send(process, signal.SIGKILL)
    if "deletionTimestamp" in metadata:
        if process is None or has_ended:
            report_phase(path, pod, last_phase)
            if not Path("pods-busy").exists():
                call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        elif uid not in told:
            told[uid] = time.monotonic()
            send(process, signal.SIGTERM)
        elif time.monotonic() > told[uid] + metadata["deletionGracePeriodSeconds"]:
            send(process, signal.SIGKILL)
        return
    if process is None:
        volumes = list(csi_volumes(pod))
        if volumes:
            devices[uid] = volumes
            report_volumes()
        variables = {one["name"]: one["value"] for one in container.get("env", [])}
        environment = {**os.environ, **variables, "SANDBOX_TASK_HOST": os.environ["INSTANCE_ID"]}
        processes[uid] = subprocess.Popen(container["command"], env=environment, start_new_session=True)
    report_phase(path, pod, last_phase if has_ended else "Running")


def tend_all():
    pods = call("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D" + name)["items"]
    for pod in pods:
        tend(pod)
    for uid in set(processes) - {pod["metadata"]["uid"] for pod in pods}:
        send(processes.pop(uid), signal.SIGKILL)
    unused = [uid for uid in devices if uid not in processes or processes[uid].poll() is not None]
    if unused and not Path("pods-busy").exists() and not Path("devices-busy").exists():
        for uid in unused:
            del devices[uid]
        report_volumes()


is_registered, reported = False, 0
while True:
    try:
        if not is_registered:
            register()
            is_registered = True
        if time.monotonic() > reported + 1:
            report()
            reported = time.monotonic()
        tend_all()
    except (OSError, HTTPException) as error:
        print(error, flush=True)
        server.close()
    time.sleep(0.25)
