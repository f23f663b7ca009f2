"""Lists datasets, and shows one with a calendar of what is covered, missing and stale."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import reduce

from aiohttp import web

from dagwright.api.dataset import DatasetStateSpec, spec_of_dataset_state
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.problems import Invalid
from dagwright.api.timeline import NOTHING, Timeline, moment_at
from dagwright.engine.datasets.report import spec_of
from dagwright.engine.datasets.windows import interval_at, time_of
from dagwright.engine.schedule.dates import parse_zone
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.client import DATASET_STATES, DATASETS
from dagwright.remote.lineage import read_lineage
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal
from dagwright.web import coverage, months
from dagwright.web.pages.calendar import month_in, months_around
from dagwright.web.pages.lists import PAGE, listing, matches, words_searched
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_MONTHS = 3
_STRETCHES = 50
_STATES: dict[str, Callable[[Json], object]] = {
    "Overdue": lambda row: row["Freshness"] == "Overdue",
    "Stale": lambda row: row["Stale from"],
}


@listing(routes, "datasets")
async def datasets(visit: Visit) -> web.Response:
    everything, words = await visit.table(DATASETS), words_searched(visit)
    has_state = _STATES.get(visit.query.get("state", ""), bool)
    shown, paging = visit.paged([row for row in everything if matches(words, row) and has_state(row)], PAGE)
    return await visit.page("datasets", rows=shown, paging=paging, states=_STATES, any_at_all=bool(everything))


async def _timetables(visit: Visit, producers: list[str]) -> dict[str, Timetable]:
    found = {}
    for name in producers:
        with contextlib.suppress(Refusal):
            if timetable := (await outline_in(visit.session, name)).timetable:
                found[name] = timetable
    return found


def _zone(dataset: Json, timetables: dict[str, Timetable]) -> tzinfo:
    """Days are in the Dataset's own zone if it names one, and else in that of a producer."""
    with contextlib.suppress(Invalid):
        if "timeZone" in dataset["spec"]:
            return parse_zone(spec_of(dataset).time_zone, ())
    return next((each.zone for each in timetables.values()), UTC)


def _stretches(times: coverage.Times, timetables: dict[str, Timetable]) -> list[Json]:
    """Returns the latest stretches that are missing or stale, each with the dates that its producers would run."""
    found = [
        (*each, word)
        for word, time in (("Missing", times.missing), ("Stale", times.stale))
        for each in time.stretches()
    ]
    return [
        {"state": word, "start": moment_at(start), "end": moment_at(end)}
        | {
            "backfills": {
                name: {
                    "from": interval_at(each, start).start.isoformat(),
                    "to": interval_at(each, end - 1).start.isoformat(),
                }
                for name, each in timetables.items()
            }
        }
        for start, end, word in sorted(found, reverse=True)[:_STRETCHES]
    ]


@routes.get("/ns/{namespace}/datasets/{name}")
async def dataset(request: web.Request) -> web.Response:
    visit, now = Visit(request), datetime.now(UTC)
    found, known = await visit.one(DATASETS), await read_lineage(visit.session)
    key = visit.session.namespace, visit.name
    related: Json = {"producers": known.graph.producers.get(key, []), "readers": known.graph.readers.get(key, [])}
    if not (found or any(related.values())):
        found = await visit.session.existing(DATASETS, visit.name)
    if not found:
        return await visit.page("dataset", dataset=None, **related)
    state = spec_of_dataset_state(stored) if (stored := await visit.one(DATASET_STATES)) else DatasetStateSpec()
    timetables = await _timetables(visit, [name for _, name in related["producers"]])
    statuses = (PipelineStatus.model_validate(known.pipelines[each]) for each in related["producers"])
    stale = reduce(Timeline.__or__, (each.packed_stale for each in statuses), NOTHING)
    due = {name: time_of(each, each.latest_due(now))[1] for name, each in timetables.items()}
    created_at = datetime.fromisoformat(found["metadata"]["creationTimestamp"])
    times, zone = await asyncio.to_thread(coverage.times_of, state, stale, due, created_at), _zone(found, timetables)
    last = max((each.bounds[-1] - 1 for each in times if each), default=None)
    month = month_in(visit, (now if last is None else moment_at(last)).astimezone(zone).date())
    sheet = months.months_until(month, _MONTHS)
    days = coverage.seconds_by_day(times, (day for _, weeks in sheet for week in weeks for day in week if day), zone)
    shown: Json = {
        "sheet": sheet if any(times) else None,
        "days": days,
        "stretches": _stretches(times, timetables),
        "zone": zone,
    }
    return await visit.page("dataset", dataset=found, **related, **shown, **months_around(visit, month, _MONTHS))
