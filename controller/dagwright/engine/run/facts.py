"""Everything that a plan is made from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from dagwright.api.fields import Json
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus, Stop
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.siblings import Hold, Previous
from dagwright.engine.task.observations import Ended, Observation
from dagwright.engine.task.path import Instance
from dagwright.engine.templating.rendering import RunIdentity


@dataclass(frozen=True)
class Neighbour:
    """Another pipeline of the namespace."""

    # None if it is missing or not valid.
    outline: Outline | None
    state: PipelineStateSpec
    # The names and statuses of its unfinished runs.
    runs: Sequence[tuple[str, Json]]


class World(Protocol):
    """What lies outside the run. It answers at once from what is already known, and changes nothing in a cluster."""

    def neighbour(self, pipeline: str) -> Neighbour:
        """Raises TaskError where there is no way to know."""

    def has_pipeline(self, pipeline: str) -> bool: ...

    def child(self, name: str) -> Json | None:
        """The status of a run that this one started."""

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        """Why this run, which holds slots for those pods, cannot take one more."""

    def approval(self, task: str) -> Ended | None:
        """An answer that needs no request."""


@dataclass(frozen=True)
class Facts:
    run: RunIdentity
    definition: Definition
    variables: Mapping[str, str]
    status: PipelineRunStatus
    world: World
    # What became of open attempts, and of child runs that could not be created.
    observations: Mapping[Instance, Observation] = field(default_factory=dict)
    # The large outputs that unfinished tasks read, by the name of their ConfigMap.
    stored_outputs: Mapping[str, str] = field(default_factory=dict)
    requests: Sequence[Request] = ()
    # Set if the run is to be stopped from outside.
    halt: Stop | None = None
    # The run of the previous logical date, if a task depends on it.
    previous: Previous | None = None
    # Why a run that gave up its slot while it waited for the past cannot go on yet.
    hold: str | None = None
    # Endings that stand in for running a task.
    mocks: Mapping[str, Ended] = field(default_factory=dict)
    # The agenda, parsed outputs and lists of items, which the caller may keep from one plan to the next to save work.
    memo: dict[Any, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Plan:
    """To be carried out in this order: store the outputs, record the status, then create, spawn and stop."""

    store: Mapping[str, str]
    status: PipelineRunStatus
    create: list[Instance]
    spawn: list[Instance]
    stop: list[Instance]
    # For each pool, the priorities of what waits only for one of its slots.
    wants: Mapping[str, list[int]]
    wake_at: datetime | None
