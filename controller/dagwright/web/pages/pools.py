"""Lists pools with the tasks that hold their slots and those that wait, also for a Pool that is missing."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web

from dagwright.api.fields import Json, Key
from dagwright.kube.cache import key_of
from dagwright.kube.client import POOLS
from dagwright.remote.session import Missing
from dagwright.web.pages.lists import PAGE, listing, live_entries
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_TASKS = 200


@dataclass
class _Use:
    key: Key
    # This is None if there is no Pool of that name.
    pool: Json | None = None
    holders: list[Json] = field(default_factory=list)
    waiting: list[Json] = field(default_factory=list)


async def _uses(visit: Visit) -> dict[Key, _Use]:
    pools, runs = await asyncio.gather(visit.listed(POOLS), visit.runs_by_phase(visit.listed, "=Running"))
    uses = {key_of(pool): _Use(key_of(pool), pool) for pool in pools}
    runs.sort(key=lambda run: run["metadata"]["creationTimestamp"])
    for entry in await asyncio.to_thread(live_entries, runs):
        if name := entry.get("pool") or entry.get("waitsFor", {}).get("pool"):
            use = uses.setdefault(key := (entry["run"]["namespace"], name), _Use(key))
            (use.holders if "pool" in entry else use.waiting).append(entry)
    return uses


@listing(routes, "pools")
async def pools(visit: Visit) -> web.Response:
    missing_first = sorted((await _uses(visit)).values(), key=lambda use: (use.pool is not None, use.key))
    shown, paging = visit.paged(missing_first, PAGE)
    return await visit.page("pools", rows=shown, paging=paging)


@routes.get("/ns/{namespace}/pools/{name}")
async def pool(request: web.Request) -> web.Response:
    visit = Visit(request)
    if (use := (await _uses(visit)).get((visit.session.namespace, visit.name))) is None:
        raise Missing(f"there is no pool {visit.name!r} in the namespace {visit.namespace}, and nothing waits for it")
    shown, paging = visit.paged([*use.holders, *use.waiting], _TASKS)
    return await visit.page("pool", use=use, rows=shown, paging=paging)
