"""Prints the secret that ssm:<name> or secretsmanager:<id> refers to, read with the instance's role.

Given a KMS key too, which may be blank, it stores VALUE in that parameter instead.

Many images lack the AWS CLI, but cloud-init gives them all Python, if only 3.6.
"""

import hashlib
import hmac
import json
import os
import sys
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener, urlopen


def metadata(path: str) -> str:
    url = os.environ["METADATA_URL"] + "/meta-data/" + path
    request = Request(url, headers={"X-aws-ec2-metadata-token": os.environ["METADATA_TOKEN"]})
    return str(build_opener(ProxyHandler({})).open(request, timeout=5).read(), "utf-8")


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def call(service: str, region: str, target: str, parameters: object) -> Any:
    roles = "iam/security-credentials/"
    role = json.loads(metadata(roles + metadata(roles).strip()))
    url = os.environ.get("AWS_ENDPOINT_URL") or "https://" + ".".join([service, region, metadata("services/domain")])
    body, now = json.dumps(parameters), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {
        "content-type": "application/x-amz-json-1.1",
        "host": url.split("/")[2],
        "x-amz-date": now,
        "x-amz-security-token": role["Token"],
        "x-amz-target": target,
    }
    # Signature Version 4.
    names, scope = ";".join(sorted(headers)), [now[:8], region, service, "aws4_request"]
    lines = [f"{key}:{value}" for key, value in sorted(headers.items())]
    canonical = "\n".join(["POST", "/", ""] + lines + ["", names, sha256(body)])
    signature = ("AWS4" + role["SecretAccessKey"]).encode()
    for part in scope + ["\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), sha256(canonical)])]:
        signature = hmac.new(signature, part.encode(), hashlib.sha256).digest()
    who = "/".join([role["AccessKeyId"]] + scope)
    headers["authorization"] = f"AWS4-HMAC-SHA256 Credential={who}, SignedHeaders={names}, Signature={signature.hex()}"
    return json.loads(urlopen(Request(url, body.encode(), headers), timeout=15).read().decode())


service, name = sys.argv[1].split(":", 1)
try:
    region = name.split(":")[3] if name.startswith("arn:") else metadata("placement/region")
    if sys.argv[2:]:
        put = {"Name": name, "Value": os.environ["VALUE"], "Type": "SecureString", "Overwrite": True}
        call(service, region, "AmazonSSM.PutParameter", {**put, "KeyId": sys.argv[2] or "alias/aws/ssm"})
    elif service == "ssm":
        reply = call(service, region, "AmazonSSM.GetParameter", {"Name": name, "WithDecryption": True})
        print(reply["Parameter"]["Value"])
    else:
        print(call(service, region, "secretsmanager.GetSecretValue", {"SecretId": name})["SecretString"])
except HTTPError as error:
    sys.exit(f"cannot use {sys.argv[1]}: {error} {error.read(500).decode(errors='replace')}")
except (OSError, KeyError) as error:
    sys.exit(f"cannot use {sys.argv[1]}: {error!r}")
