"""Reads what a task's container has asked for, and gives it the memory that `onOutOfMemory` has decided on."""

from dagwright.api.fields import Json, map_at
from dagwright.api.quantities import QUANTITY, amount, as_memory, exactly
from dagwright.api.usage import Usage


def with_requests(usage: Usage | None, container: Json) -> Usage:
    """Takes the container as the API server has it, with the defaults of a LimitRange."""
    requests, limits = (map_at(container, "resources", part) for part in ("requests", "limits"))
    asked = {
        "cpu_request": float(exactly(requests.get("cpu", "0"))),
        "memory_request": amount(requests.get("memory", "0")),
        "memory_limit": amount(limits.get("memory", "0")),
    }
    return (usage or Usage()).model_copy(update=asked)


def with_memory(container: Json, size: int) -> Json:
    """Raises the limit to that size, and the request in proportion."""
    parts = {part: map_at(container, "resources", part) for part in ("requests", "limits")}
    written = {part: str(each["memory"]) for part, each in parts.items() if "memory" in each}
    if not all(map(QUANTITY.fullmatch, written.values())):
        return container
    given = {part: amount(text) for part, text in written.items()}
    if (base := max(given.values(), default=0)) >= size:
        return container
    sizes = {part: each * size // base for part, each in given.items()} if base else {}
    # A limit that is not written here may come from a LimitRange, and the request may not exceed it.
    raised = {part: parts[part] | {"memory": as_memory(each)} for part, each in (sizes | {"limits": size}).items()}
    return container | {"resources": map_at(container, "resources") | raised}
