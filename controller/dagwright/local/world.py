"""Stands in for a cluster in a local run."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Awaited, PipelineRunStatus, RunPhase
from dagwright.api.state import PipelineStateSpec, Remembered
from dagwright.api.timeline import EARLIEST, moment_at
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.definition.outline import Outline, outline_of
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Decision, Facts, Pinned, World
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.local.environment import Sources
from dagwright.runner.protocol import TaskError


@dataclass
class LocalWorld(World):
    sources: Sources
    # These are the specs, with their bases merged in.
    pipelines: Mapping[str, Json]
    pools: Mapping[str, int]
    approved: Collection[str] = ()
    # The workspace is kept here, if it is to be kept.
    workspace: Path | None = None
    # This folder stands in for the store. Unless it is given, the run makes one among its own files.
    store: Path | None = None
    # And this one stands in for the namespace, if the run has imported tasks.
    objects: Path | None = None
    # This is what earlier runs of the Pipeline have left.
    past: PipelineStateSpec = field(default_factory=PipelineStateSpec)
    # For each Pipeline with `code`, this folder stands in for its repository.
    working_trees: Mapping[str, Path | None] = field(default_factory=dict)
    # These take the place of what `varsFrom` names.
    variables: Mapping[str, str] | None = None
    # These are the values of `state`, as JSON text.
    remembered: Mapping[str, str] = field(default_factory=dict)
    # This stands in for the Python of a task's image.
    python: str | None = None
    # A task's debugger finds the terminal at this address, and with `post_mortem` it stops where the task fails.
    debugger: str | None = None
    post_mortem: bool = False
    # These are the runs that runs have started.
    children: dict[str, Json] = field(default_factory=dict)
    _definitions: dict[str, tuple[Definition, Outline]] = field(default_factory=dict)

    def _keys_of(self, config_maps: list[str]) -> dict[str, str]:
        return {key: value for name in config_maps for key, value in self.sources.find("ConfigMap", name).items()}

    def _defined(self, pipeline: str) -> tuple[Definition, Outline]:
        if pipeline not in self._definitions:
            spec = self.pipelines[pipeline]
            definition = define(
                spec | {"files": self._keys_of(spec.get("filesFrom") or []) | (spec.get("files") or {})}
            )
            self._definitions[pipeline] = definition, outline_of(spec, definition)
        return self._definitions[pipeline]

    def definition(self, pipeline: str) -> Definition:
        """Returns the definition that this world's runs use. Raises Invalid or TaskError."""
        return self._defined(pipeline)[0]

    def admitted(self, run: Json) -> Facts:
        """Returns the facts of a PipelineRun that has just started. Raises Invalid or TaskError."""
        pipeline, now, uid = run["spec"]["pipeline"], datetime.now(UTC), str(uuid.uuid4())
        own = {"uid": uid, "creationTimestamp": now.isoformat(timespec="seconds")}
        metadata = {"name": f"{pipeline[:240].rstrip('.-')}-{uid[:5]}"} | own | run.get("metadata", {})
        # A local parent stops its children itself.
        metadata["annotations"] = {
            key: text for key, text in metadata.get("annotations", {}).items() if key != names.AWAITED
        }
        body, definition = run | {"metadata": metadata}, self.definition(pipeline)
        variables = self._keys_of(definition.spec.vars_from) if self.variables is None else self.variables
        pinned = Pinned(Revision("local", definition, variables))
        identity = replace(RunIdentity.of(body, f"local:{metadata['name']}"), created_at=now)
        facts = Facts(body, identity, PipelineRunStatus(), self, latest=pinned)
        decision = decide(facts, now)
        assert isinstance(decision, Decision)
        if decision.status.phase is not RunPhase.RUNNING:
            raise TaskError(str(decision.status.message))
        return facts.after(decision)

    def outline(self, pipeline: str) -> Outline | Hold:
        if pipeline not in self.pipelines:
            return Hold(
                Reason.PIPELINE_NOT_FOUND,
                f"the Pipeline {pipeline} is needed; give its file with --with, or use --mock",
            )
        return self._defined(pipeline)[1]

    def state(self) -> PipelineStateSpec:
        long_ago = moment_at(EARLIEST)
        values = {name: [Remembered(value=text, run="local", as_of=long_ago)] for name, text in self.remembered.items()}
        return self.past.model_copy(update={"remembered": self.past.remembered | values})

    def run(self, name: str) -> Json | None:
        return self.children.get(name)

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        if pool in self.pools and len(own_pods) >= max(self.pools[pool], 1):
            return Hold(Reason.WAITING_FOR_POOL, f"waiting for a slot in the pool {pool}", Awaited(pool=pool))
        return None

    def pod_setting(self) -> str:
        return "local"

    def approval(self, instance: Instance) -> Ended:
        if any({str(each), each.node.name} & set(self.approved) for each in (instance, *instance.ancestors)):
            return Ended(Outcome.SUCCEEDED, Reason.APPROVED, "approved on the command line")
        return Ended(
            Outcome.INVALID, "NotApproved", f"nobody can be asked in a local run; pass --approve {instance.node.name}"
        )
