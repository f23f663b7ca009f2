"""Turns one request into one run. A request with no right token costs no call to the API server."""

import asyncio
import contextlib
import logging
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import BasicAuth, web
from aiolimiter import AsyncLimiter
from cachetools import LRUCache

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.state import PipelineStateSpec, spec_of_state
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.triggers import events
from dagwright.engine.triggers.webhook import accepts, event_in_request, is_known_token
from dagwright.kube.cache import Key
from dagwright.kube.client import RUNS, STATES, ApiError
from dagwright.operator.allocators.threads import Threads
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster

log = logging.getLogger(__name__)

_WITH_SECRETS = ("authorization", "proxy-authorization", "cookie")
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="dagwright"'},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "10"},
}


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Hook(NamedTuple):
    key: Key
    outline: Outline
    trigger: TriggerSpec


def _token_in(request: web.Request) -> str:
    """Many senders can only put a password in the address, which arrives as Basic."""
    scheme, _, given = (header := request.headers.get("Authorization", "")).partition(" ")
    with contextlib.suppress(ValueError):
        return given.strip() if scheme.lower() == "bearer" else BasicAuth.decode(header, "utf-8").password
    return ""


async def _content_of(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"the body is larger than the limit of {limits.WEBHOOK_BYTES // limits.KIB} KiB"
        raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message) from None
    except (web.RequestPayloadError, ConnectionError):
        raise _Refusal(HTTPStatus.BAD_REQUEST, "the body cannot be read") from None


class Receiver:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._threads = cluster, Threads()
        self._catalog = Catalog(cluster, self._threads)
        self._limiters = LRUCache[Key, AsyncLimiter](10_000)

    async def _hook(self, key: Key, title: str | None, token: str) -> _Hook:
        """Answers the same for a wrong token and for a webhook that does not exist."""
        cluster = self._cluster
        if {None, key[0]} & set(cluster.namespaces) and not cluster.watches.are_current(key[0]):
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the receiver cannot read Pipelines at the moment")
        if token and any(is_known_token(each["spec"], token) for each in self._catalog.with_bases(key)):
            await self._catalog.check(key)
            if (outline := self._catalog.find(key)) is None:
                raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the Pipeline is not valid; its status says why")
            named = (each for each in outline.triggers if title in (None, each.title))
            if found := [each for each in named if each.webhook and accepts(each.webhook, token)]:
                if found[1:]:
                    message = f"several webhooks take this token; add /{found[0].title}, say, to the address"
                    raise _Refusal(HTTPStatus.BAD_REQUEST, message)
                return _Hook(key, outline, found[0])
        raise _Refusal(HTTPStatus.UNAUTHORIZED, "no webhook at this address takes that token")

    async def _count(self, key: Key) -> None:
        seconds = limits.WEBHOOK_BURST / limits.WEBHOOK_RATE
        limiter = self._limiters[key] = self._limiters.get(key) or AsyncLimiter(limits.WEBHOOK_BURST, seconds)
        if not limiter.has_capacity():
            message = (
                f"a Pipeline takes {limits.WEBHOOK_RATE} requests a second, after a burst of {limits.WEBHOOK_BURST}"
            )
            raise _Refusal(HTTPStatus.TOO_MANY_REQUESTS, message)
        await limiter.acquire()

    async def _state(self, key: Key) -> PipelineStateSpec:
        state, pipeline = await self._cluster.client.get(STATES, *key), self._cluster.pipelines.get(key)
        if not state and pipeline and is_restored(pipeline):
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the Pipeline was restored, and waits for its PipelineState")
        try:
            return spec_of_state(state) if state else PipelineStateSpec()
        except Invalid:
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the PipelineState is damaged") from None

    async def _other_named_as(self, namespace: str, run: Json) -> Json | None:
        """Creates the run, unless another has its name."""
        try:
            await self._cluster.client.create(RUNS, namespace, run)
        except ApiError as error:
            name = run["metadata"]["name"]
            if error.reason == "AlreadyExists" and (other := await self._cluster.client.get(RUNS, namespace, name)):
                return other
            raise
        return None

    async def _start(self, hook: _Hook, event: events.Event) -> tuple[str, bool]:
        """Returns the name of the event's run, and whether that is new."""
        state, now = await self._state(hook.key), self._cluster.now()
        known, runs = events.state_of(state, hook.trigger), events.runs_for_event(hook.key[1], hook.trigger, event)
        run = next(runs)
        if not events.unknown(known, [event.key], now):
            return run["metadata"]["name"], False
        await self._threads.run_if_slow(hook.key[0], lambda: resolve_params(hook.outline.params, event.params))
        if events.room_for_ids(state, now) <= 0:
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, events.why_full(hook.trigger))
        while (other := await self._other_named_as(hook.key[0], run)) and events.is_past(
            other, hook.trigger, known, now
        ):
            run = next(runs)
        return run["metadata"]["name"], other is None

    async def _take(self, request: web.Request) -> web.Response:
        key = request.match_info["namespace"], request.match_info["pipeline"]
        hook = await self._hook(key, request.match_info.get("trigger"), _token_in(request))
        await self._count(key)
        assert hook.trigger.webhook
        headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in _WITH_SECRETS}
        read = partial(event_in_request, hook.trigger.webhook, await _content_of(request), headers)
        event = await self._threads.run_if_slow(key[0], read)
        name, is_new = await self._start(hook, event)
        answer = {"run": name, "id": event.id, "duplicate": not is_new}
        return web.json_response(answer, status=HTTPStatus.CREATED if is_new else HTTPStatus.OK)

    async def answer(self, request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(limits.WEBHOOK_TIME.total_seconds()):
                return await self._take(request)
        except _Refusal as refusal:
            status, message = refusal.status, str(refusal)
        except Invalid as invalid:
            status, message = HTTPStatus.UNPROCESSABLE_ENTITY, str(invalid).replace("spec.params", "params")
        except (ApiError, TimeoutError) as error:
            log.warning("no run could be made for %s: %s", request.path, str(error) or "it took too long")
            status, message = HTTPStatus.SERVICE_UNAVAILABLE, "the run could not be made; send the event again"
        return web.json_response({"error": message}, status=status, headers=_HEADERS.get(status))
