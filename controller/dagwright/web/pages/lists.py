"""Has what the lists share: their two addresses, their search, and the time zone of each row."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, tzinfo

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, ApiError, Resource
from dagwright.web.formats import date, url, zone_in
from dagwright.web.pages.login import user_of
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
            # Whoever may not see every namespace is taken to their own.
            user = (await user_of(visit.client)).split(":")
            if own := user[2] if user[:2] == ["system", "serviceaccount"] else visit.client.own_namespace:
                return go_to(url(own, *filter(None, [path])))
            return await visit.page("namespace")

        for prefix in ("", "/ns/{namespace}"):
            routes.get(f"{prefix}/{path}".rstrip("/") or "/")(handle)
        return page

    return register


def matches(visit: Visit, row: Json) -> bool:
    """Each word is part of the name, a label written as key=value, or a run's day."""
    whole = {f"{key}={value}" for key, value in row.get("labels", {}).items()}
    words = [word for word in visit.query.get("q", "").split() if word not in whole and word.lower() not in row["name"]]
    return all(word == date(row.get("Date"), row.get("zone", UTC))[:10] for word in words)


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
