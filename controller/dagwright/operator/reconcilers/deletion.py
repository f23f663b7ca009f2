"""Lets a run with a teardown outlast its deletion, and lets go of it afterwards.

A finalizer holds the run. Foreground deletion would still take all that the run owns, so whatever a teardown needs is
owned by an anchor: an empty ConfigMap that the run owns only while it has no finalizer.
"""

import asyncio

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.engine.task.path import entries_of
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.cache import key_of
from dagwright.kube.client import CLAIMS, CONFIG_MAPS, ROLE_BINDINGS, RUNS, ApiError, Client, Resource
from dagwright.operator.caches.cluster import Cluster, alone, annotations, has_teardown_finalizer, is_active
from dagwright.operator.housekeeping.quotas import Quotas
from dagwright.pods.manifest import anchor_of

_ALL = "all"


async def _set_owner(client: Client, resource: Resource, namespace: str, name: str, owner: Json | None) -> None:
    await client.patch(resource, namespace, name, {"metadata": {"ownerReferences": owner and [owner]}})


async def _set_finalizer(client: Client, resource: Resource, body: Json, *, wanted: bool) -> Json | None:
    """Fails with 409 unless the body is the latest version, as the whole list is replaced."""
    present = body["metadata"].get("finalizers", [])
    if (names.TEARDOWN_FINALIZER in present) == wanted:
        return body
    finalizers = [each for each in present if each != names.TEARDOWN_FINALIZER] + [names.TEARDOWN_FINALIZER] * wanted
    metadata = {"finalizers": finalizers, "resourceVersion": body["metadata"]["resourceVersion"]}
    return await client.patch(resource, *key_of(body), {"metadata": metadata})


async def ensure_anchor(cluster: Cluster, quotas: Quotas, run: Json) -> Json:
    """Returns an owner reference to the run's anchor, which it creates if there is none."""
    client, namespace, wanted = cluster.client, run["metadata"]["namespace"], anchor_of(cluster.identity_of(run))
    existing = await client.get(CONFIG_MAPS, namespace, name := wanted["metadata"]["name"])
    anchor = existing or await quotas.create(CONFIG_MAPS, namespace, wanted)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": anchor["metadata"]["uid"]}
    if not existing and "tasks" in (status := run.get("status", {})):
        # A newer definition has brought the first teardown, so the anchor takes over what the run has already.
        selector = f"{names.RUN}={names.label_value(run['metadata']['name'])},!{names.ANCHOR}"
        async for each in client.list(CONFIG_MAPS, namespace, metadata_only=True, labelSelector=selector):
            if any(owner["uid"] == run["metadata"]["uid"] for owner in each["metadata"].get("ownerReferences", ())):
                await _set_owner(client, CONFIG_MAPS, *key_of(each), reference)
        if "workspace" in status:
            await _set_owner(client, CLAIMS, namespace, status["workspace"], reference)
    return reference


async def let_go(client: Client, run: Json) -> Json | None:
    anchor = anchor_of(RunIdentity.of(run, ""))["metadata"]
    await _set_owner(client, CONFIG_MAPS, run["metadata"]["namespace"], anchor["name"], anchor["ownerReferences"][0])
    return await _set_finalizer(client, RUNS, run, wanted=False)


async def hold_binding(client: Client, namespace: str, name: str, *, wanted: bool) -> None:
    try:
        if binding := await client.get(ROLE_BINDINGS, namespace, name):
            await _set_finalizer(client, ROLE_BINDINGS, binding, wanted=wanted)
    except ApiError as error:
        # It is gone or going, and with it the right to see it.
        if not error.refused:
            raise


def _not_torn_down(status: PipelineRunStatus) -> list[str]:
    owed = ((path, entry) for path, entry in entries_of(status) if entry.teardown and entry.phase is not Phase.SKIPPED)
    running = [f"{path} has not stopped" for path, entry in entries_of(status) if entry.has_open_pod]
    return running + [f"{path} is {each.phase}" + f": {each.message}" * bool(each.message) for path, each in owed]


class Finalizers:
    """Where the controller's rights come from a RoleBinding, that is held too.

    Deleting the namespace would otherwise take the right to remove the runs' finalizers, and so never end.
    """

    def __init__(self, cluster: Cluster, quotas: Quotas) -> None:
        self._quotas = quotas
        self._cluster, self._client, self._binding = cluster, cluster.client, cluster.settings.role_binding
        self._runs = cluster.runs.index(lambda run: _ALL if has_teardown_finalizer(run) else None)
        self._pods = cluster.pods.index(lambda pod: _ALL if self._binding and is_active(pod) else None)
        # For each namespace, this tells whether its binding is held. After a restart that is not known.
        self._is_held: dict[str, bool] = {}
        self._lock = asyncio.Lock()

    async def hold(self, run: Json, status: PipelineRunStatus) -> tuple[Json, Json] | None:
        """Returns the run with its finalizer, and an owner reference to its anchor.

        If the namespace is being deleted, it lets go of the run instead, and returns None.
        """
        if (held := await _set_finalizer(self._client, RUNS, run, wanted=True)) is None:
            raise ApiError(409, "it was deleted meanwhile")
        self._cluster.runs.refresh(held)
        await self.hold_binding(namespace := run["metadata"]["namespace"])
        try:
            anchor = await ensure_anchor(self._cluster, self._quotas, held)
        except ApiError as error:
            if not (error.refused and "is being terminated" in str(error) and "deletionTimestamp" in run["metadata"]):
                raise
            await self.release(held, status)
            return None
        await _set_owner(self._client, CONFIG_MAPS, namespace, anchor["name"], None)
        return held, anchor

    async def release(self, run: Json, status: PipelineRunStatus) -> None:
        released = await let_go(self._client, run)
        if "deletionTimestamp" not in run["metadata"]:
            self._cluster.runs.refresh(released)
            return
        self._cluster.runs.remove(run)
        if left := _not_torn_down(status):
            message = f"the run was deleted, and not all was torn down: {'; '.join(left[:5])}"
            self._cluster.events.post(run, "TeardownFailed", message[:1000], warning=True)

    async def hold_binding(self, namespace: str, *, recheck: bool = False) -> None:
        """Holds the binding from the first run with a finalizer until no such run and no pod is left.

        With `recheck` it reads the binding in any case, as another replica or a failed call may have changed it.
        """
        if self._binding is None:
            return
        async with self._lock:
            key, was_held = (namespace, _ALL), self._is_held.get(namespace)
            wanted = bool(self._runs.count(key) or (was_held is not False and self._pods.count(key)))
            if recheck or wanted != was_held:
                await hold_binding(self._client, namespace, self._binding, wanted=wanted)
                self._is_held[namespace] = wanted

    async def clean_up(self, namespace: str | None) -> None:
        """Deletes the anchors of runs that are gone, which are left if someone else takes a finalizer off."""
        cluster = self._cluster
        async for anchor in self._client.list(CONFIG_MAPS, namespace, metadata_only=True, labelSelector=names.ANCHOR):
            key = anchor["metadata"]["namespace"], annotations(anchor).get(names.RUN, "")
            if not anchor["metadata"].get("ownerReferences") and key[1]:
                with alone(anchor["metadata"]):
                    run = cluster.runs.get(key) or await self._client.get(RUNS, *key)
                    if run is None or run["metadata"]["uid"] != annotations(anchor).get(names.RUN_UID):
                        await self._client.delete(CONFIG_MAPS, *key_of(anchor), uid=anchor["metadata"]["uid"])
        if namespace:
            await self.hold_binding(namespace, recheck=True)
