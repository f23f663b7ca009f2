"""What a local run has in place of a cluster."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.run.facts import Facts, Neighbour
from dagwright.engine.run.slots import WAITING_FOR_POOL
from dagwright.engine.run.verdict import started
from dagwright.engine.schedule.run_dates import dated
from dagwright.engine.schedule.siblings import Hold
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.local.environment import Sources
from dagwright.runner.protocol import TaskError


@dataclass
class LocalWorld:
    sources: Sources
    # The specs, with their bases merged in.
    pipelines: Mapping[str, Json]
    pools: Mapping[str, int]
    approved: Collection[str] = ()
    # Where the workspace is, if it is to be kept.
    workspace: Path | None = None
    # What stands in for the Python of a task's image.
    python: str | None = None
    # The statuses of runs that runs have started.
    children: dict[str, Json] = field(default_factory=dict)

    def _keys_of(self, config_maps: list[str]) -> dict[str, str]:
        return {key: value for name in config_maps for key, value in self.sources.find("ConfigMap", name).items()}

    def _definition(self, pipeline: str) -> Definition:
        spec = self.pipelines[pipeline]
        return define(spec | {"files": self._keys_of(spec.get("filesFrom") or []) | (spec.get("files") or {})})

    def facts_for(self, spec: Json, name: str | None = None, depth: int = 0) -> Facts:
        """A run that is ready for its first plan. Raises Invalid or TaskError."""
        definition, now, uid = self._definition(spec["pipeline"]), datetime.now(UTC), str(uuid.uuid4())
        run = {"metadata": {"creationTimestamp": now.isoformat(timespec="seconds")}, "spec": spec}
        status = started(
            dated(PipelineRunStatus(), run, definition.timetable, definition.zone),
            definition,
            spec.get("params", {}),
            now,
        )
        name = name or f"{spec['pipeline'][:240].rstrip('.-')}-{uid[:5]}"
        identity = RunIdentity(spec["pipeline"], name, uid, now, url=f"local:{name}", depth=depth)
        return Facts(identity, definition, self._keys_of(definition.spec.vars_from), status, self)

    def neighbour(self, pipeline: str) -> Neighbour:
        raise TaskError(f"the runs of {pipeline} are known only on a cluster; stand in for this task with --mock")

    def has_pipeline(self, pipeline: str) -> bool:
        if pipeline not in self.pipelines:
            raise TaskError(f"the Pipeline {pipeline} is needed; give its file with --with, or use --mock")
        return True

    def child(self, name: str) -> Json | None:
        return self.children.get(name)

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        if pool in self.pools and len(own_pods) >= max(self.pools[pool], 1):
            return Hold(WAITING_FOR_POOL, f"waiting for a slot in the pool {pool}")
        return None

    def approval(self, task: str) -> Ended:
        if task in self.approved:
            return Ended(Outcome.SUCCEEDED, "Approved", "approved on the command line")
        return Ended(Outcome.INVALID, "NotApproved", f"nobody can be asked in a local run; pass --approve {task}")
