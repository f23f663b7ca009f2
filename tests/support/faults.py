"""A controller of the test's own, behind a proxy that can kill it, or delay, refuse and spoil its calls."""

import asyncio
import contextlib
import json
import os
import ssl
import subprocess
import sys
import threading

import aiohttp
import requests
from aiohttp import web

from tests.support.control_plane import free_port
from tests.support.stack import setting

_STATUS = {"kind": "Status", "apiVersion": "v1", "status": "Failure"}
_ERROR_EVENT = {"type": "ERROR", "object": _STATUS | {"code": 500, "message": "etcd is unwell"}}
# These faults are answers that the proxy gives by itself. `Proxy` has two more, "cut" and "stall".
_ANSWERS = {
    "ERROR": lambda: web.Response(text=json.dumps(_ERROR_EVENT) + "\n", content_type="application/json"),
    "403": lambda: web.json_response(_STATUS | {"code": 403, "message": "not allowed"}, status=403),
    "429": lambda: web.json_response(_STATUS | {"message": "slow down"}, status=429, headers={"Retry-After": "2"}),
    "502": lambda: web.Response(status=502, content_type="application/json"),
    "garbage": lambda: web.Response(text='{"type": <html>\n', content_type="application/json"),
}


def is_watch(request):
    return "watch" in request.query


def free_address():
    return f"127.0.0.1:{free_port()}"


def metric(address, name):
    try:
        text = requests.get(f"http://{address}/metrics", timeout=30).text
    except requests.ConnectionError:
        return 0
    return next((float(line.split()[-1]) for line in text.splitlines() if line.startswith(f"dagwright_{name} ")), 0)


class Proxy:
    """Plain HTTP on loopback in front of the API server."""

    def __init__(self, api):
        self._api = api
        self._tls = ssl.create_default_context(cafile=api.verify)
        self._tls.load_cert_chain(*api.cert)
        # Called with the method and path of each write that went through, before the reply is passed on.
        self.after_write = lambda method, path: None
        # The process to kill when that returns true.
        self.kills = None
        # Each open watch, with whether it has been stalled.
        self.watches, self.watch_delay, self._watching = {}, 0, {}
        # The plurals of all that was ever watched.
        self.watched = set()
        # Called with each request. It returns the name of a fault, or None to let the request through.
        self.fault = lambda request: None
        # Each call takes this many seconds longer.
        self.latency = 0
        # The calls are made as this user, if any, and else as an administrator.
        self.user = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        connector, timeout = aiohttp.TCPConnector(ssl=self._tls, limit=0), aiohttp.ClientTimeout()
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout, read_bufsize=2**21)
        app = web.Application(client_max_size=2**22)
        app.router.add_route("*", "/{path:.*}", self._forward)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def stall_watches(self):
        """Those that are open now stay open, and pass nothing on."""
        self._loop.call_soon_threadsafe(lambda: self.watches.update(dict.fromkeys(self.watches, True)))

    def strike(self, fault, when=lambda request: True):
        """From now on the fault strikes those calls. The watches that are open break off, or stall with "stall"."""
        self.fault = lambda request: fault if when(request) else None
        if fault == "stall":
            self.stall_watches()
        else:
            self._call(self._break_watches())

    def mend(self):
        self.fault = lambda request: None

    async def _break_watches(self):
        for transport in self._watching.values():
            transport.close()

    async def _forward(self, request):
        try:
            await asyncio.sleep(self.latency)
            if (fault := self.fault(request)) in _ANSWERS:
                return _ANSWERS[fault]()
            if is_watch(request) and request.transport:
                self._watching[id(request)] = request.transport
            return await self._relay(request, fault)
        except (aiohttp.ClientError, ConnectionError):
            return web.Response(status=503)
        finally:
            self.watches.pop(id(request), None)
            self._watching.pop(id(request), None)

    async def _relay(self, request, fault):
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        headers |= {"Impersonate-User": self.user} if self.user else {}
        url, body = self._api.server + request.raw_path, await request.read()
        async with self._session.request(request.method, url, data=body or None, headers=headers) as reply:
            if request.method != "GET" and reply.ok and self.after_write(request.method, request.path) and self.kills:
                self.kills.kill()
            if watching := is_watch(request):
                self.watches[id(request)] = fault == "stall"
                self.watched.add(request.path.rpartition("/")[2])
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            if fault == "cut":
                await response.write(b'{"type": "ADD' if watching else (await reply.read())[:20])
                if request.transport:
                    request.transport.close()
                return response
            with contextlib.suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    await asyncio.sleep(self.watch_delay * watching)
                    if not self.watches.get(id(request)):
                        await response.write(chunk)
            if self.watches.get(id(request)):
                await asyncio.Future()
            return response

    def close(self):
        self._call(self._runner.cleanup())
        self._call(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)


def kubeconfig_for(proxy, file):
    """Writes a kubeconfig that leads to the proxy, and returns its path."""
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": proxy.url}}],
        "users": [{"name": "test", "user": {}}],
    }
    file.write_text(json.dumps(config))
    return str(file)


@contextlib.contextmanager
def own_controller(ns, folder, *options, prepare=lambda proxy: None, program=("-m", "dagwright"), log=None):
    """Yields the process and its proxy, which `prepare` gets first. No other controller may serve the namespace."""
    prepare(proxy := Proxy(ns.api))
    command = [sys.executable, *program, "controller", "-n", ns.name, "--task-image", setting("STACK_IMAGE")]
    variables = os.environ | {"KUBECONFIG": kubeconfig_for(proxy, folder / f"kubeconfig-{proxy.url[-5:]}")}
    with subprocess.Popen([*command, *options], env=variables, stderr=log) as process:
        try:
            yield process, proxy
        finally:
            process.kill()
            proxy.close()
