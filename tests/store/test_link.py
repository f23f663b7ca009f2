"""The controller's link to the store."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from dagwright.kube.certificate import hash_of, self_signed, server_context
from dagwright.operator.caches.store import StoreLink
from dagwright.pods.store import StoreAddress


def test_requests_share_one_connection_as_each_holds_megabytes_on_both_sides():
    async def peer(request):
        return web.Response(text=repr(request.transport.get_extra_info("peername")))

    async def peers():
        certificate, key = self_signed()
        (app := web.Application()).add_routes([web.put("/", peer)])
        await (server := Server(app)).start_server(ssl=server_context(certificate, key))
        link = StoreLink(None, "store")
        link.address = StoreAddress(f"127.0.0.1:{server.port}", hash_of(certificate), b"key")
        try:
            return {await link.request("PUT", "/", b"log") for _ in range(3)}
        finally:
            await link._session.close()
            await server.close()

    assert len(asyncio.run(peers())) == 1
