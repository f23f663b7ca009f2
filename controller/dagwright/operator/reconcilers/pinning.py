"""Pins a Pipeline for a run, with its variables and files, and makes the run's workspace."""

from collections.abc import Sequence
from functools import partial

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import Awaited
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.facts import Facts, Pinned
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.kube.client import CLAIMS, CONFIG_MAPS, ApiError
from dagwright.operator.caches.catalog import Held
from dagwright.operator.caches.cluster import pipeline_key
from dagwright.operator.reconcilers.deletion import ensure_anchor
from dagwright.operator.services import Services
from dagwright.pods.manifest import workspace_claim
from dagwright.pods.refusals import quota_in


class Pinning:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster

    async def pin(self, run: Json, *, to_run: bool) -> Pinned | Hold:
        """Only a run's first workspace is made here, and none if it needs the definition only for a callback."""
        catalog, pipeline, status = self._services.catalog, pipeline_key(run), run.get("status", {})
        is_first = to_run and not status.keys() & {"workspace", "freedWorkspaces"}
        if "tasks" in status:
            await catalog.catch_up(pipeline)
        await catalog.check(pipeline)
        try:
            revision = await self._revision(pipeline[0], catalog.runnable(pipeline))
            await self._catch_up_on_children(pipeline[0], revision)
            return Pinned(revision, await self._workspace(run, revision.definition) if is_first else None)
        except Held as held:
            return held.hold

    async def new_workspace(self, facts: Facts) -> str | Hold:
        assert facts.definition
        try:
            return str(await self._workspace(facts.body, facts.definition, facts.status.freed_workspaces))
        except Held as held:
            return held.hold

    async def _catch_up_on_children(self, namespace: str, revision: Revision) -> None:
        """Reads the Pipelines that the run will start. One that the watch has yet to show would fail its task."""
        calls = (node.task.run_pipeline for node in revision.definition.nodes.values())
        for name in sorted({call.pipeline for call in calls if call and "{{" not in call.pipeline}):
            if self._cluster.pipelines.get((namespace, name)) is None:
                await self._services.catalog.catch_up((namespace, name))

    async def _keys_of(self, namespace: str, field: str, reason: Reason, config_maps: list[str]) -> dict[str, str]:
        keys: dict[str, str] = {}
        for name in config_maps:
            found = await self._cluster.client.get(CONFIG_MAPS, namespace, name)
            if found is None or "binaryData" in found:
                trouble = "is missing" if found is None else "holds something that is not text"
                awaited = Awaited(config_map=name) if found is None else None
                raise Held(Hold(reason, f"{field} names the ConfigMap {name}, which {trouble}", awaited, recheck=True))
            keys |= found.get("data", {})
        return keys

    async def _revision(self, namespace: str, outline: Outline) -> Revision:
        variables = await self._keys_of(namespace, "varsFrom", Reason.VARS_NOT_FOUND, outline.vars_from)
        files = await self._keys_of(namespace, "filesFrom", Reason.FILES_NOT_FOUND, outline.files_from)
        try:
            revision = await self._services.revisions.of(namespace, outline, variables, files)
            pin = partial(self._services.revisions.pin, namespace, revision)
            await self._services.quotas.with_room(namespace, revision.name, pin)
        except (ApiError, Invalid) as error:
            if isinstance(error, ApiError) and not error.refused:
                raise
            message = f"the definition could not be pinned: {error}"
            raise Held(Hold(Reason.REVISION_REFUSED, message, quota_in(message), recheck=True)) from None
        return revision

    async def _workspace(self, run: Json, definition: Definition, freed: Sequence[str] = ()) -> str | None:
        if (workspace := definition.spec.workspace) is None:
            return None
        quotas, namespace = self._services.quotas, run["metadata"]["namespace"]
        claim = workspace_claim(self._cluster.identity_of(run), workspace, freed)
        name: str = claim["metadata"]["name"]
        try:
            if definition.outlasts_deletion:
                claim["metadata"]["ownerReferences"] = [await ensure_anchor(self._cluster, quotas, run)]
            await quotas.create(CLAIMS, namespace, claim)
        except ApiError as error:
            if error.code == 429:
                raise
            if not await self._cluster.client.get(CLAIMS, namespace, name):
                message = f"the workspace could not be made: {error}"
                raise Held(Hold(Reason.WORKSPACE_REFUSED, message, quota_in(message), recheck=True)) from None
        return name
