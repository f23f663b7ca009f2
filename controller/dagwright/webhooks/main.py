"""Runs the receiver. It watches Pipelines as the controller does, and keeps no state of its own."""

import logging
import os
import signal
from collections.abc import Sequence

from aiohttp import web

from dagwright.api import limits
from dagwright.kube.client import PIPELINES, Client
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.caches.feed import start_feeding
from dagwright.operator.endpoints import listening
from dagwright.operator.main import until_one_ends
from dagwright.operator.settings import Settings
from dagwright.webhooks.receiver import Receiver

log = logging.getLogger(__name__)


async def serve(client: Client, listen: tuple[str, int], namespaces: Sequence[str]) -> None:
    cluster = Cluster(client, Settings(task_image="", namespaces=tuple(namespaces)), only=PIPELINES)
    receiver = Receiver(cluster)

    async def health(_: web.Request) -> web.Response:
        is_ready = any(map(cluster.watches.are_current, cluster.namespaces))
        return web.Response(text="ok\n") if is_ready else web.Response(status=503, text="no Pipelines are known\n")

    paths = (f"/{{namespace}}/{{pipeline}}{end}" for end in ("", "/", "/{trigger}", "/{trigger}/"))
    routes = [web.get("/healthz", health), *(web.post(path, receiver.answer) for path in paths)]
    async with listening(routes, *listen, most_bytes=limits.WEBHOOK_BYTES + 1) as port:
        log.info("taking webhooks on port %s", port)
        cluster.watches.begin()
        feeding = await start_feeding(client, cluster.watches)
        # kopf has just put its own handlers in place. A sender that gets no answer sends again.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
        try:
            await until_one_ends(feeding)
        except Exception:
            log.exception("the receiver cannot go on")
            os._exit(1)
