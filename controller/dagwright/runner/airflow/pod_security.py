"""Fits a pod that an operator starts to a namespace that enforces the restricted Pod Security level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dagwright.runner.airflow.namespace import Json

# Dagwright's own pods run as this user.
_USER = 65532


def restricted(pod: Json) -> Json:
    """Returns the pod with what that level demands, wherever the pod does not say otherwise."""
    spec = dict(pod["spec"])
    usual = {"runAsNonRoot": True, "runAsUser": _USER, "fsGroup": _USER, "seccompProfile": {"type": "RuntimeDefault"}}
    spec["securityContext"] = usual | (spec.get("securityContext") or {})

    def confined(container: Json) -> Json:
        own = container.get("securityContext") or {}
        capabilities = {"capabilities": {"drop": ["ALL"]} | (own.get("capabilities") or {})}
        return container | {"securityContext": {"allowPrivilegeEscalation": False} | own | capabilities}

    lists = {field: [*map(confined, spec[field])] for field in ("containers", "initContainers") if spec.get(field)}
    return pod | {"spec": spec | lists}


def create_within_policy(create: Callable[[Json], Any], pod: Json) -> Any:
    """Creates the pod as it is, or with fewer rights if the namespace refuses that."""
    try:
        return create(pod)
    except Exception as refusal:
        if "violates PodSecurity" not in str(refusal) or "restricted:" not in str(refusal):
            raise
    print(f"the namespace allows no root, so the pod runs as user {_USER} unless it names another", flush=True)
    return create(restricted(pod))
