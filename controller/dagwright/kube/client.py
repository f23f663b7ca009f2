"""Calls the Kubernetes API with plain dicts, which costs a tenth of the CPU of the typed client."""

import asyncio
import contextlib
import copy
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from urllib.parse import quote

import aiohttp
from pydantic_core import to_json

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.kube.credentials import Login
from dagwright.kube.decoding import decode
from dagwright.kube.errors import BROKEN, object_in
from dagwright.kube.errors import ApiError as ApiError
from dagwright.kube.kubeconfig import load_config
from dagwright.kube.patience import Patience
from dagwright.kube.transport import Transport

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
# A download that is not being read holds about twice this many bytes.
_READ_AHEAD = 2**16
_APPLY = "application/apply-patch+yaml"
_METADATA_EVENTS = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str | None, name: str = "", subresource: str = "") -> str:
        """Raises ApiError for a name that the server would read as another path, even when it is escaped."""
        for part in (namespace or "", name):
            if part in (".", "..") or "/" in part:
                raise ApiError(404, f"nothing can have the name {part!r:.100}", "NotFound")
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return "/".join(filter(None, (f"{root}{scope}/{self.plural}", quote(name, safe=""), subresource)))


PODS = Resource("v1", "pods")
CONFIG_MAPS = Resource("v1", "configmaps")
SECRETS = Resource("v1", "secrets")
EVENTS = Resource("v1", "events")
CLAIMS = Resource("v1", "persistentvolumeclaims")
ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "rolebindings")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
LEASES = Resource("coordination.k8s.io/v1", "leases")
QUOTAS = Resource("v1", "resourcequotas")
NAMESPACES = Resource("v1", "namespaces")
NODES = Resource("v1", "nodes")
TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "tokenreviews")
SELF_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
PIPELINES = Resource(names.API_VERSION, "pipelines")
RUNS = Resource(names.API_VERSION, "pipelineruns")
STATES = Resource(names.API_VERSION, "pipelinestates")
STORE_PASSES = Resource(names.API_VERSION, "storepasses")
DATASETS = Resource(names.API_VERSION, "datasets")
DATASET_STATES = Resource(names.API_VERSION, "datasetstates")
POOLS = Resource(names.API_VERSION, "pools")
BACKFILLS = Resource(names.API_VERSION, "backfills")


