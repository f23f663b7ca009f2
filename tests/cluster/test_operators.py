"""Own images, pools, callbacks, sensors and child runs, with the controller restarted under them."""

import hashlib
import json
import threading
from datetime import datetime

import pytest

from dagwright.pods.release import is_live
from tests.support import bash, container, env, kind, manifest, messages, output, phases, python, secret
from tests.support.stack import CONTROLLERS, controller, controller_down, eventually, setting

pytestmark = pytest.mark.stack


def test_bash_and_python_in_an_image_without_dagwright(ns):
    big = "é'\\$\n" * 50_000 + "."
    digest = 'printf %s "$X" | md5sum | cut -c1-32 > $DAGWRIGHT_OUTPUT'
    ns.start(
        bash("absent", "! python3 -c 'import dagwright'"),
        python("make", "lib.job:big"),
        bash("copy", 'printf %s "$X" > $DAGWRIGHT_OUTPUT', after=["make"], env=env(X="{{ outputs.make }}")),
        bash("digest", digest, after=["copy"], env=env(X="{{ outputs.copy }}")),
        bash("files", "touch new; ./tool.sh > $DAGWRIGHT_OUTPUT", outputFormat="JSON"),
        bash("too-much", "head -c 2000000 /dev/zero > $DAGWRIGHT_OUTPUT"),
        bash("fails", "echo the cause; exit 3"),
        bash("skips", "exit 99"),
        python("raises", "lib.job:boom"),
        bash("stopped", "trap 'exit 0' TERM; echo up; sleep 600 & wait"),
        files={"lib/job.py": f"def big(): return {big[:5]!r} * 50_000 + '.'\ndef boom(): 1 / 0", "tool.sh": "echo [1]"},
        defaults={"image": setting("STACK_PYTHON")},
    )
    pod = ns.task("stopped", phase="Running")["pod"]
    eventually(lambda: ns.log(pod) == "up\n")
    ns.delete("pods", pod)
    status = ns.finished()
    assert (output(status, "digest"), output(status, "files")) == (hashlib.md5(big.encode()).hexdigest(), [1])
    assert [phases(status)[name] for name in ("absent", "skips", "stopped")] == ["Succeeded", "Skipped", "Failed"]
    told = messages(status)
    assert (told["fails"], told["raises"]) == ("exit code 3: the cause", "ZeroDivisionError: division by zero")
    assert "the limit is 512 KiB" in told["too-much"]


def test_failures_of_services_are_one_line_in_status(ns, postgres, web):
    web.replies["/"] = 500, {}, b"oops"
    ns.create(secret("wrong", **postgres | {"password": "wrong-canary"}))
    ns.create(secret("closed", **postgres | {"port": "1"}))
    ns.create(secret("partial", token="wrong-canary"))
    status = ns.run(
        *(kind(name, "sql", connection=name, query="SELECT 1") for name in ("wrong", "closed")),
        kind("partial", "notify", connection="partial", message="m"),
        kind("http", "http", url=web.url, connection="partial"),
    )
    causes = {
        "wrong": "password authentication failed",
        "closed": "refused",
        "partial": "has no key url",
        "http": "500",
    }
    assert all(causes[name] in message for name, message in messages(status).items()), messages(status)
    assert "canary" not in json.dumps([status, ns.list("events"), ns.list("configmaps")])


def test_a_queued_run_is_late_too(ns, web):
    late = {"late": {"http": {"url": web.url, "body": "{{ run_id }} {{ error }}"}}}
    ns.start(kind("ok", "approval"), maxActiveRuns=1, lateAfter="2s", callbacks=late)
    ns.task("ok", reason="WaitingForApproval")
    ns.create(manifest("PipelineRun", "queued", pipeline="test"))
    ns.until(lambda status: status.get("callbacks", {}).get("late/0/", {}).get("phase") == "Succeeded", "queued")
    assert "queued the run has not ended after 2s: maxActiveRuns is 1" in [request["body"] for request in web.requests]
    ns.delete("pipelineruns", "test")
    ns.task("ok", "queued", reason="WaitingForApproval")
    assert sum(request["body"].startswith("queued") for request in web.requests) == 1


