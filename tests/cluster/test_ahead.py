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
    open("/dev/shm/checks", "a").write("x")
    os.mkdir("left"), os.mkdir("/tmp/left")
    return os.path.getsize("/dev/shm/checks") == 3
def hold(mebibytes):
    return len(b"x" * (mebibytes << 20))
"""
# The runner loads a module of the standard library that has this name.
FILES = {"code_.py": CODE, "selectors.py": "OURS = True"}
THIRD_TIME = """echo >> /dev/shm/checks
mkdir left /tmp/left
flock -n /dev/shm/lock setsid -f sleep 600
test $(wc -l < /dev/shm/checks) = 3"""
# No one waits for this process, which uses a fifth of a second of CPU time before the task ends.
BURNS = """setsid -f python -c 'import time
while time.process_time() < 0.2: pass
open("done", "w"); time.sleep(600)'
until [ -e done ]; do sleep 0.3; done"""
HANGS_ONCE = "mkdir /dev/shm/first && sleep 600; true"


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
        bash("hangs", HANGS_ONCE, sensor=sensor, timeout="2s"),
        bash("own", THIRD_TIME, sensor=sensor, image=setting("STACK_IMAGE")),
        files=FILES,
    )
    assert {(entry["phase"], entry["attempt"]) for entry in status["tasks"].values()} == {("Succeeded", 1)}
    assert ns.log(status["tasks"]["py"]["pod"]).count("not yet: it gave false") == 2


def test_a_pipe_whose_first_process_is_killed_for_memory_fails_its_task(ns):
    script = "python -c 'print(len(b\"x\" * (80 << 20)))' | wc -l > $DAGWRIGHT_OUTPUT"
    status = ns.run(bash("piped", script, resources={"limits": {"memory": "48Mi"}}), bash("next", after=["piped"]))
    assert [status["tasks"]["piped"]["reason"], status["tasks"]["next"]["phase"]] == ["OOMKilled", "UpstreamFailed"]


def test_a_task_that_runs_out_of_memory_gets_more_and_so_does_the_next_run(ns):
    settings = {"resources": {"limits": {"memory": "48Mi"}}, "onOutOfMemory": {"factor": 3, "max": "1Gi"}}
    piped = bash("piped", "python -c 'print(len(b\"x\" * (80 << 20)))' | wc -l > $DAGWRIGHT_OUTPUT", **settings)
    status = ns.run(python("a", "code_:hold", 80, **settings), piped, bash("orphan", BURNS), files=FILES)
    first = status["tasks"]["a"]
    assert output(status, "piped") == "1"
    assert (first["phase"], [each["reason"] for each in first["history"]]) == ("Succeeded", ["OOMKilled"])
    assert 80 << 20 < first["usage"]["peakMemory"] < first["usage"]["memoryLimit"] == 144 << 20
    assert 0 < first["usage"]["cpuSeconds"] < 30
    assert status["tasks"]["orphan"]["usage"]["cpuSeconds"] > 0.2
    ns.create(manifest("PipelineRun", "next", pipeline="test"))
    second = ns.finished("next")["tasks"]["a"]
    assert (second["phase"], second["attempt"], second["usage"]["memoryLimit"]) == ("Succeeded", 1, 144 << 20)