class Client:
    def __init__(self, context: str | None = None, *, anonymous: bool = False) -> None:
        self._context, self._anonymous, self._headers = context, anonymous, dict[str, str]()
        self._patience: Patience | None = None
        # This is asked before each write, as a process that was frozen may wake to find that it no longer leads.
        self.may_write: Callable[[], bool] = lambda: True
        # The metrics read these: calls by method, and failed calls by code.
        self.calls: Counter[str] = Counter()
        self.errors: Counter[int] = Counter()

    async def __aenter__(self) -> Self:
        config = load_config(self._context)
        self.server, self.namespace = config.cluster.server, config.namespace
        self.login = Login(config, anonymous=self._anonymous)
        try:
            await self.login.current()
        finally:
            await self.login.close()
        self._transport = Transport(config, self.login, self.errors)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.login.close()
        await self._transport.close()

    @property
    def own_namespace(self) -> str | None:
        return None if self._anonymous else self.namespace

    def acting_as(self, token: str) -> Self:
        """Returns a client that uses this token. It shares the connections of this one, which must be anonymous."""
        assert self._anonymous
        other = copy.copy(self)
        other._headers = {"Authorization": f"Bearer {token}"}
        return other

    def with_patience(self, patience: Patience) -> Self:
        """Returns a client whose reads outlast an outage. It shares the connections of this one."""
        other = copy.copy(self)
        other._patience = patience
        return other

    async def patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """Reads with this client's patience, if any. A server that has never answered is not waited for."""
        return await (self._patience.repeat(read) if self._patience and self._transport.has_answered else read())

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return self._transport.session_for_others(*middlewares)

    async def request(
        self, method: str, path: str, body: Json | None = None, headers: Json | None = None, **params: str
    ) -> bytes:
        def before_try() -> None:
            if method != "GET" and not self.may_write():
                raise ApiError(0, "this replica no longer leads")
            self.calls[method] += 1

        data = None if body is None else to_json(body)
        headers = {"Content-Type": "application/json"} | self._headers | (headers or {})
        options = {"data": data, "params": params, "timeout": _TIMEOUT}
        try:
            async with await self._transport.open(method, path, headers, before_try, **options) as response:
                return await response.read()
        except BROKEN as error:
            raise self._transport.broken(error, method) from None

    async def call(self, method: str, path: str, body: Json | None = None, headers: Any = None, **params: str) -> Json:
        """Makes a request whose answer is an object. Anything else is an ApiError."""

        async def once() -> Json:
            return object_in(await self.request(method, path, body, headers, **params), self.server, method)

        return await (self.patiently(once) if method == "GET" else once())

    async def _if_there(
        self, method: str, resource: Resource, namespace: str | None, name: str, *content: Json
    ) -> Json | None:
        """`content` is the body and the headers. With no name, the call would be for all objects of the kind."""
        try:
            return await self.call(method, resource.path(namespace, name), *content) if name else None
        except ApiError as error:
            # A 404 without this reason means that the server does not know the whole kind.
            if (error.code, error.reason) != (404, "NotFound"):
                raise
            return None

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Json | None:
        return await self._if_there("GET", resource, namespace, name)

    async def list(
        self, resource: Resource, namespace: str | None, *, metadata_only: bool = False, **params: str
    ) -> AsyncIterator[Json]:
        headers = {"Accept": _METADATA_ONLY} if metadata_only else None
        params = {"limit": "500"} | params
        while True:
            page = await self.call("GET", resource.path(namespace), None, headers, **params)
            if not page.keys() >= {"items", "metadata"}:
                raise ApiError(0, f"{self.server} did not answer with a list")
            for item in page["items"] or ():
                yield item
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        # Validation is strict, so that a misspelt field in a user's pod template is an error and not dropped.
        return await self.call("POST", resource.path(namespace), body, fieldValidation="Strict")

    async def patch(self, resource: Resource, namespace: str, name: str, patch: Json) -> Json | None:
        kind = "strategic-merge-patch" if resource == PODS else "merge-patch"
        headers = {"Content-Type": f"application/{kind}+json"}
        return await self._if_there("PATCH", resource, namespace, name, patch, headers)

    async def apply(self, resource: Resource, namespace: str, body: Json) -> Json:
        """Creates or changes an object. Unlike `create`, it can be allowed for one name alone."""
        path, headers = resource.path(namespace, body["metadata"]["name"]), {"Content-Type": _APPLY}
        return await self.call("PATCH", path, body, headers, fieldManager="dagwright", force="true")

    async def replace(self, resource: Resource, body: Json) -> Json:
        """Replaces an object. Fails with 409 unless the body is based on the latest version."""
        return await self.call("PUT", resource.path(body["metadata"]["namespace"], body["metadata"]["name"]), body)

    async def put_status(self, resource: Resource, current: Json, status: Json) -> Json:
        """Replaces an object's status. Fails with 409 unless `current` is the latest version."""
        metadata = {key: current["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}
        body = {"apiVersion": resource.api_version, "kind": current["kind"], "metadata": metadata, "status": status}
        return await self.call("PUT", resource.path(metadata["namespace"], metadata["name"], "status"), body)

    async def delete(self, resource: Resource, namespace: str, name: str, **preconditions: str) -> Json | None:
        return await self._if_there("DELETE", resource, namespace, name, {"preconditions": preconditions})

    async def log(self, namespace: str, pod: str, container: str, lines: int | None = None) -> bytes:
        tail = {"tailLines": str(lines)} if lines else {}
        return await self.request("GET", PODS.path(namespace, pod, "log"), None, None, container=container, **tail)

    def log_stream(
        self,
        namespace: str,
        pod: str,
        container: str,
        lines: int | None,
        *,
        follow: bool,
        resumable: Json | None = None,
    ) -> AsyncGenerator[bytes]:
        """Yields a container's log in pieces, the first of them empty. With `follow`, it ends with the container.

        `resumable` has the parameters of a caller that can take the log up again, and keeps its own deadlines.
        """
        params = {"container": container, "follow": str(follow).lower()} | ({"tailLines": str(lines)} if lines else {})
        path, silence = PODS.path(namespace, pod, "log"), None if follow or resumable else 30
        return self.download(path, params | (resumable or {}), {}, silence)

    async def download(
        self, path: str, params: dict[str, str], headers: dict[str, str], silence: int | None = 30
    ) -> AsyncGenerator[bytes]:
        """Yields a reply's body in pieces, the first of them empty."""
        try:
            async with await self._stream(path, params, silence, headers, read_bufsize=_READ_AHEAD) as response:
                yield b""
                async for piece in response.content.iter_any():
                    yield piece
        except BROKEN as error:
            raise ApiError(0, f"the reply broke off: {self._transport.broken(error)}") from None

    async def _stream(
        self, path: str, params: dict[str, str], silence: int | None, headers: dict[str, str], **options: Any
    ) -> aiohttp.ClientResponse:
        headers, timeout = self._headers | headers, aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        return await self._transport.open("GET", path, headers, lambda: None, params=params, timeout=timeout, **options)

    async def next_change(self, resource: Resource, namespace: str | None, since: str, **params: str) -> None:
        async with contextlib.aclosing(self.watch(resource, namespace, since, **params)) as events:
            await anext(events, None)

    async def watch(
        self, resource: Resource, namespace: str | None, since: str, metadata_only: bool = False, /, **params: str
    ) -> AsyncGenerator[Json]:
        """Yields the events after the version `since`, until the server or the network ends the stream."""
        params |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": "1800"}
        silence, accept = (1900, _METADATA_EVENTS) if metadata_only else (120, "*/*")
        try:
            async with await self._stream(resource.path(namespace), params, silence, {"Accept": accept}) as response:
                async for line in response.content:
                    if (event := decode(line))["type"] == "ERROR":
                        return
                    yield event
        except (ApiError, *BROKEN, ValueError, KeyError, TypeError):
            # The caller reads again next, and so learns of any lasting trouble. This keeps it from spinning.
            await asyncio.sleep(1)

    async def follow(self, resource: Resource, body: Json) -> AsyncIterator[Json]:
        """Yields each version of one object, until it is deleted."""
        namespace, name, since = body["metadata"].get("namespace"), body["metadata"]["name"], ""
        while current := await self.get(resource, namespace, name):
            if current["metadata"]["resourceVersion"] != since:
                since = current["metadata"]["resourceVersion"]
                yield current
            async for event in self.watch(resource, namespace, since, fieldSelector=f"metadata.name={name}"):
                if event["type"] == "DELETED":
                    return
                since = event["object"]["metadata"]["resourceVersion"]
                yield event["object"]
            await asyncio.sleep(1)
