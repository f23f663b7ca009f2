"""Serves the list of runs: first those in the cluster, and then those that only the store has."""

import contextlib
import re
from dataclasses import replace
from datetime import UTC
from typing import NamedTuple

from aiohttp import web

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.positions import END, digits_of, position_of
from dagwright.api.problems import Invalid
from dagwright.engine.schedule.dates import parse_end, parse_start
from dagwright.kube.client import RUNS
from dagwright.remote.history import Choice, cells_of, page_of, run_in
from dagwright.remote.session import of_pipeline
from dagwright.web.pages.lists import PAGE, Zones, listing, matches, newest_first, with_zones, words_searched
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
# The store finds runs by pipeline, state and date. For other words, one page looks at this many.
_SEARCHED = 500
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class _Stored(NamedTuple):
    rows: list[Json]
    older: str | None
    trouble: str | None
    # This is set if a search stopped before it had filled the page.
    searched: int | None


def _choice(visit: Visit, pipeline: str | None, zones: Zones) -> tuple[Choice, bool]:
    """Narrows the search as far as the store can. The flag tells whether words are left to look for."""
    state, words = visit.query.get("state"), words_searched(visit)
    choice, has_words = Choice(pipeline, [state] if state else (), before=visit.query.get("before", END)), False
    # A Pipeline that is gone has its dates shown in UTC.
    possible = {zones.get((visit.session.namespace, pipeline), UTC)} if pipeline else {UTC, *zones.values()}
    for word in words:
        with contextlib.suppress(Invalid):
            if _DAY.fullmatch(word):
                first = min(parse_start(word, (), zone) for zone in possible)
                last = max(parse_end(word, (), zone) for zone in possible)
                choice = replace(choice, after=digits_of(first), before=min(choice.before, digits_of(last) + END))
                has_words |= len(possible) > 1
                continue
        has_words = True
    return choice, has_words


async def _stored(visit: Visit, pipeline: str | None, live: list[Json], zones: Zones) -> _Stored:
    choice, has_words = _choice(visit, pipeline, zones)
    hidden = [run_in(row, row) for row in live]
    page = await page_of(visit.session, choice, _SEARCHED if has_words else PAGE, (), hidden=hidden)
    rows = (
        cells_of(run) | run["metadata"] | {"namespace": visit.namespace, "position": position_of(run)}
        for run, _ in reversed(page.runs)
    )
    found = [row for row in map(zones.added_to, rows) if matches(words_searched(visit), row)]
    edge = found[PAGE - 1]["position"] if found[PAGE:] else page.edge
    searched = _SEARCHED if has_words and page.edge and not found[PAGE:] else None
    return _Stored(found[:PAGE], edge and visit.with_query(before=edge, page=None), page.trouble, searched)


def _pipeline_in(visit: Visit) -> str | None:
    """Returns the one pipeline that is asked for, in its own field or by its label."""
    labels = (word.partition("=") for word in words_searched(visit))
    return visit.query.get("pipeline", "").strip() or next((v for k, _, v in labels if k == names.PIPELINE), None)


@listing(routes, "runs")
async def runs(visit: Visit) -> web.Response:
    phase, pipeline, stored = visit.query.get("state"), _pipeline_in(visit), None
    live, zones = await with_zones(visit, RUNS, labelSelector=of_pipeline(pipeline) if pipeline else "")
    words = words_searched(visit)
    rows = [row for row in live if matches(words, row) and phase in (None, "", row["Phase"] or "Queued")]
    shown, paging = visit.paged([] if "before" in visit.query else newest_first(rows), PAGE)
    if visit.namespace and not paging.later:
        stored = await _stored(visit, pipeline, live, zones)
    return await visit.page("runs", rows=shown, paging=paging, stored=stored, to_stored=visit.with_query(before=END))
