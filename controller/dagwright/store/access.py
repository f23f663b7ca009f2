"""Finds out who is calling, and which namespace's objects the request may touch."""

from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web

from dagwright.api.store import Grant
from dagwright.kube.client import NAMESPACES, TOKEN_REVIEWS, Client
from dagwright.pods.reports import AUDIENCE
from dagwright.runner.protocol import PASS_HEADER
from dagwright.store.objects import Objects
from dagwright.store.passes import Passes

_POD_NAME = "authentication.kubernetes.io/pod-name"


@dataclass(frozen=True)
class Caller:
    grant: Grant
    # These are the objects of one namespace, and no key leads to another's.
    objects: Objects


class Gate:
    def __init__(self, client: Client, objects: Objects, passes: Passes, signing_key: bytes) -> None:
        self._client, self._objects, self._passes, self._signing_key = client, objects, passes, signing_key

    async def _check_token(self, request: web.Request, grant: Grant) -> None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        asked = {"spec": {"token": token, "audiences": [AUDIENCE]}}
        told = (await self._client.create(TOKEN_REVIEWS, "", asked))["status"] if token and token.isascii() else {}
        if not (
            told.get("authenticated") is True
            and AUDIENCE in told.get("audiences", ())
            and told["user"]["username"].startswith(f"system:serviceaccount:{grant.namespace}:")
            and told["user"].get("extra", {}).get(_POD_NAME) == [grant.pod]
        ):
            raise web.HTTPForbidden(text="the token is not that of the pod which the pass is for")

    async def _namespace_uid(self, name: str, data_since: str | None = None) -> str:
        """`data_since` is when the data's object was created, which cannot be before its namespace was."""
        found = await self._client.get(NAMESPACES, None, name) if name else None
        if not found or (data_since and data_since < found["metadata"]["creationTimestamp"]):
            raise web.HTTPGone(text=f"the namespace {name} has been deleted")
        await self._passes.offer(name, uid := found["metadata"]["uid"])
        return str(uid)

    async def admit(self, request: web.Request, *roles: str) -> Caller:
        """Returns the caller, or raises the reply that turns it away."""
        grant = Grant.verified(request.headers.get(PASS_HEADER, ""), self._signing_key)
        if grant is None or (grant.expires_at and grant.expires_at <= datetime.now(UTC)):
            raise web.HTTPForbidden(text="the pass is missing, not valid or has expired")
        if grant.role not in roles:
            raise web.HTTPForbidden(text=f"a {grant.role} may not do that")
        if grant.role == "task":
            await self._check_token(request, grant)
            uid = await self._namespace_uid(str(grant.namespace))
        elif grant.role == "archiver":
            uid = await self._namespace_uid(request.query["namespace"], request.query["created"])
        else:
            uid = str(grant.namespace_uid)
        return Caller(grant, self._objects.below(f"namespaces/{uid}"))


GATE = web.AppKey("gate", Gate)


async def caller_of(request: web.Request, *roles: str) -> Caller:
    return await request.app[GATE].admit(request, *roles)
