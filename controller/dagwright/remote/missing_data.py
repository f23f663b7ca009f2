"""Finds who owes the time that a dataset lacks, for `why`. It reads with the caller's own rights."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.dataset import DatasetStateSpec, spec_of_dataset_state
from dagwright.api.fields import compact_json
from dagwright.api.problems import suggestion
from dagwright.api.timeline import LATEST, moment_at, seconds
from dagwright.engine.datasets.coverage import coverage_of, lack_of
from dagwright.engine.datasets.windows import interval_at
from dagwright.engine.schedule.dates import shown
from dagwright.kube.client import DATASET_STATES, DATASETS, PIPELINES
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, Session


class Command(NamedTuple):
    """This is a fix, to be carried out in the namespace of the dataset."""

    words: tuple[str, ...]
    note: str


class Owed(NamedTuple):
    """The run of this logical date would cover what is lacking."""

    pipeline: str
    date: datetime


class Stale(NamedTuple):
    """The latest run of this logical date has left its interval stale."""

    pipeline: str
    date: datetime


class Further(NamedTuple):
    """The trail goes on in that namespace, with these leads."""

    namespace: str
    # This says what to ask its owners about.
    about: str
    leads: Callable[[Session], AsyncIterator["Lead"]]


Lead = str | Command | Owed | Stale | Further


async def _of_producer(session: Session, name: str, dataset: str, second: int) -> AsyncIterator[Lead]:
    if (pipeline := await session.client.get(PIPELINES, session.namespace, name)) is None:
        yield f"its producer {name} was deleted, and is waited for only for a minute"
        return
    try:
        timetable = (await outline_in(session, name)).timetable
    except Refusal as refusal:
        yield str(refusal)
        return
    if (ready := pipeline["status"].get("conditions", [{}])[0]).get("status") == "False":
        yield f"its producer {name} cannot run: {ready.get('message')}"
    elif timetable:
        interval = interval_at(timetable, second)
        if pipeline["status"].get("paused"):
            yield f"its producer {name} is paused"
            yield Command(("dagwright", "resume", name), "")
        if interval.end > datetime.now(UTC):
            yield f"{name} writes that part of {dataset} in the run due at {shown(interval.end, timetable.zone)}"
        else:
            yield f"{name} writes that part of {dataset} in its run for {shown(interval.start, timetable.zone)}"
            yield Owed(name, interval.start)


async def state_of(session: Session, name: str) -> DatasetStateSpec:
    state = await session.client.get(DATASET_STATES, session.namespace, name)
    return spec_of_dataset_state(state) if state else DatasetStateSpec()


async def _other_names(session: Session, name: str) -> list[str]:
    return [each for each in await session.names_of(DATASETS) if each != name][:2000]


async def leads(session: Session, name: str, reader: str, first: datetime) -> AsyncIterator[Lead]:
    """Takes the dataset's session, the namespace that needs it, and the first instant that it lacked."""
    dataset = await session.client.get(DATASETS, session.namespace, name)
    if reader != session.namespace and reader not in (shared := (dataset or {}).get("spec", {}).get("sharedWith", [])):
        yield f"{name} is not shared with {reader}" if dataset else f"{session.namespace} has no Dataset named {name}"
        patch = compact_json({"spec": {"sharedWith": [*shared, reader]}})
        if dataset:
            yield Command(
                ("kubectl", "patch", f"dwd/{name}", "--type=merge", "-p", patch), "or do that where it is kept"
            )
        return
    state, second = await state_of(session, name), seconds(first)
    if (covered := coverage_of(state).covered).at(second):
        yield f"{name} covers {shown(first)} by now"
        return
    if owing := [producer for producer, each in state.producers.items() if lack_of(each).at(second)]:
        for producer in owing[:3]:
            async for lead in _of_producer(session, producer, name, second):
                yield lead
        return
    for producer in (producer for producer, each in state.former.items() if each.unfinished.at(second)):
        yield f"{producer} began to write that time and never finished, and it no longer produces {name}"
    for producer, each in list(state.producers.items())[:3]:
        if not each.owes:
            yield f"its producer {producer} has no schedule, and so covers no interval"
        elif not each.owes.at(second):
            is_over = second > each.owes.bounds[0]
            edge = shown(moment_at(each.owes.bounds[is_over]))
            yield f"the schedule of {producer} {'ends' if is_over else 'starts'} at {edge}"
    if not (state.producers or state.updates) and (hint := suggestion(name, await _other_names(session, name))):
        yield f"nothing produces {name}{hint}"
    later = covered.within(second, LATEST)
    end = shown(moment_at(later.bounds[0])) if later else "DATE"
    yield Command(
        ("dagwright", "dataset", "update", name, "--from", shown(first), "--to", end), "once it has that data"
    )


async def of_dataset(session: Session, name: str) -> AsyncIterator[Lead]:
    """Explains the first gap of a dataset, and what comes after the end of its coverage."""
    status, state = (await session.existing(DATASETS, name))["status"], await state_of(session, name)
    yield f"{name} covers {status.get('coverage', 'none')}".replace("covers none", "covers nothing")
    if message := status.get("conditions", [{}])[0].get("message"):
        yield f"it {message}" if message.startswith("has ") else message
    for producer, each in state.producers.items():
        lacking = lack_of(each).within(each.covered.bounds[0], LATEST) if each.covered else lack_of(each)
        if not lacking:
            yield f"{producer} owes it no interval; see dagwright why {producer}"
        # With no start, a schedule owes all of the past.
        starts = [start for start, _ in lacking.stretches()]
        for second in dict.fromkeys(starts[:1] + starts[-1:]):
            async for lead in _of_producer(
                session, producer, name, second if second > 0 else seconds(datetime.now(UTC))
            ):
                yield lead
