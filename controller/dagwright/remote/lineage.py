"""Reads the lineage around one namespace, and follows shared datasets as far as the caller's own rights go."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from dagwright.api.fields import Json, Key, is_object_name
from dagwright.engine.datasets.graph import DataGraph, Member
from dagwright.engine.datasets.mentions import may_read, may_write
from dagwright.kube.cache import key_of
from dagwright.kube.client import DATASETS, PIPELINES, ApiError, Resource
from dagwright.remote.session import Session


@dataclass(frozen=True)
class Lineage:
    namespace: str
    graph: DataGraph
    # These have the statuses.
    pipelines: dict[Key, Json] = field(default_factory=dict)
    datasets: dict[Key, Json] = field(default_factory=dict)
    # The caller may not read these namespaces.
    closed: set[str] = field(default_factory=set)
    shared_with: dict[Key, list[str]] = field(default_factory=dict)


def _member(pipeline: Json) -> Member:
    """A Pipeline that is not valid, as on a cycle, has no datasets in its status."""
    status = pipeline["status"]
    if status.get("conditions", [{}])[0].get("status") != "True":
        return Member(may_write(pipeline), may_read(pipeline), ())
    fields = (status.get(name, ()) for name in ("produces", "needs", "triggeredBy"))
    return Member.of(pipeline["metadata"]["namespace"], *fields)


async def read_lineage(session: Session, own: Callable[[Resource], Awaitable[list[Json]]] | None = None) -> Lineage:
    """`own` is another way to list the session's own namespace."""

    async def listed(resource: Resource, namespace: str) -> list[Json]:
        if own and namespace == session.namespace:
            return await own(resource)
        return [each async for each in session.client.list(resource, namespace)]

    members: dict[Key, Member] = {}
    found = Lineage(session.namespace, DataGraph({}))
    for namespace in (namespaces := [session.namespace]):
        try:
            pipelines, datasets = await asyncio.gather(listed(PIPELINES, namespace), listed(DATASETS, namespace))
        except ApiError as error:
            if error.code != 403 or namespace == session.namespace:
                raise
            found.closed.add(namespace)
            continue
        members |= (local := {key_of(each): _member(each) for each in pipelines})
        found.pipelines.update({key_of(each): each["status"] for each in pipelines})
        found.datasets.update({key_of(each): each["status"] for each in datasets})
        found.shared_with.update(shared := {key_of(each): each["spec"].get("sharedWith", []) for each in datasets})
        upstream = {dataset[0] for member in local.values() for dataset in member.reads}
        namespaces += sorted(filter(is_object_name, upstream.union(*shared.values()) - set(namespaces)))
    return replace(found, graph=DataGraph(members))
