"""`logs` and `why` with a real store and API server, and a kubelet whose log the test writes and rotates."""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from dagwright.api.logs import LAST_LINES, LogPart, LogState, Progress, packed_parts
from dagwright.engine.task.path import Path
from dagwright.kube.log_place import GAP, Place
from tests.support import config_map
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.fronts import Fronts, served_log
from tests.support.stack import eventually
from tests.support.stored_runs import allow, in_cluster, send, stored_run

pytestmark = pytest.mark.stack
START = datetime(2025, 1, 1, tzinfo=UTC)
# Lines repeat, and some are not text, so nothing but the saved place can tell where the store's copy ends.
LINES = [
    (START + timedelta(seconds=5 * (n // 3)), [b"same\n", b"\xff\x1b[31m\r\n", b"same\n"][n % 3]) for n in range(30)
]


def text(start=0, end=None):
    return b"".join(line for _, line in LINES[start:end])


@pytest.fixture(scope="module")
def proxy(store):
    with store.proxied() as proxy:
        yield proxy


class Attempt:
    """The first attempt of the task `a` of the live run `r`, with a pod on the test's own node."""

    def __init__(self, ns, store, kubelet):
        self.ns, self.store, self.kubelet, self.copied = ns, store, kubelet, 0
        tasks = {"a": {"phase": "Failed", "attempt": 1, "pod": "pod", "reason": "Error"}}
        self.stored = in_cluster(ns, stored_run("r", START, phase="Failed", tasks=tasks))
        send(store, ns, [self.stored])
        address = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status = address | {"daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}}}
        node = {"metadata": {"name": uuid.uuid4().hex}, "status": status}
        assert ns.api.post(f"{ns.api.server}/api/v1/nodes", json=node).ok
        eventually(lambda: ns.get("serviceaccounts", "default"))
        rights = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
        rights["seccompProfile"] = {"type": "RuntimeDefault"}
        main = {"name": "main", "image": "x", "securityContext": rights}
        main["terminationMessagePolicy"] = "FallbackToLogsOnError"
        spec = {"nodeName": node["metadata"]["name"], "containers": [main]}
        ns.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec})
        self.set_state(running={"startedAt": "2025-01-01T00:00:00Z"})

    def set_state(self, **state):
        state = {"running": None} | state
        self.ns.patch("pods", "pod/status", {"status": {"containerStatuses": [{"name": "main", "state": state}]}})

    def end(self, **report):
        times = {"startedAt": "2025-01-01T00:00:00Z", "finishedAt": "2025-01-01T00:01:00Z"}
        self.set_state(terminated={"exitCode": 1, "message": json.dumps({"complete": False} | report) + "\n"} | times)

    def delete_pod(self):
        self.ns.delete("pods", "pod", gracePeriodSeconds=0)

    def copy(self, end, state=LogState.OPEN, **more):
        """Sends the store the lines up to that one, as the archiver does."""
        (place := Place()).begin_stream(0)
        place.new_in(served_log(LINES[:end], {"timestamps": "true"}))
        progress = Progress(size=len(text(0, end)), state=state, place=place.saved())
        put(self.store, self.ns, self.stored, progress, text(self.copied, end), **more)
        self.copied = end


def put(store, ns, stored, progress, content, **more):
    which = {"run": stored.run["metadata"]["uid"], "pod": "pod", "instance": "tasks/a", "attempt": 1, "masked": True}
    offset = progress.size - len(content)
    part = LogPart(**which | more, created_at="2025", offset=offset, progress=progress, text=content)
    assert store.archiver(ns).put("/v1/logs", packed_parts([part])).json() == []


@pytest.fixture
def attempt(ns, store, proxy):
    with contextlib.closing(Fronts(ns.api)) as kubelet:
        yield Attempt(ns, store, kubelet)
    proxy.mend()
    proxy.user = None


def start(ns, *words):
    command = [sys.executable, "-m", "dagwright", *words, "-n", ns.name]
    return subprocess.Popen(command, env=os.environ | ns.api.variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def logs(ns, *words):
    """Returns the bytes of standard output, and the text of standard error."""
    with start(ns, "logs", "r", *words or ["a"]) as process:
        out, error = process.communicate(timeout=120)
    return out, error.decode()


def test_the_pod_goes_on_where_the_store_ends_though_it_has_lost_the_start(ns, attempt):
    attempt.copy(17)
    attempt.kubelet.log = LINES[12:]
    assert logs(ns) == (text(), "")
    attempt.kubelet.has_exited = True
    assert logs(ns, "a", "--follow") == (text(), "")


def test_what_the_kubelet_has_rotated_away_is_waited_for_and_else_marked(ns, attempt, proxy):
    attempt.copy(6)
    attempt.kubelet.log = LINES[21:]
    assert logs(ns) == (text(0, 6) + GAP + text(21), "")
    attempt.kubelet.log = []
    assert logs(ns) == (text(0, 6) + LAST_LINES[LogState.OPEN], "")
    attempt.kubelet.log = LINES[21:]
    attempt.end()

    def catch_up(request):
        if "offset" in request.query and attempt.copied < 23:
            attempt.copy(12 if attempt.copied < 12 else 23)

    proxy.fault = catch_up
    assert logs(ns) == (text(), "")


def test_a_part_is_never_given_as_the_whole(ns, attempt, proxy):
    attempt.kubelet.log = LINES[21:]
    assert logs(ns)[0] == text(21)
    assert "the start of this log may be missing" in logs(ns)[1]
    attempt.end(logLines=30)
    attempt.copy(9, LogState.BROKEN_OFF)
    assert logs(ns) == (text(0, 9) + LAST_LINES[LogState.BROKEN_OFF], "")
    proxy.fault = lambda request: "502" if "/proxy/" in request.path else None
    out, error = logs(ns)
    assert (out, "21 of 30 lines are missing" in error, "the store cannot be read" in error) == (text(21), True, True)
    attempt.kubelet.log = LINES
    assert logs(ns) == (text(), "")
    proxy.mend()
    assert logs(ns) == (text(), "")

    attempt.delete_pod()
    assert logs(ns) == (text(0, 9) + LAST_LINES[LogState.BROKEN_OFF], "")
    proxy.fault = lambda request: "502" if "/proxy/" in request.path else None
    assert "no pod or kept tail has that log, and the store cannot be read" in logs(ns)[1]
    ns.create(config_map("pod-log", log="the end\n"))
    out, error = logs(ns)
    assert (out, "only the end" in error, "the store cannot be read" in error) == (b"the end\n", True, True)


@pytest.mark.parametrize("masked", [True, False])
def test_why_quotes_a_stored_log_only_if_it_is_masked(ns, attempt, masked):
    attempt.copy(30, LogState.COMPLETE, masked=masked)
    attempt.delete_pod()
    ns.delete("pipelineruns", "r")
    told = ns.cli("why", "r")
    assert ("│ same" in told, "dagwright logs r a" in told) == (masked, not masked)
    assert logs(ns) == (text(), "")


def test_a_viewer_reaches_each_attempt_item_and_firing_of_a_stored_run(ns, store, proxy):
    done = {"phase": "Succeeded", "attempt": 1}
    tasks = {"a": done | {"attempt": 14}, "each": done | {"forEach": {"count": 3, "succeeded": "0-2", "ended": 3}}}
    stored = stored_run("r", START, tasks=tasks, callbacks={"retry/1/a": done, "retry/2/a": done})
    cases = {
        ("a", "--attempt=2"): (Path.of_task("a"), 2),
        ("each[1]", "--attempt=1"): (Path("items", "1/each"), 1),
        ("each[5]", "--attempt=1"): (Path("items", "5/each"), 1),
        ("a", "--attempt=15"): (Path.of_task("a"), 15),
        ("each", "--index=1"): (Path("items", "1/each"), 2),
        ("a", "--callback=retry", "--firing=1"): (Path("callbacks", "retry/1/a"), 1),
        ("a", "--callback=retry"): (Path("callbacks", "retry/2/a"), 1),
    }
    for words, (path, number) in cases.items():
        content, pod = " ".join(words).encode(), path.pod_name("r", stored.run["metadata"]["uid"], number)
        whole = Progress(size=len(content), state=LogState.COMPLETE)
        put(store, ns, stored, whole, content, pod=pod, instance="/".join(path), attempt=number)
    send(store, ns, [stored])
    allow(ns, "viewer", "pipelineruns", "storepasses", "pods", "pods/log")
    proxy.user = "viewer"
    try:
        eventually(lambda: logs(ns, "a", "--attempt=2")[0])
        assert {words: logs(ns, *words) for words in cases} == {
            words: (" ".join(words).encode(), "") for words in cases
        }
    finally:
        proxy.user = None
