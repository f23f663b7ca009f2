import json

import pytest

from dagwright.api import names
from tests.support import bash, env, manifest, output, phases, python, secret
from tests.support.stack import eventually, setting

pytestmark = pytest.mark.stack

CODE = """
import os
from selectors import OURS
def use(value):
    print("got", os.environ["DB_password"])
    return [value, os.environ["FROM"], os.environ["TRY"]]
def third_time():
    open("/tmp/checks", "a").write("x")
    assert not os.path.exists("left"), "the folder is not clean"
    open("left", "w")
    return os.path.getsize("/tmp/checks") == 3
def hold(mebibytes):
    return len(b"x" * (mebibytes << 20))
"""
# The runner loads a module of the standard library that has this name.
FILES = {"code_.py": CODE, "selectors.py": "OURS = True"}
THIRD_TIME = "echo >> /tmp/checks; test ! -e left; touch left; test $(wc -l < /tmp/checks) = 3"


def _waiting(ns, task):
    def running():
        pods = ns.list("pods", labelSelector=f"{names.AHEAD},{names.TASK}={task}")
        return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

    return eventually(running)


def _with_times(ns, **seconds):
    """Tells the controller how long tasks have taken, so that a busy machine does not make it give up their pods."""
    tasks = {name: {"seconds": each, "startSeconds": 24} for name, each in seconds.items()}
    ns.create(manifest("PipelineState", "test", tasks=tasks))


def _let_end(ns, task):
    ns.kubectl("exec", ns.task(task, phase="Running")["pod"], "--", "touch", "/tmp/go")


WAIT = "until [ -e /tmp/go ]; do sleep 0.05; done"


def test_a_waiting_pod_is_handed_its_job_and_one_that_is_not_chosen_leaves_nothing(ns):
    ns.create(secret("db", password="correct-horse-battery"))
    _with_times(ns, a=25, chosen=0, other=0, lost=0)
    variables = env(FROM="{{ outputs.a }} $(TRY) $$", TRY="{{ attempt }}")
    ns.start(
        bash("a", f'{WAIT}; echo \'["chosen", "lost"]\' > $DAGWRIGHT_OUTPUT', branch=True, outputFormat="JSON"),
        python("chosen", "code_:use", "{{ outputs.a }}", after=["a"], connections=["db"], env=variables),
        bash("other", "echo ran", after=["a"]),
        bash("lost", "echo {{ attempt }} > $DAGWRIGHT_OUTPUT", after=["a"]),
        files=FILES,
    )
    chosen, other, lost = (_waiting(ns, name)["metadata"]["name"] for name in ("chosen", "other", "lost"))
    assert ns.log(other) == ""
    ns.evict(lost)
    _let_end(ns, "a")
    status = ns.finished()
    assert phases(status) == {"a": "Succeeded", "chosen": "Succeeded", "other": "Skipped", "lost": "Succeeded"}
    assert output(status, "chosen") == [["chosen", "lost"], json.dumps(["chosen", "lost"]) + " $(TRY) $$", "1"]
    assert (status["tasks"]["chosen"]["pod"], output(status, "lost")) == (chosen, "1")
    assert "got ***" in ns.cli("logs", "test", "chosen")
    ran = {entry["pod"] for entry in status["tasks"].values() if "pod" in entry}
    eventually(lambda: {pod["metadata"]["name"] for pod in ns.list("pods")} == ran)
    assert not ns.list("pods", labelSelector=names.AHEAD)


def test_a_sensors_close_checks_share_a_pod(ns):
    sensor = {"interval": "1s"}
    status = ns.run(
        python("py", "code_:third_time", sensor=sensor),
        bash("sh", THIRD_TIME, sensor=sensor),
        bash("own", THIRD_TIME, sensor=sensor, image=setting("STACK_IMAGE")),
        files=FILES,
    )
    assert {(entry["phase"], entry["attempt"]) for entry in status["tasks"].values()} == {("Succeeded", 1)}
    assert ns.log(status["tasks"]["py"]["pod"]).count("not yet: it gave false") == 2


def test_a_task_that_runs_out_of_memory_gets_more_and_so_does_the_next_run(ns):
    settings = {"resources": {"limits": {"memory": "48Mi"}}, "onOutOfMemory": {"factor": 3, "max": "1Gi"}}
    first = ns.run(python("a", "code_:hold", 80, **settings), files=FILES)["tasks"]["a"]
    assert (first["phase"], [each["reason"] for each in first["history"]]) == ("Succeeded", ["OOMKilled"])
    assert 80 << 20 < first["usage"]["peakMemory"] < first["usage"]["memoryLimit"] == 144 << 20
    assert 0 < first["usage"]["cpuSeconds"] < 30
    ns.create(manifest("PipelineRun", "next", pipeline="test"))
    second = ns.finished("next")["tasks"]["a"]
    assert (second["phase"], second["attempt"], second["usage"]["memoryLimit"]) == ("Succeeded", 1, 144 << 20)
