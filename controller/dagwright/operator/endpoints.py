"""Serves the controller's /healthz and /metrics, and talks to the runners on a separate port."""

import contextlib
import ipaddress
import logging
import socket
import ssl
from collections.abc import AsyncIterator

import prometheus_client
from aiohttp import web
from yarl import URL

from dagwright.api import limits
from dagwright.kube.cache import Key
from dagwright.kube.certificate import hash_of, self_signed, server_context
from dagwright.operator.handovers import Handovers
from dagwright.operator.liveness import Liveness
from dagwright.operator.metrics import Metrics
from dagwright.operator.reports import Reports
from dagwright.pods.reports import Address
from dagwright.runner.protocol import JOB_PATH, REPORT_PATH, TaskError

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def listening(
    routes: list[web.RouteDef],
    host: str,
    port: int,
    tls: ssl.SSLContext | None = None,
    most_bytes: int = limits.REPORT_BYTES,
) -> AsyncIterator[int]:
    app = web.Application(client_max_size=most_bytes)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, keepalive_timeout=75)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            raise TaskError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def serving_metrics(address: tuple[str, int], metrics: Metrics, liveness: Liveness) -> AsyncIterator[None]:
    """Serves /healthz and /metrics on the controller's event loop, so an answer shows that the loop is running."""

    async def health(_: web.Request) -> web.Response:
        if troubles := "; ".join(liveness.troubles()):
            log.error("the controller is not healthy: %s", troubles)
            return web.Response(status=500, text=f"{troubles}\n")
        return web.Response(text="ok\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=prometheus_client.generate_latest(metrics.registry), content_type="text/plain")

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    async with listening([web.get("/healthz", health), web.get("/metrics", scrape)], *address):
        yield


def _own_address(server: URL) -> str | None:
    """Returns the local address that leads to the API server, or None if no pod could use it.

    Connecting a UDP socket sends nothing.
    """
    with contextlib.suppress(OSError):
        family, kind, _, _, far_end = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(far_end)
            own: str = probe.getsockname()[0]
        return None if ipaddress.ip_address(own).is_loopback else own
    return None


@contextlib.asynccontextmanager
async def serving_reports(
    address: tuple[str, int], server: str, reports: Reports, handovers: Handovers
) -> AsyncIterator[None]:
    def sender_of(request: web.Request) -> tuple[Key, str]:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return (request.match_info["namespace"], request.match_info["pod"]), token if token.isascii() else ""

    async def receive(request: web.Request) -> web.Response:
        return web.Response(status=await reports.receive(*sender_of(request), request.read))

    async def hand_over(request: web.Request) -> web.Response:
        status, job = await handovers.ask(*sender_of(request))
        return web.Response(status=status, body=job)

    given, port = address
    if (host := given or _own_address(URL(server))) is None:
        log.info("pods cannot reach this address, so tasks will wait for the kubelet; --reports can name another")
        yield
        return
    certificate, private_key = self_signed()
    tls = server_context(certificate, private_key)
    # An address that was given may be that of a gateway which leads here.
    bound = host if not given else "::" if ":" in given else "0.0.0.0"
    async with listening([web.post(REPORT_PATH, receive), web.post(JOB_PATH, hand_over)], bound, port, tls) as port:
        reports.address = Address(host, port, hash_of(certificate))
        log.info("taking runners' reports at %s, port %s", host, port)
        yield
