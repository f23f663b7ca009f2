"""Keeps a tab current over one WebSocket, which carries each new version of its page, and its log.

A browser opens only six HTTP connections to a site, but many more WebSockets.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, MutableMapping
from itertools import count
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from dagwright.api import names
from dagwright.kube.client import PODS, RUNS, ApiError, Client, Resource
from dagwright.remote.identity import is_allowed
from dagwright.remote.session import Refusal, advice
from dagwright.web import log_views
from dagwright.web.access import SESSION_COOKIE
from dagwright.web.formats import sentence
from dagwright.web.visit import VIEWER, VISIT, LiveLog

# This has the tokens whose viewers have just logged out.
LOGGED_OUT = web.AppKey("logged_out", MutableMapping[str, bool])
# A page is made again after this many seconds with no change, as it tells how long ago things were.
_LONGEST_WAIT = 25
_RETRY = 2
_BEAT = 2
# Rights are checked on every beat while a log is followed, and otherwise on one in this many.
_BEATS_PER_CHECK = 5
_SILENCE = 5
# An API server that is starting refuses everyone for a moment, so a refusal is believed only after this many.
_REFUSALS = 3


class _Watch(BaseModel):
    plural: Literal["pipelines", "pipelineruns", "pipelinestates", "backfills", "pools", "datasets", "datasetstates"]
    namespace: str | None
    since: str
    label_selector: str = Field("", alias="labelSelector")
    field_selector: str = Field("", alias="fieldSelector")


_WATCHES = TypeAdapter(list[_Watch])
_MOST_WATCHES = 10


class _Tab:
    def __init__(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        self._request, self._socket, self._woken = request, socket, asyncio.Event()
        self._viewer = request.get(VIEWER)
        self._log: tuple[str, asyncio.Task[None]] | None = None
        self._trouble = self._silence = ""

    async def _send(self, **message: object) -> None:
        await self._socket.send_json(message | {"trouble": self._trouble or self._silence})

    async def _send_log(self, live: LiveLog) -> None:
        """Begins again with the end of the log whenever it has broken off."""
        is_told = False
        while True:
            try:
                log = await live.open()
                await self._send(log=live.id, text="", replaces=True)
                async for text in log_views.paced(log):
                    is_told = False
                    await self._send(log=live.id, text=text)
                return
            except (ApiError, Refusal) as error:
                if not is_told:
                    cause = advice(error) if isinstance(error, ApiError) else error
                    await self._send(log=live.id, text=f"\n[the log cannot be read now: {cause}]\n")
                is_told = True
            await asyncio.sleep(_RETRY)

    def follow(self, live: LiveLog | None) -> None:
        if self._log and not (live and live.id == self._log[0]):
            self._log[1].cancel()
            self._log = None
        if live and not self._log:
            self._log = live.id, asyncio.create_task(self._send_log(live))

    async def _wait(self, watches: list[_Watch], seconds: float) -> None:
        waits: list[asyncio.Task[object]] = [asyncio.create_task(self._woken.wait())]
        for each in watches[:_MOST_WATCHES]:
            selectors = {"labelSelector": each.label_selector, "fieldSelector": each.field_selector}
            assert self._viewer
            client, resource = self._viewer.client, Resource(names.API_VERSION, each.plural)
            waits.append(asyncio.create_task(client.next_change(resource, each.namespace, each.since, **selectors)))
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._woken.clear()
            for wait in waits:
                wait.cancel()

    async def keep_current(self, watches: list[_Watch], show: Callable[[], Awaitable[web.StreamResponse]]) -> None:
        """`watches` are those of the page that the tab has. Without any, it is sent a new one at once."""
        if watches and self._viewer:
            await self._wait(watches, _LONGEST_WAIT)
        shown, refusals = None, 0
        while True:
            self._request.pop(VISIT, None)
            began, response = time.monotonic(), await show()
            if not (isinstance(response, web.Response) and response.content_type == "text/html"):
                await self._socket.send_json({"reload": True})
                return
            visit, is_outage = self._request[VISIT], response.status == 429 or response.status >= 500
            refusals = refusals + 1 if response.status in (401, 403) else 0
            if is_outage or (0 < refusals < _REFUSALS and self._viewer):
                self._trouble = sentence(visit.error or "the cluster does not accept your login")
                await self._send()
                if refusals:
                    self.follow(None)
                await asyncio.sleep(_RETRY if is_outage else _RETRY / 4)
                continue
            self._trouble = ""
            await self._send(page=None if response.text == shown else response.text)
            shown = response.text
            self.follow(visit.log)
            if not visit.is_live:
                return
            await asyncio.sleep(max(0.2, (time.monotonic() - began) / 2))
            await self._wait(_WATCHES.validate_python(visit.watches), _SILENCE if visit.error else _LONGEST_WAIT)

    async def _has_rights(self, client: Client) -> bool:
        namespace = self._request.match_info.get("namespace")
        if self._log and not await is_allowed(client, "get", PODS, namespace, subresource="log"):
            return False
        return await is_allowed(client, "list", RUNS, namespace)

    async def beat(self) -> None:
        """Tells the tab that the dashboard is there, and whether the cluster is. A stream outlasts its rights."""
        had_rights = True
        for number in count(1):
            await asyncio.sleep(_BEAT)
            if self._request.cookies.get(SESSION_COOKIE) in self._request.app[LOGGED_OUT]:
                # The tab connects again, with whatever login its browser has by now.
                return
            if self._viewer and (self._log or self._silence or number % _BEATS_PER_CHECK == 0):
                has_rights, self._silence = had_rights, ""
                try:
                    async with asyncio.timeout(_SILENCE):
                        has_rights = await self._has_rights(self._viewer.client)
                except TimeoutError:
                    self._silence = "The cluster does not answer."
                except ApiError as error:
                    has_rights = has_rights and error.code != 401
                    self._silence = sentence(advice(error)) if error.is_outage else ""
                if had_rights and not has_rights:
                    self.follow(None)
                    self._woken.set()
                had_rights = has_rights
            await self._send()


async def _until_closed(socket: web.WebSocketResponse) -> None:
    async for _ in socket:
        pass


async def serve(request: web.Request, show: Callable[[], Awaitable[web.StreamResponse]]) -> web.WebSocketResponse:
    """`show` makes the page that the socket's address names. The tab first sends the watches that its page has."""
    await (socket := web.WebSocketResponse(max_msg_size=2**18)).prepare(request)
    tab, watches = _Tab(request, socket), list[_Watch]()
    with contextlib.suppress(ValidationError, TypeError, TimeoutError):
        watches = _WATCHES.validate_json(await socket.receive_str(timeout=_SILENCE))
    tasks = [*map(asyncio.create_task, (_until_closed(socket), tab.keep_current(watches, show), tab.beat()))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        with contextlib.suppress(ConnectionError):
            done.pop().result()
    finally:
        tab.follow(None)
        for task in tasks:
            task.cancel()
    await socket.close()
    return socket
