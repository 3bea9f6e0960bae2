"""Stores a terminate event, drains the node, and answers the hook once its allocations have stopped."""

import json
import os

import boto3
from common import complete, find_nodes, nomad, wait_until

HOUR = 3600 * 10**9

dynamodb = boto3.client("dynamodb")


def is_empty(node):
    return all(one["ClientStatus"] not in ("pending", "running") for one in nomad(f"node/{node}/allocations"))


def handler(event, _context):
    action = event["detail"]
    if "LifecycleActionToken" not in action:
        return
    instance = action["EC2InstanceId"]
    dynamodb.put_item(
        TableName=os.environ["MUSTER_TABLE"],
        Item={"pk": {"S": "baseline"}, "sk": {"S": instance}, "action": {"S": json.dumps(action)}},
    )
    nodes = [node["ID"] for node in find_nodes(instance)]
    for node in nodes:
        nomad(f"node/{node}/drain", {"DrainSpec": {"Deadline": HOUR}})
    wait_until(lambda: all(map(is_empty, nodes)))
    complete(action)
