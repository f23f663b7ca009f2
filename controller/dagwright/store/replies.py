"""Reads queries, and turns whatever goes wrong with a request into a reply that names the cause."""

import contextlib
import logging
import re
from collections import Counter

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from dagwright.kube.errors import ApiError
from dagwright.store.backend import Clash, Full, Unavailable

log = logging.getLogger(__name__)

# What is entered here is left when the request has been answered.
HELD = web.RequestKey("held", contextlib.AsyncExitStack)
# This counts the replies by their status. One that was cut off counts as the error that cut it off.
REPLIES = web.AppKey("replies", Counter[int])
_HAS_BEGUN = web.RequestKey("has begun", bool)


def asked(request: web.Request, name: str) -> str:
    if not (value := request.query.get(name)):
        raise web.HTTPBadRequest(text=f"the query lacks {name}")
    return value


def asked_number(request: web.Request, name: str, default: int | None = None) -> int:
    if default is not None and name not in request.query:
        return default
    if not re.fullmatch(r"[0-9]{1,18}", text := asked(request, name)):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number that is not negative, and is {text[:50]!r}")
    return int(text)


def _reply_to(error: Exception, request: web.Request) -> web.HTTPException:
    match error:
        case web.HTTPException():
            return error
        case FileNotFoundError():
            return web.HTTPNotFound(text="the store no longer has that")
        case Clash():
            return web.HTTPBadRequest(text=str(error))
        case Full():
            return web.HTTPInsufficientStorage(text=str(error))
        case Unavailable():
            return web.HTTPServiceUnavailable(text=str(error))
        case ApiError():
            log.warning("the API server has failed: %s", error)
            return web.HTTPServiceUnavailable(text="the store cannot ask the API server; the store's log says why")
        case TimeoutError():
            return web.HTTPRequestTimeout(text="the transfer has stalled")
        case ConnectionError() | HttpProcessingError() | web.RequestPayloadError():
            return web.HTTPBadRequest(text="the request was cut off")
    log.error("a request to %s has failed", request.path, exc_info=error)
    return web.HTTPInternalServerError(text="the store has failed; its log says why")


async def note_beginning(request: web.Request, _: web.StreamResponse) -> None:
    request[_HAS_BEGUN] = True


@web.middleware
async def answering(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        async with contextlib.AsyncExitStack() as request[HELD]:
            response = await handler(request)
    except Exception as error:
        refusal = _reply_to(error, request)
        response = web.Response(status=refusal.status, text=refusal.text, headers=refusal.headers)
        if request.get(_HAS_BEGUN) and request.transport:
            # Only a broken connection tells a client, and a proxy before it, that the reply is not whole.
            request.transport.abort()
    request.app[REPLIES][response.status] += 1
    return response
