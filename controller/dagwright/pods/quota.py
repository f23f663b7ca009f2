"""Reads what a ResourceQuota has refused, and works out what pods, claims and ConfigMaps use of it."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dagwright.api.fields import Json, map_at, maps_at
from dagwright.api.quantities import QUANTITY, amount

# This has an amount for each of a quota's resources, such as `count/pods`.
Usage = Counter[str]

POD_COUNT = "count/pods"
_OF_A_CLASS = ".storageclass.storage.k8s.io/"
# Objects use these even after they have finished. A pod that has ended uses no CPU or memory, and is not among `pods`.
_LASTING = {
    POD_COUNT: "pods",
    **dict.fromkeys(("configmaps", "count/configmaps"), "configmaps"),
    **dict.fromkeys(
        ("persistentvolumeclaims", "count/persistentvolumeclaims", "requests.storage"), "persistentvolumeclaims"
    ),
}
_REFUSAL = re.compile(r"exceeded quota: ([^,]+), requested: (\S+=\S+), used: (\S+=\S+), limited: (\S+=\S+)")


@dataclass(frozen=True)
class Excess:
    """An excess is a quota's reason to refuse an object. It has only the resources that would be exceeded."""

    quota: str
    requested: Usage
    used: Usage
    hard: Usage

    @property
    def plural(self) -> str | None:
        """Returns the resource whose finished objects could make room, if there is one."""
        plurals = {_LASTING.get(resource.rpartition(_OF_A_CLASS)[2]) for resource in self.requested}
        return plurals.pop() if len(plurals) == 1 else None


def excess_in(message: str) -> Excess | None:
    if (found := _REFUSAL.search(message)) is None:
        return None
    try:
        parts = [dict(each.split("=") for each in part.split(",")) for part in found.groups()[1:]]
    except ValueError:
        return None
    if not all(QUANTITY.fullmatch(text) for part in parts for text in part.values()):
        return None
    return Excess(found[1], *(Usage({name: amount(text) for name, text in part.items()}) for part in parts))


def excess_for_a_pod(quota: Json) -> Excess | None:
    """Returns the reason that this ResourceQuota would give for one more pod, if it counts all and is full."""
    used, hard = (amount(map_at(quota, "status", part).get(POD_COUNT, "0")) for part in ("used", "hard"))
    amounts = (Usage({POD_COUNT: each}) for each in (1, used, hard))
    return Excess(quota["metadata"]["name"], *amounts) if 0 < hard <= used else None


def _size(claim: Json) -> int:
    sizes = map_at(claim, "spec", "resources", "requests"), map_at(claim, "status", "allocatedResources")
    return max(amount(each.get("storage", "0")) for each in sizes)


def usage_of(body: Json, excess: Excess) -> Usage:
    """Returns what an object of the excess's plural uses of its resources."""
    usage = Usage()
    for resource in excess.requested:
        storage_class, _, name = resource.rpartition(_OF_A_CLASS)
        if not storage_class or storage_class == body["spec"].get("storageClassName"):
            usage[resource] = _size(body) if name == "requests.storage" else 1
    return usage


def scopes_of(quota: Json) -> list[Json]:
    spec = quota["spec"]
    plain = ({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ()))
    return [*plain, *maps_at(map_at(spec, "scopeSelector"), "matchExpressions")]


def _reaches_other_namespaces(spec: Json) -> bool:
    for kind in (map_at(spec, "affinity", each) for each in ("podAffinity", "podAntiAffinity")):
        preferred = maps_at(kind, "preferredDuringSchedulingIgnoredDuringExecution")
        terms = maps_at(kind, "requiredDuringSchedulingIgnoredDuringExecution")
        terms += (each["podAffinityTerm"] for each in preferred)
        if any(term.get("namespaces") or "namespaceSelector" in term for term in terms):
            return True
    return False


def is_in_scope(body: Json, scope: Json) -> bool:
    spec, is_best_effort = body["spec"], map_at(body, "status").get("qosClass") == "BestEffort"
    values: dict[str, Any] = {
        "Terminating": "activeDeadlineSeconds" in spec,
        "NotTerminating": "activeDeadlineSeconds" not in spec,
        "BestEffort": is_best_effort,
        "NotBestEffort": not is_best_effort,
        "CrossNamespacePodAffinity": _reaches_other_namespaces(spec),
        "PriorityClass": spec.get("priorityClassName"),
        "VolumeAttributesClass": spec.get("volumeAttributesClassName"),
    }
    value, operator = values.get(scope["scopeName"]), scope["operator"]
    holds = value in scope["values"] if operator in ("In", "NotIn") else bool(value)
    return holds == (operator in ("In", "Exists"))
