"""Has what the lists share: their two addresses, their search, and the time zone of each row."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, tzinfo

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.api.packing import unpacked
from dagwright.api.run import FINAL
from dagwright.engine.task.path import SECTIONS, Path
from dagwright.kube.client import PIPELINES, ApiError, Resource
from dagwright.web.formats import date, url, zone_in
from dagwright.web.pages import namespaces
from dagwright.web.visit import Visit, go_to

Page = Callable[[Visit], Awaitable[web.Response]]
PAGE = 50


def listing(routes: web.RouteTableDef, path: str) -> Callable[[Page], Page]:
    """Serves a list both for one namespace and for all."""

    def register(page: Page) -> Page:
        async def handle(request: web.Request) -> web.Response:
            visit = Visit(request)
            try:
                return await page(visit)
            except ApiError as error:
                if error.code != 403 or visit.namespace:
                    raise
            # Whoever may not see every namespace is taken to their own, or chooses among them.
            if len(own := await visit.viewer.namespaces()) == 1:
                return go_to(url(own[0], *filter(None, [path])))
            return await namespaces.choice(Visit(request), path)

        for prefix in ("", "/ns/{namespace}"):
            routes.get(f"{prefix}/{path}".rstrip("/") or "/")(handle)
        return page

    return register


def words_searched(visit: Visit) -> list[str]:
    """Labels may also be separated by commas, as for kubectl."""
    return re.sub(r"\s*==?\s*", "=", visit.query.get("q", "")).replace(",", " ").split()


def matches(words: Sequence[str], row: Json) -> bool:
    """Each word is part of the name or of a run's pipeline, a label written as key=value, or a run's day."""
    if not words:
        return True
    whole, named = (
        {f"{key}={value}" for key, value in row.get("labels", {}).items()},
        f"{row['name']} {row.get('Pipeline', '')}",
    )
    others = (word for word in words if word not in whole and word.lower() not in named)
    return all(word == date(row.get("Date"), row.get("zone", UTC))[:10] for word in others)


class Zones(dict[tuple[str, str], tzinfo]):
    """Has the time zone of each Pipeline, by namespace and name."""

    def added_to(self, row: Json) -> Json:
        return row | {"zone": self.get((row["namespace"], row["Pipeline"]), UTC)}


async def with_zones(visit: Visit, resource: Resource, **selectors: str) -> tuple[list[Json], Zones]:
    """Returns the rows of a table, each with the time zone of its Pipeline."""
    rows, of_pipelines = await asyncio.gather(visit.table(resource, **selectors), visit.table(PIPELINES))
    zones = Zones({(each["namespace"], each["name"]): zone_in(each["Schedule"]) for each in of_pipelines})
    return list(map(zones.added_to, rows)), zones


def newest_first(rows: Sequence[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: (row["creationTimestamp"], row.get("Date") or ""), reverse=True)


def live_entries(runs: Sequence[Json]) -> list[Json]:
    """Returns the entries of these runs that have not ended, each with its path and the metadata of its run."""
    return [
        {"run": run["metadata"], "path": Path(section, key)} | entry
        for run, status in ((run, unpacked(run["status"])) for run in runs)
        for section in SECTIONS
        for key, entry in status.get(section, {}).items()
        if entry["phase"] not in FINAL
    ]