def test_a_parent_that_is_stopped_stops_the_child_that_it_waits_for(ns):
    ns.create(manifest("Pipeline", "child", tasks=[kind("ok", "approval")]))
    tasks = [kind(name, "runPipeline", pipeline="child", wait=name == "waits") for name in ("waits", "leaves")]
    status = ns.run(*tasks, timeout="3s")
    assert ns.finished(status["tasks"]["waits"]["child"])["phase"] == "Cancelled"
    assert ns.status(output(status, "leaves"))["phase"] == "Running"


def test_a_pool_goes_by_priority_across_pipelines_and_counts_a_pod_until_it_has_stopped(ns):
    ns.start(bash("a", "trap 'sleep 3; exit' TERM; echo up; sleep 600 & wait", pool="p"))
    assert ns.task("a", reason="PoolNotFound")["message"] == "there is no Pool named p"
    ns.create(manifest("Pool", "p", slots=1))
    pod = ns.task("a", phase="Running")["pod"]
    eventually(lambda: ns.log(pod))
    for name, priority in (("low", 0), ("high", 1)):
        ns.start(bash("a", "sleep 1", pool="p", priority=priority), name=name)
    eventually(lambda: {"used": 1, "waiting": 2, "holders": ["test"]}.items() <= ns.get("pools", "p")["status"].items())
    ns.delete("pipelineruns", "test")
    eventually(lambda: "pod" in ns.status("high")["tasks"]["a"])
    assert not (old := ns.get("pods", pod)) or not is_live(old)
    assert ns.finished("low")["tasks"]["a"]["startedAt"] >= ns.status("high")["tasks"]["a"]["finishedAt"]


@pytest.mark.exclusive
def test_a_restart_repeats_no_callback_or_child_and_keeps_a_sensors_clock(ns, web):
    ns.create(manifest("Pipeline", "child", tasks=[kind("w", "waitFor", delay="8s")]))
    slow_alert = {"bash": {"script": f"python3 -c 'import urllib.request as r; r.urlopen(\"{web.url}\")'; sleep 4"}}
    ns.start(
        bash("sensor", "false", sensor={"interval": "1s", "timeout": "20s"}),
        bash("fails", "false", callbacks={"failure": slow_alert}),
        kind("child", "runPipeline", pipeline="child"),
    )
    eventually(lambda: web.requests)
    first = datetime.fromisoformat(
        ns.until(lambda s: "firstCheckAt" in s["tasks"]["sensor"])["tasks"]["sensor"]["firstCheckAt"]
    )
    with controller_down():
        pass
    status = ns.finished()
    assert 20 <= (datetime.fromisoformat(status["finishedAt"]) - first).total_seconds() < 30
    assert (status["tasks"]["sensor"]["reason"], phases(status)["child"]) == ("SensorTimeout", "Succeeded")
    assert (len(web.requests), len(ns.list("pipelineruns"))) == (1, 2)


@pytest.mark.exclusive
@pytest.mark.soak
def test_two_hundred_runs_never_hold_four_slots_of_three(ns, busybox):
    ns.create(manifest("Pool", "p", slots=3))
    ns.create(manifest("Pipeline", "test", tasks=[container("a", "true", image=busybox, pool="p")], maxActiveRuns=200))
    live, seen, most = set(), set(), [0]

    def count_live_pods():
        url = f"{ns.api.server}/api/v1/namespaces/{ns.name}/pods"
        with ns.api.get(url, params={"watch": "true", "resourceVersion": "0"}, stream=True) as events:
            for line in events.iter_lines():
                pod = json.loads(line)["object"]
                seen.add(name := pod["metadata"]["name"])
                (live.add if is_live(pod) else live.discard)(name)
                most[0] = max(most[0], len(live))
                if len(seen) == 200 and not live:
                    return

    (watcher := threading.Thread(target=count_live_pods, daemon=True)).start()
    for number in range(200):
        ns.create(manifest("PipelineRun", f"r{number}", pipeline="test"))
    eventually(lambda: len(seen) > 30)
    controller("delete", "pods", CONTROLLERS, "--grace-period=1")
    watcher.join(300)
    assert (len(seen), most[0]) == (200, 3)
    eventually(lambda: all(run["status"].get("phase") == "Succeeded" for run in ns.list("pipelineruns")))
