"""Finds who owes the time that a dataset lacks, for `why`. It reads with the caller's own rights."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.dataset import DatasetStateSpec, spec_of_dataset_state
from dagwright.api.fields import Json, compact_json
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.run import PipelineRunStatus
from dagwright.api.timeline import LATEST, Timeline, moment_at, seconds
from dagwright.engine.datasets.coverage import coverage_of, lack_of
from dagwright.engine.datasets.windows import intervals_in
from dagwright.engine.schedule.dates import SECOND, shown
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


Lead = str | Command | Owed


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
        interval = next(intervals_in(timetable, Timeline.of(second, second + 1)))
        if pipeline["status"].get("paused"):
            yield f"its producer {name} is paused"
            yield Command(("dagwright", "resume", name), "")
        if interval.end > datetime.now(UTC):
            yield f"{name} writes that part of {dataset} in the run due at {shown(interval.end, timetable.zone)}"
        else:
            yield f"{name} writes that part of {dataset} in its run for {shown(interval.start, timetable.zone)}"
            yield Owed(name, interval.start)


async def _state(session: Session, name: str) -> DatasetStateSpec:
    state = await session.client.get(DATASET_STATES, session.namespace, name)
    return spec_of_dataset_state(state) if state else DatasetStateSpec()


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
    state, second = await _state(session, name), seconds(first)
    if (covered := coverage_of(state).covered).at(second):
        yield f"{name} covers {shown(first)} by now"
        return
    if owing := [producer for producer, each in state.producers.items() if lack_of(each).at(second)]:
        for producer in owing[:3]:
            async for lead in _of_producer(session, producer, name, second):
                yield lead
        return
    if state.producers:
        yield f"no schedule of {', '.join(state.producers)} has that time in an interval"
    later = covered.within(second, LATEST)
    end = shown(moment_at(later.bounds[0])) if later else "DATE"
    yield Command(
        ("dagwright", "dataset", "update", name, "--from", shown(first), "--to", end), "once it has that data"
    )


async def of_dataset(session: Session, name: str) -> AsyncIterator[Lead]:
    """Explains the first gap of a dataset, and what comes after the end of its coverage."""
    status, state = (await session.existing(DATASETS, name))["status"], await _state(session, name)
    yield f"{name} covers {status.get('coverage', 'none')}".replace("covers none", "covers nothing")
    if message := status.get("conditions", [{}])[0].get("message"):
        yield f"it {message}" if message.startswith("has ") else message
    for stale in status.get("stale", ())[:1]:
        yield f"it is stale from {stale['start']}; dagwright lineage {name} shows what is upstream"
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


async def of_staleness(session: Session, run: Json) -> AsyncIterator[Lead]:
    """Says so if the interval of a run that has read datasets is stale."""
    name, interval = run["spec"]["pipeline"], PipelineRunStatus.model_validate(run["status"]).data_interval
    pipeline = await session.client.get(PIPELINES, session.namespace, name) or {}
    stale = PipelineStatus.model_validate(pipeline.get("status", {})).packed_stale
    if interval and stale.at(seconds(interval.end - SECOND)):
        yield f"its interval is stale, as what it needs has been written again; dagwright lineage {name} shows where"
        date = shown(interval.start)
        words = "dagwright", "backfill", name, "--from", date, "--to", date, "--rerun", "stale", "--downstream"
        yield Command(
            words[: None if pipeline["status"].get("produces") else -1], "it waits for what is stale upstream"
        )
