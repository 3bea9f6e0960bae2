"""What goes wrong when a stack of one set of templates is updated to another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from parameter_sets import parameter_sets
from replacement import GROUP, REPLACEABLE, create_only, value_at
from stack import RefusedError, Stack, evaluate, text

# Rules that refuse what the release accepted, each with its reason.
NEW_REFUSALS = {
    "cluster.yaml refuses them by its rule WayToPackages": "no node gets its packages, unless OwnInternetRoute is true",
}

# Even with its default value, any of these changes how a group's budget is rounded.
CAPACITY_TAGS = {
    "muster:disruption-budget",
    "muster:disruption-window",
    "muster:drift",
    "muster:repair-after",
    "muster:scale-in-after",
    "muster:scaling",
    "muster:spare",
}


def faults(released: dict[str, Any], today: dict[str, Any], name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The faults of one template, each with parameters that show it. A fault may come many times."""
    if name not in today:
        yield f"{name} is gone", {}
        return
    parameters = released[name]["Parameters"]
    yield from ((fault, {}) for fault in of_parameters(parameters, today[name]["Parameters"]))
    defaults = {key: text(declared["Default"]) for key, declared in parameters.items() if "Default" in declared}
    unchecked = set(released[name]["Resources"])
    for given in parameter_sets(released[name]):
        try:
            before = evaluate(released, name, given)
        except RefusedError:
            continue
        # `update-stack` gives a parameter that is left out today's default, and `deploy` its previous value.
        for values in (given, {**defaults, **given}):
            try:
                yield from ((fault, given) for fault in of_stack(before, evaluate(today, name, values)))
                unchecked -= before.resources.keys()
            except RefusedError as refusal:
                if str(refusal) not in NEW_REFUSALS:
                    yield str(refusal), given
    yield from ((f"no parameter set makes {logical_id}, so it is not checked", {}) for logical_id in sorted(unchecked))


def of_parameters(released: Any, today: Any) -> Iterator[str]:
    for name, declared in released.items():
        if name not in today:
            yield f"the parameter {name} is gone"
        elif "Default" in declared and "Default" not in today[name]:
            yield f"the parameter {name} has lost its default"


def of_stack(before: Stack, after: Stack) -> Iterator[str]:
    for name, output in before.outputs.items():
        if name not in after.outputs:
            yield f"the output {name} is gone"
        elif output["Export"] and output != after.outputs[name]:
            yield f"the export {name} changes, which CloudFormation refuses while a stack imports it"
    for name, resource in before.resources.items():
        if name not in after.resources:
            yield f"{name} is deleted"
        else:
            yield from (f"{name} {fault}" for fault in of_resource(resource, after.resources[name]))


def of_resource(before: Any, after: Any) -> Iterator[str]:
    def changes(path: str) -> bool:
        return bool(value_at(before["Properties"], path) != value_at(after["Properties"], path))

    kind = before["Type"]
    if kind != after["Type"]:
        yield "changes its type"
        return
    if changes("ServiceToken"):
        yield "changes its ServiceToken, which CloudFormation refuses"
    for policy in ("DeletionPolicy", "UpdateReplacePolicy"):
        if before.get(policy, "Delete") != "Delete" and after.get(policy, "Delete") == "Delete":
            yield f"loses its {policy}"
    if kind not in REPLACEABLE:
        is_replaced_whole = value_at(after, "UpdatePolicy/AutoScalingReplacingUpdate/WillReplace") == "true"
        yield from (
            f"is replaced, since {path} changes" for path in create_only(kind, is_replaced_whole) if changes(path)
        )
    # A changed pool rolls its nodes, or bootstraps them again, under tasks that count on the old settings.
    if kind == "Custom::MusterPool":
        keys = sorted({*before["Properties"], *after["Properties"]})
        yield from (f"changes its nodes, since {key} changes" for key in keys if changes(key))
    if kind == GROUP:
        yield from (f"changes its {path}" for path in ("MinSize", "DesiredCapacity", "MaxSize") if changes(path))
        added = {tag["Key"] for tag in after["Properties"].get("Tags", [])}
        added -= {tag["Key"] for tag in before["Properties"].get("Tags", [])}
        yield from (f"gets the tag {key} unasked" for key in sorted(added & CAPACITY_TAGS))
    # A release may roll the groups that Muster drains. The NFS server's would stall every client's mount.
    if kind == GROUP and not any(tag["Key"] == "muster:cluster" for tag in after["Properties"].get("Tags", [])):
        paths = create_only(kind, True)
        yield from (f"loses its instances without a drain, since {path} changes" for path in paths if changes(path))
