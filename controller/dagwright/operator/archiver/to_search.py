"""Sends logs, attempts and runs to Elasticsearch."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.logs import LogState, Progress
from dagwright.api.store import StoredRun
from dagwright.archive import documents
from dagwright.archive.index import ArchiveError, ArchiveIndex
from dagwright.operator.archiver.destination import PodPart, Unavailable

T = TypeVar("T")


class ToSearch:
    name, mark, linger, is_private, lists_attempts = "Elasticsearch", names.ARCHIVED, 5.0, False, True
    is_on, trouble = True, None

    def __init__(self) -> None:
        self._index = ArchiveIndex()
        # A server that hangs would else take the threads that check large Pipelines.
        self._threads = ThreadPoolExecutor(2, "archive")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except ArchiveError as error:
            raise Unavailable(str(error)) from None

    def _copied(self, pods: Sequence[Json]) -> list[documents.Copied]:
        found = self._index.get([documents.attempt_id(pod["name"]) for pod in pods])
        return [documents.copied_in(attempt) for attempt in found]

    async def progress(self, namespace: str, pods: Sequence[Json]) -> list[Progress]:
        return [each.progress for each in await self._in_thread(lambda: self._copied(pods))]

    def _write_logs(self, parts: Sequence[PodPart]) -> list[str]:
        fitting, misfits = [], []
        for each, copied in zip(parts, self._copied([each.metadata for each in parts]), strict=True):
            if copied.progress.size == each.part.offset and copied.progress.state is LogState.OPEN:
                fitting.append((each, copied))
            elif copied.progress != each.part.progress:
                misfits.append(each.part.pod)
        ids = [key for each, copied in fitting for key in documents.chunks_to_extend(each.part, copied)]
        earlier = {key: chunk["log"] for key, chunk in zip(ids, self._index.get(ids), strict=True) if chunk}
        made = [documents.of_part(*each, copied, earlier) for each, copied in fitting]
        # An attempt's document says how much has been copied, so it is written once the chunks are there.
        self._index.write([chunk for *chunks, _ in made for chunk in chunks])
        self._index.write([attempt for *_, attempt in made])
        return misfits

    async def write_logs(self, namespace: str, parts: Sequence[PodPart]) -> list[str]:
        return await self._in_thread(lambda: self._write_logs(parts))

    async def write_runs(self, namespace: str, runs: Sequence[StoredRun]) -> None:
        await self._in_thread(lambda: self._index.write([one for each in runs for one in documents.of_run(each.run)]))
