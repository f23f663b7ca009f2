"""Reads one namespace with the rights of whoever is logged in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import suggestion
from dagwright.kube.client import CONFIG_MAPS, RUNS, ApiError, Client, Resource
from dagwright.kube.errors import NO_LOGIN

_AS_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}


class Refusal(Exception):
    """What was asked cannot be done, for a reason that the message gives in full."""


class Missing(Refusal):
    pass


class Used(Refusal):
    """The id that makes something happen only once has been used for something else."""


def advice(error: ApiError) -> str:
    if error.code == 0:
        return f"{error}; check that the cluster is up and that the context is the right one"
    if error.code == 401 and error.reason != NO_LOGIN:
        return "the cluster does not accept your credentials; log in again"
    if error.code == 403 and " cannot " in str(error):
        is_read = re.search(r" cannot (get|list|watch) ", str(error))
        role = "view" if is_read else "trigger" if 'cannot create resource "pipelineruns"' in str(error) else "edit"
        return f"{str(error).partition('forbidden: ')[2]}; ask for Dagwright's {role} role"
    if error.code == 404 and error.reason != "NotFound":
        return "Dagwright's CRDs are not in this cluster; install the chart, or kubectl apply -f crds/"
    return str(error)


def of_pipeline(pipeline: str) -> str:
    """Returns a label selector for the runs of a Pipeline."""
    return f"{names.PIPELINE}={names.label_value(pipeline)}"


async def table_of(client: Client, resource: Resource, namespace: str | None, **selectors: str) -> Json:
    """Lists objects as a table. Its columns are kubectl's, and no whole spec or status is sent."""
    served = await client.call("GET", resource.path(namespace), None, _AS_TABLE, **selectors)
    if "columnDefinitions" not in served:
        raise ApiError(0, f"{client.server} did not answer with a table")
    return served | {"rows": served["rows"] or []}


@dataclass(frozen=True)
class Session:
    client: Client
    namespace: str
    # The flags that a command needs to reach this namespace again.
    flags: str
    # These ConfigMaps came with a stored run, and are read in place of the cluster's.
    stored_maps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def elsewhere(self, namespace: str) -> "Session":
        if namespace == self.namespace:
            return self
        return Session(self.client, namespace, re.sub(r" -n \S+", "", self.flags) + f" -n {namespace}")

    async def names_of(self, resource: Resource) -> list[str]:
        listed = self.client.list(resource, self.namespace, metadata_only=True)
        return [each["metadata"]["name"] async for each in listed]

    async def existing(self, resource: Resource, name: str) -> Json:
        if (found := await self.client.get(resource, self.namespace, name)) is None:
            hint = suggestion(name, (await self.names_of(resource))[:2000])
            raise Missing(f"there is no {resource.plural[:-1]} {name!r} in the namespace {self.namespace}{hint}")
        return found

    async def runs_of(self, pipeline: str) -> list[Json]:
        """Returns the runs that have a logical date, in that order."""
        listed = self.client.list(RUNS, self.namespace, labelSelector=of_pipeline(pipeline))
        dated = [run async for run in listed if "logicalDate" in run["status"]]
        return sorted(dated, key=lambda run: run["status"]["logicalDate"])

    async def config_map(self, name: str | None) -> dict[str, str]:
        """Returns the data, which is empty if the ConfigMap is gone or not for this user to read."""
        if name and name in self.stored_maps:
            return dict(self.stored_maps[name])
        try:
            return dict(((name and await self.client.get(CONFIG_MAPS, self.namespace, name)) or {}).get("data", {}))
        except ApiError as error:
            if error.code != 403:
                raise
            return {}
