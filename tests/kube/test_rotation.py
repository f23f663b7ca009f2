"""A log is whole across rotations, however far its reader falls behind, and else says where it is not.

The kubelet here does what `ReadLogs` in k8s.io/cri-client does, and the runtime splits a line at a rotation as
containerd does. tests/cluster/soak_long_logs.py has the real ones.
"""

import asyncio
import contextlib
import json
import math
import random
from datetime import UTC, datetime

import pytest

from dagwright.kube.client import ApiError, Client
from dagwright.kube.following import LogReader, Spares, clock, followed_log
from dagwright.kube.log_place import GAP, Place
from tests.simulation.loop import VirtualLoop

START = datetime(2030, 1, 1, tzinfo=UTC)
SOURCE = "ns", "pod", "main"
RECORD_BYTES = 16 * 1024


class Kubelet(Client):
    """`writes` are pairs of a second and a text. A stream gives `speed` bytes a second."""

    def __init__(self, dice, writes, rotations, speed):
        super().__init__()
        self._dice, self._rotations, self._speed = dice, rotations, speed
        self.whole, self._exit = b"".join(text for _, text in writes), writes[-1][0] + 0.01
        self._files, self.streams, self.trouble = [[] for _ in range(len(rotations) + 1)], 0, b""
        for second, text in writes:
            for start in range(0, len(text), RECORD_BYTES):
                self._write(second + start * 1e-9, text[start : start + RECORD_BYTES])

    def _write(self, second, text):
        records = self._files[number := self._newest(second)]
        if number and not records and len(text) > 1 and self._dice.random() < 0.7:
            cut = self._dice.randrange(1, len(text))
            is_straggler = second < (rotation := self._rotations[number - 1]) + 0.1 and self._dice.random() < 0.5
            self._files[number - 1].append((second + 1e-5 if is_straggler else rotation, text[:cut]))
            text = text[cut:]
        records.append((second, text))

    def _newest(self, second):
        return sum(rotation <= second for rotation in self._rotations)

    async def _read(self, follow, since):
        number, position, created, is_new_line, is_running = self._newest(clock()), 0, None, True, True
        yield b""
        while True:
            records, piece = self._files[number], b""
            now = clock() if number == self._newest(clock()) else math.inf
            while position < len(records) and records[position][0] <= now and len(piece) < 50_000:
                second, text = records[position]
                if second >= since:
                    piece += b"2030-01-01T00:%02d:%012.9fZ " % divmod(second, 60) * is_new_line + text
                position, is_new_line = position + 1, text.endswith(b"\n")
            if piece:
                yield piece
                await asyncio.sleep(len(piece) / self._speed)
            elif not (follow and is_running):
                return
            elif self.trouble:
                yield self.trouble
                return
            elif created is None:
                # It hears of new files only from the first time that it has caught up.
                created = self._newest(clock())
            elif (is_running := clock() < self._exit) and created < self._newest(clock()):
                number, position, created = self._newest(clock()), 0, created + 1
            else:
                await asyncio.sleep(0.05)

    async def log_stream(self, namespace, pod, container, lines, *, follow, resumable):
        since = (datetime.fromisoformat(resumable.get("sinceTime", "2000-01-01T00:00:00Z")) - START).total_seconds()
        left = int(resumable.get("limitBytes", 2**60))
        self.streams += 1
        try:
            async for piece in self._read(follow, since):
                cut = self._dice.choice([len(piece), self._dice.randint(0, len(piece))])
                for each in filter(None, (piece[:left][:cut], piece[:left][cut:])) if piece else [b""]:
                    yield each
                if (left := left - len(piece)) <= 0:
                    return
        finally:
            self.streams -= 1


def flood(dice, seconds, *, pauses=False):
    second, writes = 0.0, []
    while second < seconds:
        writes.append((second, b"%d %b\n" % (len(writes), dice.randbytes(dice.randint(0, 2500)).hex().encode())))
        second += 20 if pauses and second < seconds - 25 and dice.random() < 0.005 else 0.05
    return writes


def rotations(dice, writes):
    """The kubelet looks every ten seconds, and rotates a file that has grown large."""
    found, tick = [], dice.uniform(0.5, 10)
    while tick < writes[-1][0]:
        if sum(len(text) for second, text in writes if (found[-1] if found else 0) <= second < tick) > 100_000:
            found.append(tick)
        tick += 10
    return found


def played(work):
    loop = VirtualLoop()
    try:
        return loop.run_until_complete(work)
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


