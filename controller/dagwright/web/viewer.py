"""Knows who is looking, what they may do, and where. The API server decides, and its answers are kept for a moment."""

import asyncio
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cachetools import TTLCache

from dagwright.kube.client import BACKFILLS, NAMESPACES, PIPELINES, RUNS, ApiError, Client, Resource
from dagwright.kube.kubeconfig import NoCluster
from dagwright.remote.identity import is_allowed, user_of

_RIGHTS_SECONDS = 5
_NAMESPACES_SECONDS = 30
_REVIEWS_AT_ONCE = 20


class Right(NamedTuple):
    verb: str
    resource: Resource
    # This is the least of the chart's roles that has it.
    role: str


LOOK = Right("list", PIPELINES, "dagwright-view")
RIGHTS = {
    "trigger": Right("create", RUNS, "dagwright-trigger"),
    "change": Right("patch", RUNS, "dagwright-edit"),
    "pause": Right("patch", PIPELINES, "dagwright-edit"),
    "backfill": Right("create", BACKFILLS, "dagwright-edit"),
    "cancel_backfill": Right("patch", BACKFILLS, "dagwright-edit"),
}


class Offer:
    """Has the namespaces to try for a viewer. Kubernetes cannot list those in which someone has rights."""

    def __init__(self, context: str | None, names: Collection[str] = ()) -> None:
        self._context, self._names = context, names

    async def candidates(self) -> Collection[str]:
        """Lists them with the dashboard's own login, which a shared dashboard uses for nothing else."""
        if self._names:
            return self._names
        try:
            async with Client(self._context) as lister:
                return [each["metadata"]["name"] async for each in lister.list(NAMESPACES, None, metadata_only=True)]
        except (ApiError, NoCluster) as error:
            if isinstance(error, ApiError) and error.is_outage:
                raise
            return []


class Viewer:
    def __init__(self, client: Client, offer: Offer) -> None:
        self.client, self._offer = client, offer
        self._name: str | None = None
        self._allowed: TTLCache[tuple[Right, str | None, str], bool] = TTLCache(4096, _RIGHTS_SECONDS)
        self._namespaces: TTLCache[None, list[str]] = TTLCache(1, _NAMESPACES_SECONDS)
        self._turns = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def name(self) -> str | None:
        self._name = self._name or await user_of(self.client)
        return self._name

    async def may(self, right: Right, namespace: str | None, name: str = "") -> bool:
        """None stands for all namespaces."""
        if (allowed := self._allowed.get(key := (right, namespace, name))) is None:
            async with self._turns:
                allowed = await is_allowed(self.client, right.verb, right.resource, namespace, name=name)
            self._allowed[key] = allowed
        return allowed

    async def where(self, right: Right, namespaces: Iterable[str]) -> list[str]:
        """Returns those of the namespaces in which the viewer has the right."""
        if not (ordered := sorted(namespaces)) or await self.may(right, None):
            return ordered
        answers = await asyncio.gather(*(self.may(right, each) for each in ordered))
        return [each for each, allowed in zip(ordered, answers, strict=True) if allowed]

    async def namespaces(self) -> list[str]:
        """Returns the namespaces that the viewer is known to be able to look at."""
        if (found := self._namespaces.get(None)) is None:
            account = (await self.name() or "").split(":")
            own = account[2] if account[:2] == ["system", "serviceaccount"] else self.client.own_namespace
            found = await self.where(LOOK, {*await self._offer.candidates(), *filter(None, [own])})
            self._namespaces[None] = found
        return found
