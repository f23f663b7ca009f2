"""A followed log is whole, wherever its stream is cut."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.kube.client import ApiError, Client
from dagwright.kube.following import followed_log
from tests.simulation.loop import VirtualLoop
from tests.support.fronts import served_log

START = datetime(2030, 1, 1, tzinfo=UTC)
TEXTS = st.sampled_from([b"", b"same", b"2030-01-01T00:00:00Z like a time", "før\r".encode(), b"\xff" * 90])
# Lines can have the same time, and those of two streams can be slightly out of order.
STEPS = st.sampled_from([0, 0, 1e-6, -1e-6, 0.4, 5])


class Kubelet(Client):
    """Serves a log once for each turn, cut after so many bytes, in order or not. The last log is then served whole."""

    def __init__(self, turns, size=64):
        super().__init__()
        self._turns, self._last, self._size = list(turns), turns[-1][0], size

    async def log_stream(self, namespace, pod, container, lines, *, follow, resumable):
        log, cut, is_clean = self._turns.pop(0) if self._turns else (self._last, None, True)
        if log is None:
            raise ApiError(404, "the pod is gone", "NotFound")
        yield b""
        data = served_log(log[-(lines or 0) :], resumable)[:cut]
        for start in range(0, len(data), self._size):
            yield data[start : start + self._size]
        if not is_clean:
            raise ApiError(0, "the log broke off")


def followed(client, tail=None):
    async def read():
        return b"".join([piece async for piece in followed_log(client, ("ns", "pod", "main"), tail)])

    loop = VirtualLoop()
    try:
        return loop.run_until_complete(read())
    finally:
        loop.close()


def numbered(*numbers):
    return [(START + timedelta(seconds=number), b"%d\n" % number) for number in numbers]


@given(
    st.lists(st.tuples(STEPS, TEXTS), max_size=30),
    st.lists(st.tuples(st.integers(0, 900), st.booleans()), max_size=8),
    st.integers(1, 300),
    st.sampled_from([b"", b"no line break"]),
)
def test_no_line_is_lost_or_repeated(lines, cuts, size, end):
    moment = START
    log = [(moment := moment + timedelta(seconds=step), text + b"\n") for step, text in lines]
    log += [(moment, end)] * bool(end)
    # Two orderly ends in a row with nothing new are the end of the container.
    turns = [(log, cut, is_clean and place % 2 == 0) for place, (cut, is_clean) in enumerate(cuts)]
    assert followed(Kubelet([*turns, (log, None, True)], size)) == b"".join(text for _, text in log)


def test_a_very_long_line_is_taken_up_in_its_middle():
    log = [*numbered(1), (START + timedelta(seconds=2), b"x" * 3_000_000 + b"\n"), *numbered(3)]
    assert followed(Kubelet([(log, 2_500_000, False), (log, None, True)], 2**16)) == b"".join(text for _, text in log)


def test_a_tail_is_not_followed_by_what_came_before_it():
    assert followed(Kubelet([(numbered(1, 2, 3), None, False), (numbered(1, 2, 3, 4), None, True)]), 1) == b"3\n4\n"


@pytest.mark.parametrize("rest", [(), (8, 9)])
def test_lines_that_were_rotated_away_meanwhile_are_told_of(rest):
    one, gap, *others = followed(Kubelet([(numbered(1), None, False), (numbered(*rest), None, True)])).splitlines()
    assert (one, b"may be missing" in gap, tuple(map(int, others))) == (b"1", True, rest)


def test_a_pod_that_is_gone_is_an_error_only_if_its_log_broke_off():
    assert followed(Kubelet([(numbered(1), None, True), (None, None, True)])) == b"1\n"
    with pytest.raises(ApiError, match="the rest cannot be read: the pod is gone"):
        followed(Kubelet([(numbered(1), None, False), (None, None, True)]))
