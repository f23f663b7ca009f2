"""Real pods' logs reach the store byte for byte, however the pods end. soak_long_logs.py has the long ones."""

import base64
import json
import random
import time

import pytest

from tests.support import bash, container, env, group, secret, teardown
from tests.support.stack import eventually, setting

pytestmark = pytest.mark.stack


class Stored:
    """Reads the logs of one run as a viewer does, through the API server's proxy."""

    def __init__(self, ns, run="test"):
        self._ns, self._uid = ns, ns.get("pipelineruns", run)["metadata"]["uid"]

    def get(self, path, **query):
        api = self._ns.api
        url = f"{api.server}/apis/dagwright.dev/v1alpha1/namespaces/{self._ns.name}/storepasses/dagwright"
        given = eventually(lambda: api.get(url).json().get("spec"))
        headers = {"Dagwright-Pass": given["token"]}
        return api.get(api.server + given["proxy"] + path, params={"run": self._uid} | query, headers=headers)

    def listed(self, **query):
        return reply.json() if (reply := self.get("/v1/logs", **query)).ok else []

    def logs(self, instance, count=1, seconds=90):
        """Returns the logs of an instance, once that many are complete."""

        def complete():
            found = [each for each in self.listed(instance=instance) if each["complete"]]
            return found if len(found) >= count else time.sleep(0.3)

        return [self.get("/v1/log", pod=each["pod"]).content for each in eventually(complete, seconds)]


def test_any_bytes_are_kept_and_only_the_frame_is_not(ns, busybox):
    # The runtime itself drops a carriage return before a line break.
    odd = random.Random(0).randbytes(3000).replace(b"\r\n", b"\r") + b"\r50%\r2030-01-01T00:00:00.000000000Z \xff"
    write = "echo $ODD | base64 -d; head -c 2000000 /dev/zero | tr '\\0' x; sleep 2"
    mimic, large = "echo ::dagwright-output::mine", "seq 9000 >$DAGWRIGHT_OUTPUT"
    ns.create(secret("keys", password="canary-canary"))
    hidden = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "password"}}}]
    ns.run(
        container("odd", "sh", "-c", write, image=busybox, env=env(ODD=base64.b64encode(odd).decode())),
        container("unmasked", "sh", "-c", "echo $KEY", image=busybox, env=hidden),
        bash("framed", f"{mimic}; {large}"),
        bash("shell", f"printf unended; {large}", image=setting("STACK_PYTHON")),
        group("g", bash("mimic", mimic), forEach=["one"]),
    )
    stored = Stored(ns)
    assert stored.logs("tasks/odd") == [odd + b"x" * 2_000_000]
    assert stored.logs("tasks/framed") == stored.logs("items/g[0].mimic") == [b"::dagwright-output::mine\n"]
    assert stored.logs("tasks/shell") == [b"unended"]
    assert stored.logs("tasks/unmasked") == [b"canary-canary\n"]
    assert [each["instance"] for each in stored.listed() if not each["masked"]] == ["tasks/unmasked"]


def test_pods_that_are_stopped_or_deleted_leave_their_logs(ns, busybox):
    linger = "trap 'echo stopping; exit 1' TERM; echo try $TRY; test $TRY = 2 || { sleep 300 & wait; }"
    fields = {"image": busybox, "env": env(TRY="{{ attempt }}")}
    ns.start(
        container("timed", "sh", "-c", linger, timeout="4s", **fields),
        container("evicted", "sh", "-c", linger, retries=1, retryDelay="0s", **fields),
        container("sensor", "sh", "-c", "echo check $TRY; test $TRY = 2", sensor={"interval": "1s"}, **fields),
        container("held", "sh", "-c", linger, **fields),
        teardown(container("last", "echo", "torn down", image=busybox)),
    )
    stored = Stored(ns)
    for task in ("evicted", "held"):
        pod = ns.task(task, phase="Running")["pod"]
        # It is in the store while its pod still runs.
        eventually(lambda pod=pod: stored.get("/v1/log", pod=pod).text.startswith("try 1\n[this log is not complete"))
    ns.evict(ns.status()["tasks"]["evicted"]["pod"])
    assert stored.logs("tasks/evicted", 2) == [b"try 1\nstopping\n", b"try 2\n"]
    assert stored.logs("tasks/timed") == [b"try 1\nstopping\n"]
    assert stored.logs("tasks/sensor", 2) == [b"check 1\n", b"check 2\n"]
    eventually(lambda: len(ns.list("pods", labelSelector="dagwright.dev/task=sensor")) == 1)

    ns.delete("pipelineruns", "test", propagationPolicy="Foreground")
    assert stored.logs("tasks/held") + stored.logs("tasks/last") == [b"try 1\nstopping\n", b"torn down\n"]
    run = eventually(lambda: stored.get("/v1/run", name="test") or None).json()["run"]
    assert run["status"]["tasks"]["last"]["phase"] == "Succeeded"


def test_a_run_that_is_deleted_as_it_ends_is_kept(ns):
    ns.start(bash("hook", "echo done; seq 9000 >$DAGWRIGHT_OUTPUT"))
    stored, watch = Stored(ns), {"watch": "true", "timeoutSeconds": 120}
    with ns.api.get(ns.url("pipelineruns"), params=watch, stream=True) as events:
        statuses = (json.loads(line)["object"].get("status", {}) for line in events.iter_lines(None))
        status = next(each for each in statuses if "finishedAt" in each)
        ns.delete("pipelineruns", "test", propagationPolicy="Foreground")
    assert stored.logs("tasks/hook") == [b"done\n"]
    kept = eventually(lambda: stored.get("/v1/run", name="test") or None).json()["configMaps"]
    assert json.loads(kept[status["tasks"]["hook"]["outputConfigMap"]]["output.json"]).endswith("8999\n9000")
