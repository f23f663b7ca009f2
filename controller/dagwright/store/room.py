"""Makes room on a full volume, by dropping the oldest data of the largest namespace.

The last few hundredths of the volume are shared out so that finished runs can always be stored. Else the controller
would not prune them, and their outputs would fill the volume for good.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass

from cachetools import TTLCache

from dagwright.api.limits import MIB
from dagwright.kube.client import ApiError, Client
from dagwright.store.backend import Full
from dagwright.store.namespaces import FOLDER, Namespace, Namespaces
from dagwright.store.retention import Cleaner
from dagwright.store.volume import Amount, Volume

log = logging.getLogger(__name__)

# Each is a share of the volume, or of this much if the volume is larger.
_LARGEST = Amount(20 * 1024 * MIB, 2_000_000)
# Tasks may not fill this with what cannot be dropped.
_NOT_FOR_TASKS = 0.05
# Data is dropped to keep these free. The largest namespace must stop first, or its logs would take what others free.
_FREE_FOR_LARGEST, _FREE, _FREE_FOR_RUNS = 0.03, 0.02, 0.01
# This much more is dropped, so that it need not be done for each write.
_EXTRA = 0.005
# An upload looks for room each time that this much more has arrived.
_STEP = 0.00025
# A write takes an inode for its object, and some for folders and markers.
_INODES = 8
# Measuring reads every file, so it waits until the volume is this full. Writes and removals are counted from then on.
_MEASURED_FROM = 0.75
_MEASURE_SECONDS = 24 * 3600
# What a namespace can spare is believed for this long, so a flood of uploads does not load the API server.
_SPARE_SECONDS = 5


@dataclass(eq=False)
class _Upload:
    uid: str
    size: int
    arrived: int = 0


def _mib(count: int) -> str:
    return f"{max(count, 0) / MIB:,.1f} MiB"


@contextlib.contextmanager
def _unless_refused(namespace: Namespace) -> Iterator[None]:
    """Leaves out a namespace in which the store has lost its rights. An outage is for the client to wait out."""
    try:
        yield
    except ApiError as error:
        if error.is_outage:
            raise
        log.warning("the data of the namespace %s cannot give way: %s", namespace.name, error)


class Room:
    def __init__(self, client: Client, namespaces: Namespaces, volume: Volume, most_bytes: int | None) -> None:
        """`most_bytes` matters where the volume is only a folder of a larger disk."""
        self._client, self._namespaces, self._volume, self._most_bytes = client, namespaces, volume, most_bytes
        volume.on_change = self._changed
        # These are keyed by the namespace's UID.
        self._used: defaultdict[str, Amount] = defaultdict(Amount)
        self._spare: TTLCache[str, Amount] = TTLCache(100_000, _SPARE_SECONDS)
        self._measured_at: float | None = None
        self._measuring: asyncio.Task[None] | None = None
        self._uploads: list[_Upload] = []
        self._dropping = asyncio.Lock()
        self._unit, self._freed = Amount(), Amount()
        # This counts what was dropped before its time.
        self.dropped = 0

    def _changed(self, path: str, amount: Amount) -> None:
        if path.startswith(f"{FOLDER}/"):
            self._used[path.split("/")[1]] += amount
            self._freed -= amount.at_most(Amount())

    def forget_sizes(self) -> None:
        self._measured_at = None

    async def _measure(self) -> None:
        for uid in {*await self._volume.names(FOLDER), *self._used}:
            before = self._used[uid]
            measured = await self._volume.measure([f"{FOLDER}/{uid}"])
            self._used[uid] += measured - before
        self._measured_at = time.monotonic()

    async def _know_sizes(self, *, at_once: bool = True) -> None:
        is_due = self._measured_at is None or time.monotonic() > self._measured_at + _MEASURE_SECONDS
        if is_due and (not self._measuring or self._measuring.done()):
            self._measuring = asyncio.create_task(self._measure())
        if at_once and self._measured_at is None and self._measuring:
            await asyncio.shield(self._measuring)

    def _still_to_come(self) -> Amount:
        return Amount(sum(each.size - each.arrived for each in self._uploads))

    async def size_and_free(self, about_to_write: int = 0) -> tuple[Amount, Amount]:
        disk, free = await self._volume.size_and_free()
        size, taken = disk.at_most(Amount(self._most_bytes or disk.bytes, disk.inodes)), disk - free
        self._unit = size.at_most(_LARGEST)
        if not (size * _MEASURED_FROM).covers(taken + Amount(about_to_write) + self._still_to_come()):
            # The disk itself tells what is free, unless we may use only a part of it.
            await self._know_sizes(at_once=size != disk)
            taken = sum(self._used.values(), Amount(sum(each.arrived for each in self._uploads)))
        return size, free.at_most(Amount(size.bytes - taken.bytes, free.inodes))

    async def _shortage(self, size: int, share: float) -> Amount:
        """Returns what is lacking for that share to be free after a write. It is negative where there is enough."""
        _, free = await self.size_and_free(size)
        if not Amount().covers(shortage := self._unit * share + Amount(size, _INODES) - free):
            await self._know_sizes()
        return shortage

    async def bytes_by_name(self) -> Counter[str]:
        """Returns what each namespace takes, if that has been measured."""
        sizes: Counter[str] = Counter()
        for namespace in await self._namespaces.all() if self._measured_at else ():
            sizes[namespace.name] += self._used[namespace.uid].bytes
        return sizes

    def _weight(self, uid: str, shortage: Amount) -> int:
        """Returns how much a namespace has, with its uploads, of whatever is short."""
        if shortage.bytes <= 0 < shortage.inodes:
            return self._used[uid].inodes
        return self._used[uid].bytes + sum(each.size for each in self._uploads if each.uid == uid)

    async def _cleaner(self, namespace: Namespace) -> Cleaner | None:
        cleaner = Cleaner(self._client, self._namespaces, namespace)
        return None if await cleaner.is_moving() else cleaner

    async def _spare_of(self, namespace: Namespace) -> Amount:
        if (spare := self._spare.get(namespace.uid)) is None:
            spare = Amount()
            with _unless_refused(namespace):
                if cleaner := await self._cleaner(namespace):
                    used = self._used[namespace.uid]
                    spare = used - used.at_most(await self._volume.measure(await cleaner.needed_paths()))
            self._spare[namespace.uid] = spare
        return spare

    async def _drop(self, wanted: Amount, among: list[Namespace]) -> None:
        goal, steps = self._freed + wanted, dict[str, AsyncGenerator[bool]]()
        among, counts = [each for each in among if self._spare.get(each.uid) != Amount()], Counter[str]()
        while among and not Amount().covers(shortage := goal - self._freed):
            largest, was_useful = max(among, key=lambda each: self._weight(each.uid, shortage)), None
            with _unless_refused(largest):
                if largest.uid not in steps and (cleaner := await self._cleaner(largest)):
                    steps[largest.uid] = cleaner.remove_oldest()
                was_useful = await anext(steps[largest.uid], None) if largest.uid in steps else None
            if was_useful is None:
                self._spare[largest.uid] = Amount()
                among.remove(largest)
            else:
                self._spare.pop(largest.uid, None)
                counts[largest.name] += was_useful
                self.dropped += was_useful
        for name, count in (+counts).items():
            log.warning("the volume is full, so the %s oldest things of the namespace %s were dropped", count, name)

    async def _make(self, size: int, share: float, smallest: str | None = None) -> bool:
        """Returns whether the share is free after a write. No namespace that has less than `smallest` gives way."""
        if Amount().covers(await self._shortage(size, share)):
            return True
        async with self._dropping:
            if not Amount().covers(shortage := await self._shortage(size, share)):
                least = self._weight(smallest, shortage) if smallest else 0
                among = [each for each in await self._namespaces.all() if self._weight(each.uid, shortage) >= least]
                await self._drop(shortage + self._unit * _EXTRA, among)
            return Amount().covers(await self._shortage(size, share))

    async def for_runs(self, _: str, size: int) -> None:
        await self._make(size, _FREE_FOR_RUNS)

    async def for_log(self, uid: str, size: int) -> None:
        """Raises Full. One task that logs without end must not push out the history of every namespace."""
        if not Amount().covers(shortage := await self._shortage(size, _FREE_FOR_LARGEST)):
            own = self._weight(uid, shortage)
            is_largest = all(self._weight(other, shortage) <= own for other in [*self._used])
            if not await self._make(size, _FREE_FOR_LARGEST if is_largest else _FREE, smallest=uid):
                raise Full("the store's volume is full of what existing runs need")

    async def _check_fit(self, size: int) -> None:
        """Raises Full unless the upload fits once all is dropped that can be. Nothing is dropped yet."""

        async def shortage() -> Amount:
            return await self._shortage(size, _NOT_FOR_TASKS) + self._still_to_come()

        if Amount().covers(await shortage()):
            return
        await self._know_sizes()
        async with self._dropping:
            lacking, spare = await shortage(), Amount()
            for namespace in sorted(await self._namespaces.all(), key=lambda each: -self._weight(each.uid, lacking)):
                if not spare.covers(lacking):
                    spare += await self._spare_of(namespace)
            if not spare.covers(lacking := await shortage()):
                left = size - lacking.bytes + spare.bytes
                what = f"only {_mib(left)} left, and this is {_mib(size)}" if left < size else "no inodes left"
                raise Full(
                    f"besides what existing runs need, the store's volume has {what}; "
                    "delete runs that have large outputs, or raise the chart's store.volume.size"
                )

    @contextlib.asynccontextmanager
    async def for_upload(self, uid: str, size: int, body: AsyncIterator[bytes]) -> AsyncIterator[AsyncIterator[bytes]]:
        """Raises Full, or gives the body's pieces. Room is made only as they come, since a client may hang up."""
        await self._check_fit(size)
        self._uploads.append(upload := _Upload(uid, size))

        async def pieces() -> AsyncIterator[bytes]:
            made = 0
            async for piece in body:
                if upload.arrived + len(piece) > made:
                    step = min(max(len(piece), (self._unit * _STEP).bytes), size - upload.arrived)
                    if not (
                        await self._make(step, _FREE) or Amount().covers(await self._shortage(step, _FREE_FOR_RUNS))
                    ):
                        raise Full("the store's volume has become full of what existing runs need")
                    made = upload.arrived + step
                upload.arrived += len(piece)
                yield piece

        try:
            yield pieces()
        finally:
            self._uploads.remove(upload)
