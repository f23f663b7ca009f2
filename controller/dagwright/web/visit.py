"""Wraps one request: parses its query, reads from the cluster for it, and renders its page."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jinja2
from aiohttp import web

from dagwright import archive
from dagwright.api.fields import Json, compact_json
from dagwright.kube.client import Client, Resource
from dagwright.remote.session import Refusal, Session, table_of
from dagwright.remote.wording import detail_of, duration_of, seconds_of
from dagwright.web import formats
from dagwright.web.access import SESSION_COOKIE

T = TypeVar("T")
CLIENT = web.RequestKey("client", Client)
# A command needs these flags to reach the cluster, apart from the namespace.
FLAGS = web.AppKey("flags", str)
# The API server's cache answers in a fraction of the time. If it is behind, the page's watch says so at once.
_CACHED = {"resourceVersion": "0"}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dagwright.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals.update(url=formats.url, SIGNS=formats.SIGNS, zone=UTC)
_TEMPLATES.filters.update(
    {each.__name__: each for each in (formats.date, formats.ago, formats.markdown, formats.code, formats.indented)},
    in_words=formats.schedule_in_words,
    given_date=formats.given_date,
    zone_in=formats.zone_in,
    seconds=seconds_of,
    zip=zip,
    duration=duration_of,
    detail=detail_of,
)


def go_to(path: str) -> web.Response:
    """Redirects to the path if it is one of the dashboard's own, and otherwise to the home page."""
    return web.Response(status=303, headers={"Location": path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/"})


class Paging(NamedTuple):
    first: int
    last: int
    total: int
    earlier: str | None
    later: str | None


class Visit:
    def __init__(self, request: web.Request) -> None:
        self.request, self.query = request, request.query
        # None stands for all namespaces.
        self.namespace, self.name = request.match_info.get("namespace"), request.match_info.get("name", "")
        self._watches: list[Json] = []

    @property
    def client(self) -> Client:
        return self.request[CLIENT]

    @cached_property
    def session(self) -> Session:
        assert self.namespace
        return Session(self.client, self.namespace, f"{self.request.app[FLAGS]} -n {self.namespace}")

    def number(self, name: str) -> int | None:
        if not (text := self.query.get(name, "")):
            return None
        if not (text.isascii() and text.isdecimal() and len(text) < 10):
            raise Refusal(f"{name} must be a whole number of up to 9 digits, not {text!r}")
        return int(text)

    def with_query(self, **changes: object) -> str:
        kept = {key: value for key, value in self.query.items() if key != "token"}
        return self.request.rel_url.raw_path + formats.url(None, **(kept | changes))[1:]

    def paged(self, items: Sequence[T], size: int) -> tuple[Sequence[T], Paging]:
        page = min(self.number("page") or 1, max(1, -(-len(items) // size)))
        first, last = (page - 1) * size, min(page * size, len(items))
        earlier, later = (self.with_query(page=page + step) for step in (-1, 1))
        paging = Paging(first + 1, last, len(items), earlier if first else None, later if last < len(items) else None)
        return items[first:last], paging

    def _watch(self, resource: Resource, listed: Json, selectors: Json) -> None:
        since = listed["metadata"]["resourceVersion"]
        self._watches.append({"plural": resource.plural, "namespace": self.namespace, "since": since} | selectors)

    async def table(self, resource: Resource, **selectors: str) -> list[Json]:
        """Returns each row's cells by heading, with its metadata. The page is shown again when a row changes."""
        served = await table_of(self.client, resource, self.namespace, **selectors, **_CACHED)
        self._watch(resource, served, selectors)
        headings = [column["name"] for column in served["columnDefinitions"]]
        return [dict(zip(headings, row["cells"], strict=True)) | row["object"]["metadata"] for row in served["rows"]]

    async def listed(self, resource: Resource, **selectors: str) -> list[Json]:
        """Returns the matching objects. The page is shown again when one changes."""
        listed = await self.client.call("GET", resource.path(self.namespace), None, None, **selectors, **_CACHED)
        self._watch(resource, listed, selectors)
        found: list[Json] = listed["items"]
        return found

    async def one(self, resource: Resource) -> Json | None:
        if (found := await self.client.get(resource, self.namespace, self.name)) is None:
            return None
        # An object's own version may be too old to watch from, and a list's is not.
        return next(iter(await self.listed(resource, fieldSelector=f"metadata.name={self.name}")), found)

    async def page(self, template: str, *, http_status: int = 200, **values: Any) -> web.Response:
        known = {
            "visit": self,
            "ns": self.namespace,
            "name": self.name,
            "watches": compact_json(self._watches) if self._watches else "",
            "logged_in": SESSION_COOKIE in self.request.cookies,
            "has_archive": archive.is_configured(),
        }
        text = await asyncio.to_thread(_TEMPLATES.get_template(f"{template}.html").render, known | values)
        return web.Response(text=text, content_type="text/html", status=http_status)
