"""Sends logs and runs to the store."""

import json
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.logs import LogName, Progress, packed_parts
from dagwright.api.store import StoredRun
from dagwright.operator.archiver.destination import NamespaceGone, PodPart, Refused, Unavailable
from dagwright.operator.caches.store import StoreError, StoreLink

_REFUSALS = {400: Refused, 410: NamespaceGone, 413: Refused}


class ToStore:
    name, mark, linger, is_private, lists_attempts = "the store", names.STORED, 2.0, True, False

    def __init__(self, store: StoreLink) -> None:
        self._store = store

    @property
    def is_on(self) -> bool:
        return self._store.address is not None

    @property
    def trouble(self) -> str | None:
        return self._store.trouble

    async def _send(self, method: str, path: str, body: bytes, namespace: str, objects: Iterable[Json]) -> bytes:
        created = min(metadata["creationTimestamp"] for metadata in objects)
        try:
            return await self._store.request(method, path, body, namespace=namespace, created=created)
        except StoreError as error:
            raise _REFUSALS.get(error.code, Unavailable)(str(error)) from None

    async def progress(self, namespace: str, pods: Sequence[Json]) -> list[Progress]:
        logs = to_json([LogName(run=pod["annotations"][names.RUN_UID], pod=pod["name"]) for pod in pods])
        reply = await self._send("POST", "/v1/logs/progress", logs, namespace, pods)
        return [Progress.model_validate(each) for each in json.loads(reply)]

    async def write_logs(self, namespace: str, parts: Sequence[PodPart]) -> list[str]:
        body = packed_parts([each.part for each in parts])
        return list(json.loads(await self._send("PUT", "/v1/logs", body, namespace, (each.metadata for each in parts))))

    async def write_runs(self, namespace: str, runs: Sequence[StoredRun]) -> None:
        body = to_json(runs, by_alias=True)
        await self._send("PUT", "/v1/runs", body, namespace, (each.run["metadata"] for each in runs))
