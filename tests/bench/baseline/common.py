"""What both handlers need. Each runs once per instance, and polls."""

import json
import os
import random
import time
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import boto3

POLL_SECONDS = 5

autoscaling = boto3.client("autoscaling")


def call(url, body=None):
    with urlopen(Request(url, body and json.dumps(body).encode()), timeout=10) as response:
        return json.load(response)


def nomad(path, body=None):
    return call(f"{os.environ['NOMAD_ADDR']}/v1/{path}", body)


def find_nodes(instance):
    return nomad("nodes?" + urlencode({"filter": f'Name == "{instance}"'}))


def wait_until(condition):
    # Otherwise the polls would keep step with a drain that takes a round number of seconds.
    pause = random.uniform(0, POLL_SECONDS)
    while not condition():
        time.sleep(pause)
        pause = POLL_SECONDS


def complete(action, result="CONTINUE"):
    autoscaling.complete_lifecycle_action(
        AutoScalingGroupName=action["AutoScalingGroupName"],
        LifecycleHookName=action["LifecycleHookName"],
        LifecycleActionToken=action["LifecycleActionToken"],
        LifecycleActionResult=result,
    )
