"""Serves the front page: what needs a person, and then the list of pipelines."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime

from aiohttp import web

from dagwright.api import names
from dagwright.api.fields import Json, Key
from dagwright.api.problems import Invalid
from dagwright.api.state import PipelineStateSpec, spec_of_state
from dagwright.kube.client import BACKFILLS, DATASETS, PIPELINES, RUNS, STATES, ApiError
from dagwright.web import attention
from dagwright.web.attention import KINDS, Concern, ending_order
from dagwright.web.pages.lists import PAGE, listing, matches, words_searched
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_STRIP = 12
_OF_EACH_KIND = 5
_STATES: dict[str, Callable[[Json], object]] = {
    "Running": lambda row: row["is_running"],
    "Succeeded": lambda row: row["last"] and row["last"]["Phase"] == "Succeeded" and "Failed" not in row["concerns"],
    "Scheduled": lambda row: row["Next run"],
    "Paused": lambda row: row["Paused"],
    "Invalid": lambda row: row["Ready"] == "False",
}


def _key(row: Json) -> Key:
    return row["namespace"], row["name"]


async def _runs_of(visit: Visit, pipelines: Collection[Key]) -> dict[Key, list[Json]]:
    wanted = {names.label_value(name) for _, name in pipelines}
    selector = f"{names.PIPELINE} in ({','.join(sorted(wanted))})" if len(wanted) <= PAGE else ""
    runs = defaultdict(list)
    for run in await visit.table(RUNS, labelSelector=selector) if wanted else ():
        runs[run["namespace"], run["Pipeline"]].append(run)
    return {key: runs[key] for key in pipelines}


async def _state_of(visit: Visit, pipeline: Key) -> PipelineStateSpec:
    try:
        state = await visit.client.get(STATES, *pipeline)
        return spec_of_state(state) if state else PipelineStateSpec()
    except Invalid:
        return PipelineStateSpec()


async def _datasets(visit: Visit) -> list[Json]:
    try:
        return await visit.table(DATASETS)
    except ApiError as error:
        # A role may be from before there were datasets.
        if error.code != 403:
            raise
        return []


async def _overview(visit: Visit) -> tuple[list[Json], list[Json], list[Concern]]:
    """Returns the pipelines, the runs that have not succeeded, and what needs a person."""
    unsettled, now = visit.runs_by_phase(visit.table, "!=Succeeded"), datetime.now(UTC)
    pipelines, runs, datasets, backfills = await asyncio.gather(
        visit.table(PIPELINES), unsettled, _datasets(visit), visit.table(BACKFILLS)
    )
    failing = {(run["namespace"], run["Pipeline"]) for run in runs if run["Phase"] == "Failed"}
    of_failing = await _runs_of(visit, failing & set(map(_key, pipelines)))
    in_doubt = [key for key, own in of_failing.items() if attention.needs_its_state(own, now)]
    states: dict[Key, PipelineStateSpec] = {}
    for start in range(0, len(in_doubt), PAGE):
        batch = in_doubt[start : start + PAGE]
        states |= dict(zip(batch, await asyncio.gather(*(_state_of(visit, key) for key in batch)), strict=True))
    failures = {
        key: attention.open_failures(own, states.get(key, PipelineStateSpec()), now) for key, own in of_failing.items()
    }
    return pipelines, runs, attention.concerns_of(pipelines, runs, failures, datasets, backfills, now)


async def _add_runs(visit: Visit, pipelines: Sequence[Json]) -> None:
    runs = await _runs_of(visit, list(map(_key, pipelines)))
    for row in pipelines:
        own = [run | {"Phase": run["Phase"] or "Queued"} for run in runs[_key(row)]]
        row["runs"] = sorted(own, key=lambda run: (run["Date"] or run["creationTimestamp"], ending_order(run)))[
            -_STRIP:
        ]
        row["last"] = max((run for run in own if run.get("Finished")), key=ending_order, default=None)


@listing(routes, "")
async def front(visit: Visit) -> web.Response:
    (everything, runs, concerns), state, words = (
        await _overview(visit),
        visit.query.get("state", ""),
        words_searched(visit),
    )
    running = {(run["namespace"], run["Pipeline"]) for run in runs if run["Phase"] in (None, "Queued", "Running")}
    by_pipeline: defaultdict[tuple[str, str | None], dict[str, Concern]] = defaultdict(dict)
    for concern in concerns:
        by_pipeline[concern.namespace, concern.pipeline].setdefault(concern.kind, concern)
    rows = [row for row in everything if matches(words, row)]
    for row in rows:
        row["concerns"], row["is_running"] = by_pipeline.get(_key(row), {}), _key(row) in running
    if state == "Succeeded":
        await _add_runs(visit, rows)
    if state in KINDS or state in _STATES:
        rows = [row for row in rows if (state in row["concerns"] if state in KINDS else _STATES[state](row))]
    shown, paging = visit.paged(rows, PAGE)
    if state != "Succeeded":
        await _add_runs(visit, shown)
    first = [each for kind in KINDS for each in [each for each in concerns if each.kind == kind][:_OF_EACH_KIND]]
    return await visit.page(
        "pipelines",
        rows=shown,
        paging=paging,
        states=(*KINDS, *_STATES),
        any_at_all=bool(everything),
        concerns=None if words or state or paging.earlier else first,
        counts=Counter(each.kind for each in concerns),
        namespaces={row["namespace"] for row in shown},
    )


@listing(routes, "attention")
async def needing_a_person(visit: Visit) -> web.Response:
    _, _, concerns = await _overview(visit)
    shown, paging = visit.paged([each for each in concerns if visit.query.get("kind", each.kind) == each.kind], PAGE)
    return await visit.page("attention", concerns=shown, paging=paging, counts=Counter(each.kind for each in concerns))
