"""Turns what a run's tasks do into changes to the datasets that they produce.

A change is put in the run's outbox by the same write as its cause, and stays there until the dataset has taken it.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json, Key
from dagwright.api.run import Change, DataInterval, Phase, PipelineRunStatus, TaskStatus, Writing
from dagwright.api.timeline import moment_at
from dagwright.engine.datasets.windows import stands_for_its_interval, time_of_run
from dagwright.engine.definition.compile import Definition
from dagwright.engine.status.diff import changed_keys
from dagwright.engine.status.reasons import Reason

_NOT_BEGUN = Writing.model_construct()


def _step(before: Writing, tasks: Mapping[str, TaskStatus]) -> tuple[Writing, list[bool]]:
    """Returns how far the run now is with one dataset, and for each change on the way whether it is a success.

    The run has written the dataset once one of these tasks has succeeded, and all others have too or were skipped.
    """
    succeeded = [name for name, entry in tasks.items() if entry.phase is Phase.SUCCEEDED]
    is_active = any(entry.is_under_way for entry in tasks.values())
    is_disowned = any(entry.reason == Reason.MARKED_FAILED for entry in tasks.values())
    has_passed = bool(succeeded) and all(entry.phase in (Phase.SUCCEEDED, Phase.SKIPPED) for entry in tasks.values())
    # A task can also succeed with no moment in which it is under way.
    begins = not before.is_open and (is_disowned or not set(succeeded) <= set(before.succeeded))
    begins |= is_active and not before.is_active
    is_open = before.is_open or begins
    after = Writing(is_active=is_active, is_open=is_open and not has_passed, succeeded=succeeded)
    return after, [False] * begins + [True] * (is_open and has_passed)


def _interval(run: Json, status: PipelineRunStatus, definition: Definition) -> DataInterval | None:
    if not (definition.timetable and status.started_at and stands_for_its_interval(run, status, status.started_at)):
        return None
    start, end = map(moment_at, time_of_run(run, status, definition.timetable))
    return DataInterval(start=start, end=end)


def _touched(old: PipelineRunStatus, new: PipelineRunStatus, definition: Definition) -> Sequence[str]:
    if old.revision != new.revision:
        return list(definition.produces)
    tasks = (definition.tasks[name] for name in changed_keys(old.tasks, new.tasks))
    return list(dict.fromkeys(dataset for task in tasks for dataset in task.produces))


def with_changes(
    run: Json, old: PipelineRunStatus, new: PipelineRunStatus, definition: Definition, now: datetime
) -> PipelineRunStatus:
    """Returns the new status with the changes that the step from the old one makes."""
    if not (definition.produces and new.tasks and (touched := _touched(old, new, definition))):
        return new
    writes, changes, interval = dict(new.writes), list[Change](), _interval(run, new, definition)
    for dataset in touched:
        tasks = {name: new.tasks[name] for name in definition.produces[dataset]}
        writes[dataset], steps = _step(writes.get(dataset, _NOT_BEGUN), tasks)
        for is_written in steps if interval else filter(None, steps):
            number = new.changes + len(changes) + 1
            changes.append(Change(number=number, dataset=dataset, is_written=is_written, at=now, interval=interval))
    writes = {dataset: each for dataset, each in writes.items() if each != _NOT_BEGUN}
    update = {"writes": writes, "outbox": [*new.outbox, *changes], "changes": new.changes + len(changes)}
    return new.model_copy(update=update) if changes or writes != new.writes else new


def without_published(status: PipelineRunStatus, is_published: Callable[[Change], bool]) -> PipelineRunStatus:
    left = [change for change in status.outbox if not is_published(change)]
    return status if len(left) == len(status.outbox) else status.model_copy(update={"outbox": left})


def leaves_old_data(
    run: Json, status: PipelineRunStatus, definition: Definition, datasets: Callable[[Key], DatasetStateSpec]
) -> bool:
    """Tells whether the run has passed over a dataset in which an earlier run has written its interval."""
    if not definition.timetable:
        return False
    time, namespace = time_of_run(run, status, definition.timetable), run["metadata"]["namespace"]
    passed_over = (name for name in definition.produces if not status.writes.get(name, _NOT_BEGUN).succeeded)
    own = (datasets((namespace, name)).producers.get(run["spec"]["pipeline"]) for name in passed_over)
    return any(producer.covered.within(*time) for producer in own if producer)
