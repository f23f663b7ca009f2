"""Starts sample runs of a Pipeline, and has the engine render their tasks. Nothing is executed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json
from dagwright.api.run import Phase, RunPhase, TaskStatus, Trigger
from dagwright.api.task import Task
from dagwright.engine.run.memory import change_to_state
from dagwright.engine.run.view import RunView
from dagwright.engine.schedule.run_dates import run_for
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.engine.task.instance import Instance, of_node
from dagwright.engine.task.outputs import Entries
from dagwright.local.world import LocalWorld
from dagwright.runner.airflow.xcoms import RETURN_VALUE, XCOMS
from dagwright.tasks.prepared import prepared_process

_HALF_A_YEAR, _DAY = timedelta(days=182), timedelta(days=1)
_STARTS_AFTER, _ENDS_AFTER = timedelta(seconds=7), timedelta(seconds=31)


@dataclass(frozen=True)
class Sample:
    interval: Interval
    trigger: Trigger

    @property
    def started_at(self) -> datetime:
        return self.interval.end + _STARTS_AFTER

    @property
    def finished_at(self) -> datetime:
        return self.interval.end + _ENDS_AFTER

    @property
    def dates(self) -> list[str]:
        """Returns the logical date, and the start and end of the interval."""
        return [
            each.astimezone(UTC).isoformat() for each in (self.interval.start, self.interval.start, self.interval.end)
        ]

    def to_json(self) -> Json:
        kind = "manual" if self.trigger is Trigger.MANUAL else "scheduled"
        times = {"startedAt": self.started_at.isoformat(), "finishedAt": self.finished_at.isoformat()}
        return dict(zip(("date", "start", "end"), self.dates, strict=True)) | times | {"kind": kind}


def samples_of(timetable: Timetable | None, now: datetime) -> list[Sample]:
    """Returns a first run, and two in a row half a year later, when the clocks may have changed."""
    if timetable is None:
        today = now.replace(hour=9, minute=30, second=0, microsecond=0) - _DAY
        return [Sample(Interval(date, date), Trigger.MANUAL) for date in (today - _HALF_A_YEAR, today)]
    if timetable.start and timetable.start == timetable.end:
        return [Sample(timetable.interval_from(timetable.first_tick_from(timetable.start)), Trigger.SCHEDULE)]
    last = timetable.latest_due(now - _DAY)
    before = timetable.interval_until(timetable.tick_before(last.end))
    first = timetable.latest_due(before.end - _HALF_A_YEAR)
    return [Sample(each, Trigger.SCHEDULE) for each in (first, before, last)]


def _output(instances: list[tuple[int, Json]]) -> Any:
    """Returns the output of a task whose instances pushed these XComs."""

    def of(pushed: Json) -> Any:
        result = pushed.get(RETURN_VALUE)
        is_plain = pushed.keys() <= {RETURN_VALUE, *(result if isinstance(result, dict) else ())}
        return result if is_plain else {XCOMS: pushed}

    return of(instances[0][1]) if instances and instances[0][0] < 0 else [of(pushed) for _, pushed in instances]


class _WithOutputs(RunView):
    """Gives the sample outputs also where no template names them."""

    def output(self, instance: Instance, entries: Entries | None = None) -> Any:
        return self.run.given["outputs"][instance.node.name]


@dataclass(frozen=True)
class SampleRun:
    """Its methods raise Invalid or TaskError."""

    view: RunView

    def _view(self, xcoms: Json, **given: object) -> RunView:
        view = self.view
        outputs = dict.fromkeys(view.definition.nodes) | {name: _output(each) for name, each in xcoms.items()}
        run, entry = replace(view.run, given={"outputs": outputs, **given}), TaskStatus(phase=Phase.RUNNING, attempt=1)
        return _WithOutputs(run, view.revision, view.status, view.stored, entries=lambda _: entry)

    def items(self, name: str, xcoms: Json) -> list[Any]:
        return self._view(xcoms).current_list(of_node(self.view.definition.nodes[name]))

    def native(self, name: str, xcoms: Json, **given: object) -> Task:
        return self._view(xcoms, **given).rendered(of_node(self.view.definition.nodes[name]))

    def arguments(self, name: str, xcoms: Json, **given: object) -> Json:
        """Returns what the runner is given for a task that runs as its Airflow class."""
        view, instance = self._view(xcoms, **given), of_node(self.view.definition.nodes[name])
        job = prepared_process(view, instance, view.rendered(instance)).job
        assert job
        return dict(job["python"]["kwargs"])


def runs_of(world: LocalWorld, pipeline: str, samples: list[Sample]) -> Iterator[SampleRun]:
    """Each run starts when the one before has succeeded. Raises Invalid or TaskError."""
    for number, sample in enumerate(samples):
        facts = world.admitted(run_for(pipeline, f"sample-{number}", sample.interval, sample.trigger))
        view, status = facts.view, facts.status.model_copy(update={"started_at": sample.started_at})
        yield SampleRun(RunView(replace(view.run, created_at=sample.interval.end), view.revision, status, view.stored))
        ended = status.model_copy(update={"phase": RunPhase.SUCCEEDED, "finished_at": sample.finished_at})
        change = change_to_state(
            facts.body, status, ended, view.definition, lambda _: DatasetStateSpec(), sample.finished_at
        )
        world.past = change(world.past) if change else world.past
