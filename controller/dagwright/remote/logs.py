"""Finds an attempt's log: in the store, or else in its pod, the archive or the kept tail. It is read piece by piece."""

import codecs
import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING

from dagwright import archive
from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.logs import LogState
from dagwright.api.run import Phase
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import INDEX
from dagwright.kube.client import PODS, RUNS
from dagwright.pods.secrets import log_may_hold_secret
from dagwright.remote.archived import in_archive
from dagwright.remote.attempts import Wanted, pod_name, wanted_entry
from dagwright.remote.pod_logs import Pieces, doubt_about_start, pod_log
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.remote.store import BRIEFLY, PATIENTLY, NoStore, StoreAway
from dagwright.remote.stored_logs import Copy, continued, open_copy, stored_logs_of
from dagwright.runner.protocol import TERMINAL_CODES

if TYPE_CHECKING:
    from dagwright.archive.index import ArchiveIndex

_LONGEST_LINE = 4 * limits.MIB
_RETURNS = re.compile(r"\n\r+|\r+\n?")
# The store gives the end of a log by bytes, and not by lines.
_BYTES_FOR_A_LINE = 500
# Two are read, as the last may be only a line.
_ARCHIVED_TAIL_CHUNKS = 2
# A store that is well has the start of a log long before its container is this old.
_COPIED_BY = timedelta(minutes=1)
_KEPT_TAIL = "the pod is gone; this is from the kept tail, which has only the end of the log"


class MayHoldSecret(Refusal):
    """The log is not masked, so it is shown only to someone who asks for it."""


@dataclass(frozen=True)
class Log:
    pieces: AsyncIterator[bytes]
    # These say where it is from, or that it may not be whole. More can come until the last piece has been read.
    notes: list[str] = field(default_factory=list)
    # This is set if the end was asked for, and more is known to come before it.
    is_cut: bool = False

    async def text(self) -> AsyncIterator[str]:
        """Yields whole lines, or parts of a very long one. A line that is being redrawn counts as whole."""
        held, decode = bytearray(), codecs.getincrementaldecoder("utf-8")("replace").decode
        async for piece in self.pieces:
            held += piece
            fresh = max(0, len(held) - len(piece) - 1)
            last = max(held.rfind(b"\n", fresh), held.rfind(b"\r", fresh, -1))
            if end := len(held) if len(held) > _LONGEST_LINE else last + 1:
                yield decode(held[:end])
                del held[:end]
        yield decode(held, True)


def printable(text: str) -> str:
    """Leaves out colours and other codes. Each state of a progress bar gets a line of its own."""
    return TERMINAL_CODES.sub("", _RETURNS.sub("\n", text) if "\r" in text else text)


async def last_lines(log: Log, characters: int) -> str:
    kept = ""
    async for text in log.text():
        kept = (kept + text)[-characters:]
    return printable(kept)


async def _pieces(first: str, rest: Iterator[str] | None = None) -> AsyncIterator[bytes]:
    text = first
    while text:
        yield text.encode()
        text = await in_archive(lambda _: next(rest, "")) if rest else ""


def _archived_attempts(index: "ArchiveIndex", namespace: str, run: Json | None, wanted: Wanted) -> list[Json]:
    """With the run gone, nothing tells a task's name from a path, so both readings are tried."""
    which = {"type": "attempt", "namespace": namespace, "callback": wanted.callback}
    which |= {"runUid": run["metadata"]["uid"]} if run else {"run": wanted.run}
    which |= {"attempt": str(wanted.attempt)} if wanted.attempt else {}
    if (found := list(index.find(task=wanted.task, index=wanted.index, **which))) or not INDEX.search(wanted.task):
        return found
    written = wanted.task + ("" if wanted.index is None else f"[{wanted.index}]")
    of_item = index.find(task=INDEX.sub("", written), index=int(INDEX.findall(written)[0]), **which)
    return [each for each in of_item if each.get("path", written) == written]


def _lacks_end(index: "ArchiveIndex", namespace: str, pod: str) -> bool:
    from dagwright.archive.documents import copied_in

    attempts = index.find(type="attempt", namespace=namespace, pod=pod)
    return LogState.COMPLETE not in [copied_in(each).progress.state for each in attempts]


async def _from_archive(
    namespace: str, run: Json | None, wanted: Wanted, pod: str | None, tail: int | None
) -> Log | None:
    if pod is None:
        attempts = await in_archive(lambda index: _archived_attempts(index, namespace, run, wanted))
        pod = max(attempts, key=lambda each: (each.get("@timestamp", ""), each["attempt"]), default={}).get("pod")
    lacks_end = pod is not None and await in_archive(lambda index: _lacks_end(index, namespace, pod))
    chunks = await in_archive(
        lambda index: index.log(namespace, pod, tail and _ARCHIVED_TAIL_CHUNKS) if pod else iter(())
    )
    first = await in_archive(lambda _: next(chunks, ""))
    note = "the pod is gone; this is from the archive" + ", which lacks the end of the log" * lacks_end
    return Log(_pieces(first, chunks), [note]) if first else None


async def _masked_copy(
    session: Session, run: Json | None, wanted: Wanted, pod: str | None, tail: int | None
) -> Log | None:
    """Returns the log from the archive, or else its kept tail. Neither ever has a log that is not masked."""
    trouble = None
    try:
        if archive.is_configured() and (log := await _from_archive(session.namespace, run, wanted, pod, tail)):
            return log
    except Refusal as refusal:
        trouble = refusal
    if kept := (await session.config_map(pod and f"{pod}-log")).get("log"):
        return Log(_pieces(kept), [_KEPT_TAIL, *([str(trouble)] if trouble else [])])
    if trouble:
        raise trouble
    return None


