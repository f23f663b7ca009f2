"""Describes all that goes into a decision, and all that comes out of one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.api.run import Change, PipelineRunStatus
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.datasets.coverage import EVERYTHING, Coverage
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.view import RunView
from dagwright.engine.schedule.siblings import Previous
from dagwright.engine.schedule.timetable import Timetable
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Sighting
from dagwright.engine.task.outputs import Stored
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.runner.protocol import TaskError


class Neighbour(NamedTuple):
    """A neighbour is another pipeline of the namespace."""

    # This is None if it is missing or not valid.
    outline: Outline | None
    state: PipelineStateSpec
    unfinished_runs: Sequence[Json]


class Shared(NamedTuple):
    """Tells what the other runs of the namespace have of a commit or an environment."""

    # These are the output of the latest preparation of it that has succeeded, and the name of its run.
    output: str | None = None
    made_by: str | None = None
    # These are the pipeline and the name of a run that is building it.
    building: tuple[str, str] | None = None


class World:
    """Answers at once, and with no side effect, what lies outside the run. This base class knows no cluster."""

    def outline(self, pipeline: str) -> Outline | Hold:
        """Returns the outline of a Pipeline that can be run, or why it cannot."""
        return Hold(Reason.PIPELINE_NOT_FOUND, f"there is no Pipeline named {pipeline!r}")

    def neighbour(self, pipeline: str) -> Neighbour:
        raise TaskError(f"the runs of {pipeline} are known only on a cluster; stand in for this task with --mock")

    def state(self) -> PipelineStateSpec:
        return PipelineStateSpec()

    def run(self, name: str) -> Json | None:
        """Returns another PipelineRun, such as a child or the parent."""
        return None

    def backfill(self) -> Json | None:
        """Returns the unfinished Backfill that made the run."""
        return None

    def is_paused(self) -> bool:
        return False

    def coverage(self, dataset: str) -> Coverage | None:
        """Returns what a dataset covers, or None if it is of another namespace and not shared with this one."""
        return EVERYTHING

    def is_published(self, change: Change) -> bool:
        """Tells whether a dataset has taken this change from the run's outbox."""
        return True

    def run_slot_hold(self) -> Hold | None:
        """Returns why the other runs of the pipeline keep this one from going on."""
        return None

    def deadlock(self) -> Sequence[str]:
        """Returns the runs that hold the slot of this queued child, if they will never give it up."""
        return ()

    def previous(self, date: datetime, timetable: Timetable | None) -> Previous | None:
        """Returns the run of the logical date before this one."""
        return None

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        """Returns why this run, which holds slots for those pods, cannot take one more."""
        return None

    def store_trouble(self) -> str | None:
        """Returns why the store cannot be used now. It is None if there is none to wait for."""
        return None

    def pod_setting(self) -> str | None:
        """Returns a hash of what all pods get from the controller, or None if no store keeps what they make."""
        return None

    def pod_template(self) -> Json:
        """Returns the template that every task's own is merged over."""
        return {}

    def has_room_to_spare(self) -> bool:
        """Tells whether pods may stand idle, as no work has lacked quota or a node of late."""
        return False

    def can_hand_over(self) -> bool:
        """Tells whether a pod that is started ahead is likely to get its job."""
        return False

    def shared(self, name: str) -> Shared:
        return Shared()

    def approval(self, instance: Instance) -> Ended | None:
        """Returns an answer that needs no request."""
        return None


class Pinned(NamedTuple):
    revision: Revision
    # This names the PersistentVolumeClaim.
    workspace: str | None = None


@dataclass(frozen=True)
class Facts:
    # This is the PipelineRun. Its status is not read.
    body: Json
    run: RunIdentity
    status: PipelineRunStatus
    world: World = field(default_factory=World)
    # This is what `status.revision` names, or why that could not be read.
    revision: Revision | str | None = None
    # This answers NeedsPin.
    latest: Pinned | Hold | None = None
    # This tells what became of open attempts by the name of the pod, and of refused children by that of the run.
    observations: Mapping[str, Sighting] = field(default_factory=dict)
    stored: Stored = field(default_factory=dict)
    # The API server has just refused to create these ConfigMaps, with these answers.
    refused: Mapping[str, str] = field(default_factory=dict)
    # These endings stand in for running a task. With the key `*`, callbacks do not run either.
    mocks: Mapping[str, Ended] = field(default_factory=dict)
    cache: RunCache = field(default_factory=RunCache, compare=False)
    # This answers NeedsWorkspace with the name of a PersistentVolumeClaim.
    new_workspace: str | Hold | None = None

    def after(self, decision: "Decision") -> "Facts":
        """Returns the facts once that decision has been recorded."""
        stored = {**self.stored, **decision.store} if decision.store else self.stored
        return replace(self, status=decision.status, revision=decision.revision or self.revision, stored=stored)

    @property
    def definition(self) -> Definition | None:
        return self.revision.definition if isinstance(self.revision, Revision) else None

    @property
    def view(self) -> RunView:
        assert isinstance(self.revision, Revision)
        return RunView(self.run, self.revision, self.status, self.stored, self.cache)


@dataclass(frozen=True)
class Reservations:
    """The caller must note these with nothing awaited since the decision, so that no other run takes the same."""

    run_slot: bool = False
    # For each pool, these are the pods that hold its slots, and the priorities of what waits only for one.
    # Both are None if the decision did not get as far as giving out slots.
    pods: Mapping[str, Collection[str]] | None = None
    wants: Mapping[str, list[int]] | None = None


@dataclass(frozen=True)
class Decision:
    """A decision is carried out in this order: store the ConfigMaps, record the status, and then act."""

    status: PipelineRunStatus
    # This is what the new status has pinned.
    revision: Revision | None = None
    store: Mapping[str, str] = field(default_factory=dict)
    # These get a pod or a child run.
    create: Sequence[Instance] = ()
    # Their pods or child runs are to be stopped.
    stop: Sequence[Instance] = ()
    # These are requests to add to child runs, by the run's name.
    ask: Mapping[str, Json] = field(default_factory=dict)
    reservations: Reservations = Reservations()
    # The next decision needs an observation of each of these attempts. It is None if they were not looked at.
    open: Sequence[Instance] | None = None
    # The run is to be decided again when anything happens to one of these pipelines, and at this time.
    subscriptions: Collection[str] = ()
    wake_at: datetime | None = None
    # Work is left, so `decide` is to be called again at once. One that only starts pods can be joined to it.
    is_partial: bool = False
    # These get the pod that their entry has reserved.
    start_ahead: Sequence[Instance] = ()
