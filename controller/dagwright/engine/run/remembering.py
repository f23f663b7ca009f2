"""Decides which remembered values a run reads, and whether its own take their place.

Each name keeps its past values, so that a run for an old date can read the one that was current then.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.names import digest
from dagwright.api.run import Phase, PipelineRunStatus, Recalled, Trigger
from dagwright.api.state import PipelineStateSpec, Remembered
from dagwright.engine.definition.compile import Definition

_ENTRY_BYTES = 110


def _date(run: Json, status: PipelineRunStatus) -> datetime | None:
    return status.logical_date if run["spec"].get("logicalDate") else None


def _without_own(entries: Sequence[Remembered], run: Json, date: datetime | None) -> Sequence[Remembered]:
    """A run that is repeated reads what it read the first time, and its value replaces the one that it saved then."""
    is_own = entries and (entries[-1].run == digest(run["metadata"]["uid"]) or (date and entries[-1].date == date))
    return entries[:-1] if is_own else entries


def _is_overtaken(entries: Sequence[Remembered], status: PipelineRunStatus, date: datetime) -> bool:
    """A run with no date does not overtake the schedule, which goes on from that run's value."""
    assert status.data_interval
    end, is_next = status.data_interval.end, status.trigger is Trigger.SCHEDULE
    is_next = is_next and all(each.date != date for each in entries)
    return any(each.date > date if each.date else not is_next and each.as_of >= end for each in entries)


def _recalled(entries: Sequence[Remembered], run: Json, status: PipelineRunStatus, now: datetime) -> Recalled:
    assert status.data_interval
    if date := _date(run, status):
        is_future = max(date, status.data_interval.end) > now and status.trigger is not Trigger.SCHEDULE
        if is_future or status.trigger is Trigger.BACKFILL or _is_overtaken(entries, status, date):
            earlier = [each for each in entries if each.as_of <= date and each.date != date]
            return Recalled(value=earlier[-1].value) if earlier else Recalled()
    savers = [each.run for each in entries[:-1]]
    if (own := digest(run["metadata"]["uid"])) in savers:
        return Recalled(value=entries[savers.index(own) - 1].value) if savers[0] != own else Recalled()
    entries = _without_own(entries, run, date)
    return Recalled(value=entries[-1].value, follows=entries[-1].run) if entries else Recalled(follows="")


def recalled(
    state: PipelineStateSpec, names: Iterable[str], run: Json, status: PipelineRunStatus, now: datetime
) -> dict[str, Recalled]:
    return {name: _recalled(state.remembered.get(name, ()), run, status, now) for name in names}


def to_remember(definition: Definition | None, old: PipelineRunStatus, new: PipelineRunStatus) -> dict[str, str]:
    """Returns the outputs of the tasks that have just succeeded, by name. A null leaves the value as it is."""
    values = {}
    for task, name in definition.remembers.items() if definition and new.tasks else ():
        before, entry = old.tasks.get(task), new.tasks[task]
        is_new = before is None or (before.phase, before.attempt) != (entry.phase, entry.attempt)
        may_move = name in new.state and new.state[name].follows is not None
        if is_new and may_move and entry.phase is Phase.SUCCEEDED and entry.output not in (None, "null", '""'):
            values[name] = str(entry.output)
    return values


def _thinned(entries: list[Remembered], room: int) -> list[Remembered]:
    """Drops the oldest values but the first, so that an old date reads an earlier value and never a later one."""
    size = sum(_ENTRY_BYTES + len(each.value.encode()) for each in entries)
    while size > room and len(entries) > 3:
        size -= _ENTRY_BYTES + len(entries.pop(1).value.encode())
    return entries


def with_values(
    state: PipelineStateSpec, values: Mapping[str, str], run: Json, status: PipelineRunStatus, now: datetime
) -> PipelineStateSpec:
    """Saves each value, unless another run has saved one since this run read it. Saving again changes nothing."""
    assert status.data_interval
    # A name that the Pipeline no longer has gives way when there are too many.
    unused = [name for name in state.remembered if name not in status.state]
    dropped = unused[: max(0, len(unused) + len(status.state) - limits.REMEMBERED_NAMES)]
    remembered, date = {k: v for k, v in state.remembered.items() if k not in dropped}, _date(run, status)
    for name, value in values.items():
        entries = _without_own(remembered.get(name, ()), run, date)
        if status.state[name].follows == (entries[-1].run if entries else ""):
            moments = (status.data_interval.end if date else now, date, *(each.as_of for each in entries[-1:]))
            as_of, uid = max(filter(None, moments)), digest(run["metadata"]["uid"])
            remembered[name] = [*entries, Remembered(value=value, run=uid, date=date, as_of=as_of)]
    room = limits.ALL_REMEMBERED_BYTES // max(len(remembered), 1)
    return state.model_copy(update={"remembered": {k: _thinned(list(v), room) for k, v in remembered.items()}})
