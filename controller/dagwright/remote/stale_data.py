"""Follows a stale interval upstream to the first pipeline that must run again, for `why`."""

from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial

from dagwright.api.fields import Json
from dagwright.api.needs import key_in
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.run import PipelineRunStatus
from dagwright.api.timeline import Timeline, moment_at, seconds
from dagwright.engine.datasets.coverage import coverage_of
from dagwright.engine.datasets.windows import Stretch, in_words, interval_at, time_of, window
from dagwright.engine.schedule.dates import SECOND, shown
from dagwright.kube.client import PIPELINES
from dagwright.remote.missing_data import Command, Further, Lead, Stale, leads, state_of
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, Session


async def _status(session: Session, pipeline: str) -> PipelineStatus:
    found = await session.client.get(PIPELINES, session.namespace, pipeline) or {}
    return PipelineStatus.model_validate(found.get("status", {}))


async def of_producers(session: Session, dataset: str, time: Stretch) -> AsyncIterator[Lead]:
    """Follows the first stale interval of each producer within that time."""
    for producer in list((await state_of(session, dataset)).producers)[:10]:
        if stale := (await _status(session, producer)).packed_stale.within(*time):
            async for lead in of_interval(session, producer, stale.bounds[0]):
                yield lead


async def _of_input(dataset: str, reader: str, time: Stretch, session: Session) -> AsyncIterator[Lead]:
    gaps = Timeline.of(*time) - coverage_of(await state_of(session, dataset)).covered
    further = leads(session, dataset, reader, moment_at(gaps.bounds[0])) if gaps else None
    async for lead in further or of_producers(session, dataset, time):
        yield lead


async def of_interval(session: Session, pipeline: str, second: int) -> AsyncIterator[Lead]:
    """Takes a second of the time that the pipeline is stale for. The fixes come in the order to carry them out."""
    try:
        outline = await outline_in(session, pipeline)
    except Refusal as refusal:
        yield str(refusal)
        return
    if not (timetable := outline.timetable):
        return
    interval = interval_at(timetable, second)
    date, status = shown(interval.start), await _status(session, pipeline)
    yield f"{pipeline} is stale for {shown(interval.start, timetable.zone)}, as what it needs has changed"
    for need in outline.needs:
        namespace, name = key_in(session.namespace, need.dataset)
        time = window(timetable, time_of(timetable, interval), need.seconds)
        yield Further(namespace, f"{name} for {in_words(*time)}", partial(_of_input, name, session.namespace, time))
    yield Stale(pipeline, interval.start)
    if outline.reruns_stale and status.paused:
        yield Command(("dagwright", "resume", pipeline), "it then runs that date again")
        return
    words = "dagwright", "backfill", pipeline, "--from", date, "--to", date, "--rerun", "stale"
    note = "unless whenStale does so first" if outline.reruns_stale else "it waits for what is stale upstream"
    yield Command((*words, *["--downstream"] * bool(status.produces)), note)


async def of_date(session: Session, pipeline: str, date: datetime) -> AsyncIterator[Lead]:
    """Takes the logical date at which a backfill of what is stale stands."""
    if timetable := (await outline_in(session, pipeline)).timetable:
        async for lead in of_interval(session, pipeline, time_of(timetable, timetable.interval_from(date))[0]):
            # The backfill is that fix.
            if not (isinstance(lead, Command) and lead.words[1:3] == ("backfill", pipeline)):
                yield lead


async def of_success(session: Session, run: Json) -> AsyncIterator[Lead]:
    """Says what a run went ahead without, and follows its interval if that is stale, or else its pipeline's first."""
    pipeline, status = run["spec"]["pipeline"], PipelineRunStatus.model_validate(run["status"])
    for read in status.reads:
        for unwritten in list(read.versions.combined(Timeline(), lambda version, _: version == 1).stretches())[:1]:
            yield f"it did not wait for {in_words(*unwritten)} of {read.dataset}, which is before that starts"
    if status.data_interval and (stale := (await _status(session, pipeline)).packed_stale):
        own = seconds(status.data_interval.end - SECOND)
        async for lead in of_interval(session, pipeline, own if stale.at(own) else stale.bounds[0]):
            yield lead