async def followed(kubelet, pause=lambda: 0):
    pieces = []
    async for piece in followed_log(kubelet, SOURCE):
        pieces.append(piece)
        await asyncio.sleep(pause())
    assert kubelet.streams == 0
    return b"".join(pieces)


def check_is_honest(got, whole):
    """Each stretch is in the log, after the one before, and only a note stands for what is left out."""
    stretches, at = got.split(GAP), 0
    assert whole.startswith(stretches[0].removesuffix(b"\n"))
    for stretch in stretches:
        # The note begins a line of its own.
        at = whole.index(stretch := stretch.removesuffix(b"\n"), at) + len(stretch)
    assert not stretches[-1] or len(whole) - at <= 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("speed", [8_000, 45_000, 10_000_000])
def test_a_flood_is_whole_at_any_speed_of_reading(seed, speed):
    writes = flood(dice := random.Random(seed), 45, pauses=seed % 2)
    kubelet = Kubelet(dice, writes, rotations(dice, writes), 10_000_000)
    # First the reader is slow, and then the kubelet.
    assert played(followed(kubelet, lambda: 25_000 / speed)) == kubelet.whole
    kubelet = Kubelet(dice, writes, rotations(dice, writes), max(speed, 30_000))
    assert played(followed(kubelet)) == kubelet.whole


@pytest.mark.parametrize("seed", range(4))
def test_one_endless_line_is_whole(seed):
    dice = random.Random(seed)
    writes = [(n / 20, dice.randbytes(8000).hex().encode()) for n in range(dice.randint(200, 600))]
    kubelet = Kubelet(dice, writes, rotations(dice, writes), 10_000_000)
    assert played(followed(kubelet)) == kubelet.whole


async def with_restarts(kubelet, dice, longest_pause, spares=None):
    """Each reader stops at some moment, and the next goes on from what was saved with some earlier piece."""
    saved, kept, has_ended = {}, b"", False
    while not has_ended:
        reader, text, until = LogReader(kubelet, SOURCE, Place(saved), spares), kept, clock() + dice.uniform(0, 25)
        was_over = clock() > 46
        async with contextlib.aclosing(reader.read(follow=True)) as pieces:
            async for piece in pieces:
                text += piece
                if dice.random() < 0.3:
                    saved, kept = json.loads(json.dumps(reader.place.saved())), text
                if clock() > until:
                    break
            else:
                has_ended = was_over
        await asyncio.sleep(dice.uniform(0, longest_pause))
    return text + reader.place.end_log()


@pytest.mark.parametrize("seed", range(10))
def test_a_restart_doubles_nothing_and_tells_of_what_is_lost(seed):
    writes = flood(dice := random.Random(seed), 45)
    kubelet = Kubelet(dice, writes, [], 200_000)
    assert played(with_restarts(kubelet, dice, 5)) == kubelet.whole
    kubelet = Kubelet(dice, writes, rotations(dice, writes), dice.choice([30_000, 10_000_000]))
    check_is_honest(played(with_restarts(kubelet, dice, 12)), kubelet.whole)


@pytest.mark.parametrize("spares", [0, 1])
def test_files_that_could_not_be_kept_open_are_told_of(spares):
    async def slowly(reader):
        text = b""
        for _ in range(2):
            async for piece in reader.read(follow=True):
                text += piece
                await asyncio.sleep(4)
        return text + reader.place.end_log()

    writes, left = flood(dice := random.Random(spares), 65), Spares(spares)
    kubelet = Kubelet(dice, writes, rotations(dice, writes), 10_000_000)
    check_is_honest(got := played(slowly(LogReader(kubelet, SOURCE, spares=left))), kubelet.whole)
    assert (GAP in got, left) == (True, Spares(spares))


def test_a_long_silence_after_a_rotation_is_no_gap():
    writes = [*flood(dice := random.Random(0), 5), (600, b"at last\n")]
    kubelet = Kubelet(dice, writes, [8], 10_000_000)
    kubelet._files[0], kubelet._files[1] = [*writes[:-1]], writes[-1:]
    assert played(followed(kubelet)) == kubelet.whole


def test_what_the_kubelet_says_of_its_own_trouble_is_not_taken_for_the_log():
    async def read():
        async for piece in followed_log(kubelet, SOURCE):
            pieces.append(piece)

    kubelet, pieces = Kubelet(random.Random(0), [(0, b"one\n"), (9, b"two\n")], [], 1000), []
    kubelet.trouble = b"failed to create fsnotify watcher: too many open files"
    with pytest.raises(ApiError, match="the kubelet says: failed"):
        played(read())
    assert b"".join(pieces) == b"one\n"
