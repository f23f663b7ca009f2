"""Finds out what the runs that exist in a namespace still need of the store."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from dagwright.engine.code.keys import prepared_keys
from dagwright.kube.client import RUNS, Client
from dagwright.store.namespaces import Namespace, Namespaces

# A run's status can be large, and a page is in memory whole.
_PAGE = "25"


class Existing(NamedTuple):
    name: str
    has_ended: bool


@dataclass
class Needs:
    # This is when the runs were listed, in seconds since the epoch.
    at: float
    is_deleted: bool
    # These are keyed by UID.
    runs: dict[str, Existing] = field(default_factory=dict)
    # These are the keys of the code and the environments that they use.
    prepared: set[str] = field(default_factory=set)


async def needs_of(client: Client, namespaces: Namespaces, namespace: Namespace) -> Needs:
    """Raises ApiError if that cannot be told, and then nothing may be removed."""
    needs = Needs(time.time(), not await namespaces.exists(namespace))
    if not needs.is_deleted:
        async for run in client.list(RUNS, namespace.name, limit=_PAGE):
            status = run.get("status", {})
            needs.runs[run["metadata"]["uid"]] = Existing(run["metadata"]["name"], "finishedAt" in status)
            needs.prepared |= prepared_keys(status)
    return needs
