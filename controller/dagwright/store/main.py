"""Wires the store together and runs it."""

import asyncio
import os
from dataclasses import dataclass, replace

from aiohttp import web

from dagwright.api import limits
from dagwright.api.store import Access
from dagwright.kube.certificate import self_signed, server_context
from dagwright.kube.client import SECRETS, ApiError, Client
from dagwright.runner.protocol import TaskError
from dagwright.store import data, logs, runs
from dagwright.store.access import GATE, Gate
from dagwright.store.objects import Objects
from dagwright.store.passes import Passes


@dataclass(frozen=True)
class Settings:
    url: str
    # The Service and the Secret in the store's own namespace both have this name.
    name: str
    listen: tuple[str, int]
    # Pods reach the store at this HOST:PORT. By default it is the Service's.
    address: str | None = None


async def _published(client: Client, name: str, address: str) -> Access:
    """Returns the keys in the Secret, which the first replica to start makes."""
    while True:
        if (secret := await client.get(SECRETS, client.namespace, name)) is None:
            raise TaskError(f"the Secret {name} does not exist in the namespace {client.namespace}")
        if (access := Access.of_secret(secret)) and access.address == address:
            return access
        access = replace(access, address=address) if access else Access(address, *self_signed(), os.urandom(32))
        try:
            await client.replace(SECRETS, secret | {"data": access.secret_data()})
        except ApiError as error:
            if error.code != 409:
                raise


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def serve(client: Client, settings: Settings) -> None:
    objects = Objects.at(settings.url)
    access = await _published(client, settings.name, settings.address or f"{settings.name}.{client.namespace}.svc:443")
    proxy = f"/api/v1/namespaces/{client.namespace}/services/https:{settings.name}:https/proxy"
    app = web.Application(client_max_size=64 * limits.MIB)
    app[GATE] = Gate(client, objects, Passes(client, objects, proxy, access.signing_key), access.signing_key)
    app.add_routes([web.get("/healthz", _health), *data.routes, *logs.routes, *runs.routes])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    host, port = settings.listen
    await web.TCPSite(
        runner, host or None, port, ssl_context=server_context(access.certificate, access.private_key)
    ).start()
    await asyncio.Event().wait()
