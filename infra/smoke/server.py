"""The smoke test's tasks inside the VPC. Each runs in a directory that holds web.hcl and web.py.

Nomad and Consul are found through their usual variables.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from http.client import HTTPException
from pathlib import Path
from typing import Any, Callable
from urllib.request import ProxyHandler, Request, build_opener

JOB = "smoke-web"
COPIES = 3
REQUESTS_A_SECOND = 20
# In case nobody is left to stop it.
LONGEST_LOAD = 3 * 3600
PROGRESS, STOP, TALLY, LOG = (Path("load." + name) for name in ("progress", "stop", "json", "log"))
DIRECT = build_opener(ProxyHandler({}))


def nomad(*arguments: str) -> str:
    ran = subprocess.run(["nomad", *arguments], capture_output=True, text=True, timeout=60, check=False)
    if ran.returncode:
        sys.exit(f"nomad {' '.join(arguments)}: {ran.stdout}{ran.stderr}")
    return ran.stdout


def wait(seconds: int, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def healthy_copies() -> Any:
    url = f"{os.environ['CONSUL_HTTP_ADDR']}/v1/health/service/{JOB}?passing"
    with DIRECT.open(Request(url, headers={"X-Consul-Token": os.environ["CONSUL_HTTP_TOKEN"]}), timeout=5) as reply:
        return json.load(reply)


def is_deployed() -> bool:
    deployment = json.loads(nomad("operator", "api", f"/v1/job/{JOB}/deployment"))
    return bool(deployment) and deployment["Status"] == "successful" and len(healthy_copies()) == COPIES


def start_job() -> None:
    nomad("job", "run", "-detach", "web.hcl")
    if not wait(420, is_deployed):
        sys.exit("the job is not healthy:\n" + nomad("job", "status", JOB))
    # With copies on two nodes, a scale-in to one must move some, whichever it picks.
    if len({copy["Node"]["Node"] for copy in healthy_copies()}) < 2:
        sys.exit("all copies are on one node")


def stop_job() -> None:
    jobs = json.loads(nomad("operator", "api", "/v1/jobs"))
    if any(job["ID"] == JOB for job in jobs):
        nomad("job", "stop", "-detach", "-yes", JOB)


def request(number: int) -> None:
    """Calls a copy that Consul lists as healthy. Nothing is retried."""
    copies = healthy_copies()
    if not copies:
        raise ValueError("Consul lists no healthy copy")
    service = copies[number % len(copies)]["Service"]
    address = f"{service['Address']}:{service['Port']}"
    try:
        with DIRECT.open(f"http://{address}/", timeout=5) as reply:
            if reply.read() != b"ok\n":
                raise ValueError(f"{address} gave the wrong answer")
    except (OSError, HTTPException) as error:
        raise ValueError(f"{address}: {error}") from error


def load() -> None:
    began = time.monotonic()
    sent = failed = 0
    errors: list[str] = []
    while not STOP.exists():
        now = time.monotonic()
        if now - began > LONGEST_LOAD:
            sys.exit("nobody stopped the load")
        try:
            request(sent)
        except (OSError, HTTPException, ValueError) as error:
            failed += 1
            if len(errors) < 5:
                errors.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {error}")
        sent += 1
        PROGRESS.write_text(json.dumps({"sent": sent, "failed": failed}))
        time.sleep(max(0, now + 1 / REQUESTS_A_SECOND - time.monotonic()))
    draft = TALLY.with_suffix(".draft")
    seconds = round(time.monotonic() - began)
    draft.write_text(json.dumps({"sent": sent, "failed": failed, "seconds": seconds, "first_errors": errors}))
    draft.replace(TALLY)


def start_load() -> None:
    for stale in filter(Path.exists, (PROGRESS, STOP, TALLY)):
        stale.unlink()
    # Detached, as it outlives this command.
    with LOG.open("w") as log:
        command = [sys.executable, __file__, "load"]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    if not wait(30, PROGRESS.exists):
        sys.exit("the load made no request:\n" + LOG.read_text())


def stop_load() -> None:
    STOP.touch()
    if not wait(30, TALLY.exists):
        sys.exit("the load ended early:\n" + LOG.read_text())
    print(TALLY.read_text())


def nodes() -> None:
    listed = json.loads(nomad("operator", "api", "/v1/nodes"))
    fields = {"name": "Name", "status": "Status", "eligibility": "SchedulingEligibility"}
    print(json.dumps([{ours: node[theirs] for ours, theirs in fields.items()} for node in listed]))


TASKS = {task.__name__.replace("_", "-"): task for task in (start_job, stop_job, load, start_load, stop_load, nodes)}

if __name__ == "__main__":
    TASKS[sys.argv[1]]()
