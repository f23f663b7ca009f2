"""Logs that the real kubelet rotates several times. Run with `make soak`."""

import hashlib

import pytest

from dagwright.kube.log_place import GAP
from tests.cluster.test_stored_logs import Stored
from tests.support import bash, container
from tests.support.stack import controller_down, eventually

pytestmark = [pytest.mark.stack, pytest.mark.exclusive]


def numbers(count, width, every, pause):
    """Returns a script that writes numbered lines in bursts, each of which ends in the middle of a line."""
    body = f'printf "%0{width}d\\n", i; if (i % {every} == 0) system("sleep {pause}")'
    return f"awk 'BEGIN {{ for (i = 1; i <= {count}; i++) {{ {body} }} }}' | cat; sleep 2"


def digest_of(count, width):
    return hashlib.sha256(b"".join(b"%0*d\n" % (width, number) for number in range(1, count + 1))).hexdigest()


def test_200_megabytes_are_whole_after_their_pod_and_run_are_gone(ns, busybox):
    ns.start(
        container("steady", "sh", "-c", numbers(1_000_000, 199, 25_000, 1), image=busybox),
        # This one writes far faster than the kubelet serves its log.
        bash("fast", "seq 2000000", after=["steady"]),
    )
    stored = Stored(ns)
    assert ns.finished(seconds=600)["phase"] == "Succeeded"
    ns.delete("pipelineruns", "test")
    eventually(lambda: not ns.list("pods"))
    for task, count, width in (("steady", 1_000_000, 199), ("fast", 2_000_000, 1)):
        [log] = stored.logs(f"tasks/{task}", seconds=600)
        assert hashlib.sha256(log).hexdigest() == digest_of(count, width), (len(log), log.count(GAP), log[:200])


def test_a_restart_doubles_nothing_and_what_was_rotated_away_is_told_of(ns, busybox):
    slow = container("slow", "sh", "-c", numbers(6000, 9, 100, 1), image=busybox)
    ns.start(slow, container("rotated", "sh", "-c", numbers(120_000, 999, 2000, 1), image=busybox))
    stored = Stored(ns)
    eventually(lambda: sum(each["size"] > 0 for each in stored.listed()) == 2)
    pod = ns.status()["tasks"]["rotated"]["pod"]

    def first_line():
        return ns.api.get(ns.url("pods", f"{pod}/log"), params={"limitBytes": 2000}).text

    with controller_down():
        first = first_line()
        eventually(lambda: first_line() != first)
    assert hashlib.sha256(stored.logs("tasks/slow", seconds=300)[0]).hexdigest() == digest_of(6000, 9)
    stretches = stored.logs("tasks/rotated", seconds=300)[0].split(GAP)
    # A gap can begin and end in the middle of a line.
    lines = [[int(line) for line in each.splitlines()[1:-1]] for each in stretches]
    assert all(each == list(range(each[0], each[-1] + 1)) for each in lines)
    assert (len(lines), lines[0][0], lines[0][-1] < lines[1][0], lines[1][-1]) == (2, 2, True, 119_999)
