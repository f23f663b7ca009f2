"""Finds out who is calling, and which namespace's objects the request may touch."""

import asyncio
import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from aiohttp import web
from cachetools import TTLCache

from dagwright.api.fields import Json
from dagwright.api.limits import MIB
from dagwright.api.store import Grant
from dagwright.kube.client import NAMESPACES, TOKEN_REVIEWS, Client
from dagwright.pods.reports import AUDIENCE
from dagwright.runner.protocol import PASS_HEADER
from dagwright.store.namespaces import Namespace, Namespaces
from dagwright.store.objects import Objects, checked_name
from dagwright.store.passes import Passes
from dagwright.store.replies import HELD, asked
from dagwright.store.turns import Turns

if TYPE_CHECKING:
    from dagwright.store.room import Room

_POD_NAME = "authentication.kubernetes.io/pod-name"
# A deleted pod's token works for this much longer, and opens no more than it did.
_REVIEW_SECONDS = 30
_PAUSE_AFTER_BAD_TOKEN_SECONDS = 0.25
# Kubernetes waits five seconds before it starts to delete a namespace, so none is replaced within this time.
_NAMESPACE_SECONDS = 2
# The buffers of a connection, and the piece that is on its way, take up to this much.
_CONNECTION_BYTES = 4 * MIB


@dataclass(frozen=True)
class Caller:
    grant: Grant
    uid: str
    # These are the objects of the namespace with that UID, and no key leads to another's.
    objects: Objects


class Gate:
    def __init__(
        self, client: Client, namespaces: Namespaces, passes: Passes, signing_key: bytes, room: "Room | None"
    ) -> None:
        self._client, self.namespaces, self._passes, self._signing_key = client, namespaces, passes, signing_key
        self.room, self.turns = room, Turns()
        # This has the namespace of each pod whose token was good, and None for each that was not.
        self._reviews: TTLCache[bytes, Namespace | None] = TTLCache(10_000, _REVIEW_SECONDS)
        self._reviewing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._metadata: TTLCache[str, Json] = TTLCache(10_000, _NAMESPACE_SECONDS)

    def grant_of(self, request: web.Request, *roles: str) -> Grant:
        grant = Grant.verified(request.headers.get(PASS_HEADER, ""), self._signing_key)
        if grant is None or (grant.expires_at and grant.expires_at <= datetime.now(UTC)):
            raise web.HTTPForbidden(text="the pass is missing, not valid or has expired")
        if grant.role not in roles:
            raise web.HTTPForbidden(text=f"that is not for the role {grant.role}")
        return grant

    async def namespace_named(self, name: str, data_since: str | None = None) -> Namespace:
        """`data_since` is when the data's object was created, which cannot be before its namespace was."""
        if self.namespaces.served and name not in self.namespaces.served:
            raise web.HTTPForbidden(text=f"this store does not serve the namespace {name}")
        if not (metadata := self._metadata.get(name)):
            metadata = (await self._client.get(NAMESPACES, None, name) or {}).get("metadata")
            if metadata and "deletionTimestamp" not in metadata:
                self._metadata[name] = metadata
        if not metadata or (data_since and data_since < metadata["creationTimestamp"]):
            raise web.HTTPGone(text=f"the namespace {name} has been deleted")
        return Namespace(name, metadata["uid"], self.namespaces.objects_of(metadata["uid"]))

    async def prepare_for_writing(self, namespace: Namespace) -> None:
        if await self.namespaces.add(namespace):
            await self._passes.renew(namespace)

    async def _is_token_of(self, token: str, grant: Grant) -> bool:
        review = {"spec": {"token": token, "audiences": [AUDIENCE]}}
        told = (await self._client.create(TOKEN_REVIEWS, "", review))["status"]
        return bool(
            told.get("authenticated") is True
            and AUDIENCE in told.get("audiences", ())
            and told["user"]["username"].startswith(f"system:serviceaccount:{grant.namespace}:")
            and told["user"].get("extra", {}).get(_POD_NAME) == [grant.pod]
        )

    async def _namespace_of_pod(self, token: str, grant: Grant) -> Namespace | None:
        """Returns None unless the token is that of the pod in the grant."""
        if not (token and token.isascii()):
            return None
        key, name = hashlib.sha256(f"{grant.namespace} {grant.pod} {token}".encode()).digest(), str(grant.namespace)
        if namespace := self._reviews.get(key):
            return namespace
        # A namespace has one review at a time, and few bad ones, so no flood of its own loads the API server.
        async with self._reviewing[name]:
            try:
                return self._reviews[key]
            except KeyError:
                namespace = await self.namespace_named(name) if await self._is_token_of(token, grant) else None
            self._reviews[key] = namespace
            if not namespace:
                await asyncio.sleep(_PAUSE_AFTER_BAD_TOKEN_SECONDS)
            return namespace

    async def _admit_task(self, request: web.Request, grant: Grant) -> Namespace:
        # The turn comes first, which also bounds how many wait for a review.
        memory = _CONNECTION_BYTES + self.namespaces.backend.upload_memory(request.content_length or 0)
        await request[HELD].enter_async_context(self.turns.turn(f"tasks of {grant.namespace}", memory))
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (namespace := await self._namespace_of_pod(token, grant)):
            raise web.HTTPForbidden(text="the token is not that of the pod which the pass is for")
        return namespace

    async def _admit_archiver(self, request: web.Request) -> Namespace:
        if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", created := asked(request, "created"), re.ASCII):
            raise web.HTTPBadRequest(text=f"created must be a creationTimestamp, and is {created[:50]!r}")
        namespace = await self.namespace_named(checked_name(asked(request, "namespace")), created)
        if self.room and request.method == "PUT":
            make_room = self.room.for_runs if request.path == "/v1/runs" else self.room.for_log
            await make_room(namespace.uid, request.content_length or 0)
        # What the archiver sends is read whole, and then parsed.
        memory = _CONNECTION_BYTES + 4 * (request.content_length or 0)
        await request[HELD].enter_async_context(self.turns.turn("archiver", memory))
        return namespace

    async def admit(self, request: web.Request, *roles: str) -> Caller:
        """Returns the caller once it is its turn, or raises the reply that turns it away."""
        if (grant := self.grant_of(request, *roles)).role == "viewer":
            uid = str(grant.namespace_uid)
            await request[HELD].enter_async_context(self.turns.turn(f"viewers of {uid}", _CONNECTION_BYTES))
            return Caller(grant, uid, self.namespaces.objects_of(uid))
        namespace = await (self._admit_task(request, grant) if grant.role == "task" else self._admit_archiver(request))
        if request.method == "PUT":
            await self.prepare_for_writing(namespace)
        return Caller(grant, namespace.uid, namespace.objects)


GATE = web.AppKey("gate", Gate)


async def caller_of(request: web.Request, *roles: str) -> Caller:
    return await request.app[GATE].admit(request, *roles)
