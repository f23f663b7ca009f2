"""Wires the store together and runs it."""

import asyncio
import gc
import logging
import os
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from aiohttp import web

from dagwright.api import limits
from dagwright.api.store import FORMAT, proxy_path
from dagwright.kube.certificate import server_context
from dagwright.kube.client import Client
from dagwright.runner.protocol import TaskError
from dagwright.store import adoption, cost, data, logs, runs
from dagwright.store.access import GATE, Gate
from dagwright.store.backend import Full, Unavailable
from dagwright.store.metrics import scraped
from dagwright.store.namespaces import Namespaces
from dagwright.store.objects import Objects
from dagwright.store.passes import Passes
from dagwright.store.replies import REPLIES, answering, note_beginning
from dagwright.store.retention import Retention
from dagwright.store.room import Room
from dagwright.store.secret import Secret
from dagwright.store.volume import Volume

log = logging.getLogger(__name__)

_FORMAT_KEY = "format"
# Most of them wait for the disk, and a read must not queue behind a few slow syncs.
_THREADS = 24


@dataclass(frozen=True)
class Settings:
    url: str
    # The Service and the Secret in the store's own namespace both have this name.
    name: str
    listen: tuple[str, int]
    # Pods reach the store at this HOST:PORT. By default it is the Service's.
    address: str | None = None
    # With none, all are served.
    namespaces: tuple[str, ...] = ()
    # A volume is filled with at most this many bytes.
    size: int | None = None
    metrics: tuple[str, int] | None = None
    # This ClusterRole owns the StorePasses.
    owner: str | None = None


async def _opened(url: str) -> Objects:
    """Returns the objects at the URL, once it is certain that they are in a format that this release knows."""
    try:
        objects = Objects.at(url)
        if (found := await objects.read(_FORMAT_KEY)) is None:
            await objects.write(_FORMAT_KEY, f"{FORMAT}\n".encode())
        elif (named := found.decode(errors="replace").strip()) != str(FORMAT):
            raise TaskError(
                f"{url} holds data in format {named[:40]}, and this release of Dagwright knows only format {FORMAT}; "
                "install the release that wrote it, or a later one"
            )
        if isinstance(objects.backend, Volume):
            await objects.backend.recover()
    except (Unavailable, Full) as error:
        advice = f"; user {os.getuid()} cannot write there, so set the chart's store.volume.fsGroup"
        raise TaskError(f"cannot use {url}: {error}" + advice * ("Permission denied" in str(error))) from None
    return objects


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _listen(app: web.Application, address: tuple[str, int], tls: ssl.SSLContext | None = None) -> None:
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=75, auto_decompress=False)
    await runner.setup()
    try:
        await web.TCPSite(runner, address[0] or None, address[1], ssl_context=tls, backlog=1024).start()
    except OSError as error:
        raise TaskError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from None


def _set_up_process() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    # A closed connection can hold its buffers until the next collection. Without the modules, those are frequent.
    gc.freeze()
    # The group may write too, so the files outlast a change of the user that the cluster assigns.
    os.umask(0o007)


async def serve(client: Client, settings: Settings) -> None:
    _set_up_process()
    # The Secret is filled only after this, as the controller waits for a store that has once started.
    objects = await _opened(settings.url)
    secret = Secret(client, settings.name, settings.address or f"{settings.name}.{client.namespace}.svc:443")
    access, namespaces = await secret.publish(), Namespaces(client, objects, settings.namespaces)
    proxy = proxy_path(client.namespace, settings.name)
    passes = Passes(client, namespaces, proxy, access.signing_key, settings.owner)
    room = Room(client, namespaces, objects.backend, settings.size) if isinstance(objects.backend, Volume) else None
    gate, retention = Gate(client, namespaces, passes, access.signing_key, room), Retention(client, namespaces)

    async def check(request: web.Request) -> web.Response:
        """Tells the controller whether its pass is good, and the volume or the bucket answers."""
        gate.grant_of(request, "archiver")
        if not await objects.head(_FORMAT_KEY):
            raise Unavailable("the store's volume or bucket has been emptied; restart the store")
        return web.Response(status=204)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await scraped(gate, retention, app[REPLIES]), content_type="text/plain")

    app = web.Application(client_max_size=64 * limits.MIB, middlewares=[answering])
    app[GATE], app[REPLIES], app[cost.LINES] = gate, Counter(), cost.Lines()
    app.on_response_prepare.append(note_beginning)
    app.add_routes([web.get("/healthz", _health), web.get("/v1/check", check)])
    app.add_routes([*data.routes, *logs.routes, *runs.routes, *cost.routes, *adoption.routes])
    if settings.metrics:
        # These name every namespace, so they are not on the port that the API server's proxy reaches.
        (plain := web.Application()).add_routes([web.get("/healthz", _health), web.get("/metrics", scrape)])
        await _listen(plain, settings.metrics)
    await _listen(app, settings.listen, server_context(access.certificate, access.private_key))
    log.info("the store keeps its data in %s", settings.url)
    scopes: tuple[str | None, ...] = settings.namespaces or (None,)
    await asyncio.gather(secret.keep(access), retention.keep_sweeping(), *map(passes.keep_fresh, scopes))
