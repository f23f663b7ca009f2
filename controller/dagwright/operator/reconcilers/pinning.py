"""From a new PipelineRun to one that is running, or to the reason that it is not."""

from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid, parse
from dagwright.api.run import PipelineRunSpec, PipelineRunStatus, RunPhase
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.definition.revision import Revision, revision_data
from dagwright.engine.run.verdict import in_phase, started
from dagwright.engine.schedule.run_dates import dated, previous_success
from dagwright.kube.cache import key_of
from dagwright.kube.client import CLAIMS, CONFIG_MAPS, RUNS, ApiError
from dagwright.operator.caches.catalog import Held
from dagwright.operator.caches.cluster import labels, pipeline_key
from dagwright.operator.services import Services
from dagwright.pods.manifest import workspace_claim

# ConfigMaps are not watched.
_RECHECK = timedelta(seconds=5)


class Admission:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster

    async def labelled(self, run: Json) -> Json:
        wanted = {
            names.PIPELINE: names.label_value(run["spec"]["pipeline"]),
            names.RUN: names.label_value(run["metadata"]["name"]),
        }
        return await self._cluster.stamped(RUNS, run, wanted)

    async def admit(self, run: Json, status: PipelineRunStatus) -> tuple[PipelineRunStatus, datetime | None]:
        """The status to go on with, and when to try again if the run is held."""
        services, pipeline, now = self._services, pipeline_key(run), self._cluster.now()
        try:
            spec = parse(PipelineRunSpec, run["spec"] | {"requests": None})
            if status.phase is None and labels(run).get(names.TRIGGER) not in ("schedule", "backfill"):
                await services.catalog.catch_up(pipeline)
            outline = services.catalog.runnable(pipeline)
            if status.logical_date is None:
                status = dated(status, run, outline.timetable, outline.zone)
            params = {} if status.tasks else resolve_params(outline.params, spec.params)
            if hold := services.run_slots.hold_on(run, outline):
                return await self._queued(
                    run, in_phase(status, RunPhase.QUEUED, hold.reason, hold.message, now), outline, params
                )
            services.run_slots.reserved.add(key_of(run))
            if status.tasks:
                # It was reopened, and goes on with what it has pinned.
                return status.model_copy(update={"phase": RunPhase.RUNNING, "started_at": now}), None
            revision, pinned = await self._pin_all(run, outline)
        except Invalid as invalid:
            return in_phase(status, RunPhase.FAILED, "InvalidSpec", str(invalid), now), None
        except Held as held:
            queued = in_phase(status, RunPhase.QUEUED, held.reason, held.message, now, stalled=True)
            return queued, now + _RECHECK if held.recheck else None
        assert status.logical_date
        success = previous_success(services.states.cached(pipeline), status.logical_date, outline.timetable)
        running = started(status, revision.definition, spec.params, now)
        return running.model_copy(update=pinned | {"previous_success": success}), None

    async def pin_latest(self, run: Json) -> tuple[Revision, Json]:
        """Raises Held."""
        await self._services.catalog.catch_up(pipeline_key(run))
        return await self._pin_all(run, self._services.catalog.runnable(pipeline_key(run)))

    async def _pin_all(self, run: Json, outline: Outline) -> tuple[Revision, Json]:
        """The revision, and the fields of status that refer to what was made."""
        revision = await self._pin(run["metadata"]["namespace"], outline)
        return revision, {"revision": revision.name, "workspace": await self._workspace(run, revision)}

    async def _queued(
        self, run: Json, status: PipelineRunStatus, outline: Outline, params: Json
    ) -> tuple[PipelineRunStatus, datetime | None]:
        """A run that is late while it queues needs a definition for its callback. It pins another when it starts."""
        if outline.late_after is None or status.revision:
            return status, None
        if (late_at := self._cluster.identity_of(run).created_at + outline.late_after) > self._cluster.now():
            return status, late_at
        revision = await self._pin(run["metadata"]["namespace"], outline)
        return status.model_copy(update={"revision": revision.name, "params": compact_json(params)}), None

    async def _keys_of(self, namespace: str, field: str, config_maps: list[str]) -> dict[str, str]:
        keys: dict[str, str] = {}
        for name in config_maps:
            found = await self._cluster.client.get(CONFIG_MAPS, namespace, name)
            if found is None or "binaryData" in found:
                trouble = "is missing" if found is None else "holds something that is not text"
                raise Held(
                    f"{field.title()}NotFound", f"{field}From names the ConfigMap {name}, which {trouble}", recheck=True
                )
            keys |= found.get("data", {})
        return keys

    async def _pin(self, namespace: str, outline: Outline) -> Revision:
        variables = await self._keys_of(namespace, "vars", outline.vars_from)
        files = await self._keys_of(namespace, "files", outline.files_from)
        try:
            revision = self._services.revisions.read(data := revision_data(outline.spec, variables, files))
            await self._services.revisions.pin(namespace, data)
        except (ApiError, Invalid) as error:
            if isinstance(error, ApiError) and not error.refused:
                raise
            raise Held("RevisionRefused", f"the definition could not be pinned: {error}", recheck=True) from None
        return revision

    async def _workspace(self, run: Json, revision: Revision) -> str | None:
        if (workspace := revision.definition.spec.workspace) is None:
            return None
        client, namespace = self._cluster.client, run["metadata"]["namespace"]
        claim = workspace_claim(self._cluster.identity_of(run), workspace)
        name: str = claim["metadata"]["name"]
        try:
            await client.create(CLAIMS, namespace, claim)
        except ApiError as error:
            if not await client.get(CLAIMS, namespace, name):
                raise Held("WorkspaceRefused", f"the workspace could not be made: {error}", recheck=True) from None
        return name