@dataclass
class _Search:
    session: Session
    run: Json | None
    pod: str | None
    tail: int | None
    follow: bool
    # This says why the store gave nothing.
    lack: Refusal | None = None

    async def copy_in_store(self, seconds: int) -> Copy | None:
        part = {"tail": str(self.tail * _BYTES_FOR_A_LINE)} if self.tail else {}
        try:
            return await open_copy(self.session, self.run, self.pod, seconds, **part) if self.run and self.pod else None
        except (Missing, StoreAway) as lack:
            self.lack = lack
            return None

    def from_copy(self, copy: Copy) -> Log:
        assert self.run
        assert self.pod
        notes: list[str] = []
        is_cut = self.tail is not None and copy.progress.size > self.tail * _BYTES_FOR_A_LINE
        return Log(continued(self.session, self.run, self.pod, copy, self.follow, notes), notes, is_cut)

    async def _checked(self, pieces: Pieces, pod: str, notes: list[str]) -> Pieces:
        """Passes a pod's log on, and then notes if its start is missing."""
        lines, is_away = 0, isinstance(self.lack, StoreAway)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                lines += piece.count(b"\n")
                yield piece
        doubt_after = timedelta(0) if is_away else None if isinstance(self.lack, NoStore) else _COPIED_BY
        if self.tail is None or lines + 1 < self.tail:
            # By the end of a log that was followed, its first line may be gone without having been missed.
            doubt = await doubt_about_start(self.session, pod, lines, None if self.follow else doubt_after)
            notes += [doubt + f", and {self.lack}" * is_away] * bool(doubt)

    async def from_pod(self) -> Log | None:
        # The cluster is asked even with no pod's name, so that the archive gives no log to whom it would refuse one.
        session, pod, notes = self.session, self.pod or "dagwright-no-such-pod", list[str]()
        pieces = await session.client.patiently(lambda: pod_log(session, pod, self.tail, self.follow))
        return Log(self._checked(pieces, pod, notes), notes) if pieces else None

    async def from_store_or_pod(self) -> Log | None:
        copy = await self.copy_in_store(BRIEFLY)
        # A node that was away may have come back with all of a log that had broken off.
        if copy and (copy.progress.state is not LogState.BROKEN_OFF or not await self._pod_has_start()):
            return self.from_copy(copy)
        if log := await self.from_pod():
            if copy:
                await copy.pieces.aclose()
            return log
        if isinstance(self.lack, StoreAway):
            self.lack = None
            copy = await self.copy_in_store(PATIENTLY)
        return self.from_copy(copy) if copy else None

    async def _pod_has_start(self) -> bool:
        return not await doubt_about_start(self.session, str(self.pod), None, timedelta(0))


async def open_log(
    session: Session, run: Json | None, wanted: Wanted, *, tail: int | None = None, follow: bool = False
) -> Log:
    """`tail` is how many lines are wanted. `run` is None if neither the cluster nor the store has it."""
    search = _Search(session, run, await pod_name(session, run, wanted) if run else None, tail, follow)
    if log := await search.from_store_or_pod():
        return log
    if log := await _masked_copy(session, run, wanted, search.pod, tail):
        if isinstance(search.lack, StoreAway):
            log.notes.append(str(search.lack))
        return log
    entry = (await wanted_entry(session, run or await session.existing(RUNS, wanted.run), wanted)).entry
    if entry.reason == Reason.NOT_YET:
        raise Refusal(f"a sensor's checks keep no log; the last one said: {entry.message}")
    if entry.phase is Phase.PENDING:
        raise Refusal(f"{wanted.task} has not started: {entry.message}")
    if isinstance(search.lack, StoreAway):
        raise StoreAway(f"no pod or kept tail has that log, and {search.lack}")
    store = ", nor does the store" * (search.lack is not None and not isinstance(search.lack, NoStore))
    hint = "" if archive.is_configured() else f"; to look in an archive, set {names.ARCHIVE_PREFIX}HOSTS"
    raise Missing(f"no pod or kept tail has that log{store}{hint}")


class Quoter:
    """Reads the ends of logs to quote them. Once the store has failed to answer, it is not waited for again."""

    def __init__(self) -> None:
        self._is_store_away = False

    async def _from_store(self, search: _Search, run: Json, wanted: Wanted) -> Log | None:
        path = (await wanted_entry(search.session, run, wanted)).path
        try:
            stored = [] if self._is_store_away else await stored_logs_of(search.session, run, path, BRIEFLY)
        except StoreAway:
            self._is_store_away, stored = True, []
        if (own := next((each for each in stored if each.pod == search.pod), None)) and not own.masked:
            raise MayHoldSecret
        return search.from_copy(copy) if own and (copy := await search.copy_in_store(BRIEFLY)) else None

    async def end_of(self, session: Session, run: Json, wanted: Wanted, count: int) -> list[str]:
        """Returns the last lines. Raises MayHoldSecret, or another Refusal."""

        async def lines_of(log: Log | None) -> list[str]:
            return (await last_lines(log, 20_000)).splitlines()[-count:] if log else []

        search = _Search(session, run, await pod_name(session, run, wanted), count, follow=False)
        pod = await session.client.get(PODS, session.namespace, search.pod) if search.pod else None
        if pod and log_may_hold_secret(pod):
            raise MayHoldSecret
        log = await search.from_pod()
        # A pod that came only after the look above has not been judged.
        return (
            await lines_of(log if pod else None)
            or await lines_of(await self._from_store(search, run, wanted))
            or await lines_of(await _masked_copy(session, run, wanted, search.pod, count))
        )
