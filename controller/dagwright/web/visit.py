"""Wraps one request: parses its query, reads from the cluster for it, and renders its page."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from dagwright import archive
from dagwright.api.fields import Json, compact_json
from dagwright.kube.client import RUNS, ApiError, Client, Resource
from dagwright.remote.logs import Log
from dagwright.remote.session import Refusal, Session, table_of
from dagwright.web import formats
from dagwright.web.access import SESSION_COOKIE, Denied, token_from_proxy
from dagwright.web.rendering import render
from dagwright.web.viewer import RIGHTS, Viewer

T = TypeVar("T")
VIEWER = web.RequestKey("viewer", Viewer)
# A command needs these flags to reach the cluster, apart from the namespace.
FLAGS = web.AppKey("flags", str)
# The API server's cache answers in a fraction of the time. If it is behind, the page's watch says so at once.
_CACHED = {"resourceVersion": "0"}
_HEADER_SECONDS = 3


def go_to(path: str) -> web.Response:
    """Redirects to the path if it is one of the dashboard's own, and otherwise to the home page."""
    return web.Response(status=303, headers={"Location": path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/"})


def is_socket(request: web.Request) -> bool:
    return request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"


class Paging(NamedTuple):
    first: int
    last: int
    total: int
    earlier: str | None
    later: str | None


class LiveLog(NamedTuple):
    # This is the id of the element that it is written into.
    id: str
    open: Callable[[], Awaitable[Log]]


class Visit:
    def __init__(self, request: web.Request) -> None:
        self.request, self.query = request, request.query
        # None stands for all namespaces.
        self.namespace, self.name = request.match_info.get("namespace"), request.match_info.get("name", "")
        # These keep the page current: it is shown again when a watch reports a change, and its log is followed.
        self.watches: list[Json] = []
        self.log: LiveLog | None = None
        # This says why the page could not be made.
        self.error = ""
        self._subject: Resource | None = None
        request[VISIT] = self

    @property
    def viewer(self) -> Viewer:
        return self.request[VIEWER]

    @property
    def client(self) -> Client:
        return self.viewer.client

    @property
    def is_live(self) -> bool:
        """An error is live too, so that it goes away with its cause."""
        return self.request.method == "GET" and bool(self.watches or (self.error and VIEWER in self.request))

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
        self.watches.append({"plural": resource.plural, "namespace": self.namespace, "since": since} | selectors)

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

    async def runs_by_phase(self, read: Callable[..., Awaitable[list[Json]]], condition: str) -> list[Json]:
        """Reads with `table` or `listed`. Kubernetes 1.30 cannot select by phase, so there all runs are returned."""
        try:
            return await read(RUNS, fieldSelector=f"status.phase{condition}")
        except ApiError as error:
            if error.code != 400:
                raise
            return await read(RUNS)

    async def one(self, resource: Resource) -> Json | None:
        """Returns the object that the address names. The page is shown again when it comes, changes or goes."""
        self._subject = self._subject or resource
        # An object's own version may be too old to watch from, and a list's is not.
        selector = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", self.name)
        found = await self.client.get(resource, self.namespace, self.name)
        listed = await self.listed(resource, fieldSelector=selector)
        return found and next(iter(listed), found)

    async def _may(self, right: str, subject: Resource | None) -> bool:
        """A role can allow changing some objects only, by their names."""
        needed = RIGHTS[right]
        is_named = needed.verb != "create" and needed.resource == subject
        return await self.viewer.may(needed, self.namespace, self.name * is_named)

    async def require(self, right: str) -> None:
        """Refuses a form before it is filled in, if sending it would be refused."""
        verb, resource, role = RIGHTS[right]
        if not await self._may(right, resource):
            raise Denied(
                f"{await self.viewer.name()} may not {verb} {resource.plural} in the namespace {self.namespace}; "
                f"that takes the role {role}"
            )

    async def _granted(self, right: str, namespaces: Collection[str]) -> Collection[str]:
        if self.namespace:
            return [self.namespace] if await self._may(right, self._subject) else []
        return await self.viewer.where(RIGHTS[right], namespaces)

    async def _about_viewer(self, namespaces: Collection[str]) -> Json:
        """Returns the viewer's name, and the namespaces in which they have each right. An error page does without."""
        with contextlib.suppress(*(ApiError, TimeoutError) if self.error else ()):
            async with asyncio.timeout(_HEADER_SECONDS if self.error else None):
                granted = asyncio.gather(*(self._granted(right, namespaces) for right in RIGHTS))
                user, where = await asyncio.gather(self.viewer.name(), granted)
                return {"user": user, "may": dict(zip(RIGHTS, where, strict=True))}
        return {}

    async def page(
        self, template: str, *, http_status: int = 200, namespaces: Collection[str] = (), **values: Any
    ) -> web.Response:
        """A list of all namespaces names in `namespaces` those for which it offers actions."""
        known = {
            "visit": self,
            "ns": self.namespace,
            "name": self.name,
            "watches": "" if is_socket(self.request) or self.log or self.error else compact_json(self.watches),
            "is_proxied": bool(token_from_proxy(self.request)),
            "has_cookie": SESSION_COOKIE in self.request.cookies,
            "has_archive": archive.is_configured(),
        } | (await self._about_viewer(namespaces) if VIEWER in self.request else {})
        text = await asyncio.to_thread(render, template, known | values)
        return web.Response(text=text, content_type="text/html", status=http_status)


# This is the visit that last worked on a request.
VISIT = web.RequestKey("visit", Visit)
