"""Runs SCRIPT on a new instance, if there is one, and answers the hook once the instance has joined."""

import os

import boto3
from common import call, complete, find_nodes, wait_until

ALIVE = 1

ssm = boto3.client("ssm")


def is_online(instance):
    agents = ssm.describe_instance_information(Filters=[{"Key": "InstanceIds", "Values": [instance]}])
    return any(agent["PingStatus"] == "Online" for agent in agents["InstanceInformationList"])


def bootstrap(instance, script):
    wait_until(lambda: is_online(instance))
    sent = ssm.send_command(
        InstanceIds=[instance], DocumentName="AWS-RunShellScript", Parameters={"commands": [script]}
    )
    ssm.get_waiter("command_executed").wait(CommandId=sent["Command"]["CommandId"], InstanceId=instance)


def has_joined(instance):
    if not any(node["Status"] == "ready" for node in find_nodes(instance)):
        return False
    consul = os.environ.get("CONSUL_HTTP_ADDR")
    return not consul or any(
        member["Name"] == instance and member["Status"] == ALIVE for member in call(f"{consul}/v1/agent/members")
    )


def handler(event, _context):
    action = event["detail"]
    if "LifecycleActionToken" not in action:
        return
    instance = action["EC2InstanceId"]
    if "SCRIPT" in os.environ:
        bootstrap(instance, os.environ["SCRIPT"])
    wait_until(lambda: has_joined(instance))
    complete(action)
