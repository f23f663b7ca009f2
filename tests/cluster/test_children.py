"""Runs that start runs, and runs that wait for other pipelines."""

import pytest

from tests.support import bash, kind, manifest
from tests.support.stack import eventually

pytestmark = pytest.mark.stack


def call(pipeline="child", **fields):
    return kind("call", "runPipeline", with_=fields, pipeline=pipeline)


def test_a_child_that_is_waited_for_is_stopped_first(ns):
    ns.create(manifest("Pipeline", "child", tasks=[kind("w", "waitFor", delay="1h")]))
    for name in ("cleared", "marked", "deleted", "timed-out"):
        ns.start(call(**{"timeout": "3s"} if name == "timed-out" else {}), name=name)
    children = {
        name: ns.task("call", name, childSeen=True)["child"] for name in ("cleared", "marked", "deleted", "timed-out")
    }
    ns.cli("clear", "cleared", "call")
    ns.cli("mark", "marked", "call", "succeeded", "--wait")
    assert ns.status(children["marked"])["phase"] == "Cancelled"
    ns.delete("pipelineruns", "deleted")
    assert ns.finished("timed-out")["tasks"]["call"]["reason"] == "Timeout"
    assert ns.status(children["timed-out"])["phase"] == "Cancelled"
    second = ns.task("call", "cleared", attempt=2, childSeen=True)["child"]
    assert ns.status(children["cleared"])["phase"] == "Cancelled"
    assert "was deleted" in ns.finished(children["deleted"])["message"]
    assert ns.until(lambda status: status.get("phase") == "Running", second)


def test_a_retry_clears_what_failed_in_the_child(ns):
    tasks = [bash("once"), bash("third-time", "test {{ attempt }} = 3", after=["once"])]
    ns.create(manifest("Pipeline", "child", tasks=tasks))
    task = ns.run(call(retries=2, retryDelay="0s"))["tasks"]["call"]
    assert (task["phase"], task["attempt"]) == ("Succeeded", 3)
    assert {name: each["attempt"] for name, each in ns.status(task["child"])["tasks"].items()} == {
        "once": 1,
        "third-time": 3,
    }


def test_children_that_could_never_start_fail_and_say_so(ns):
    assert ns.run(call("test", forEach=[1, 2]), maxActiveRuns=4)["phase"] == "Failed"
    statuses = [run["status"] for run in ns.list("pipelineruns")]
    assert all("finishedAt" in status for status in statuses)
    assert any(status["reason"] == "Deadlock" and "could never start" in status["message"] for status in statuses)


@pytest.mark.exclusive
@pytest.mark.soak
def test_a_pipeline_that_starts_itself_comes_to_an_end(ns):
    task = kind("call", "runPipeline", with_={"forEach": list(range(10))}, pipeline="test", wait=False)
    ns.start(task, history={"succeeded": 2000, "failed": 2000})

    def all_ended():
        rows = ns.kubectl("get", "dwr", "--no-headers").stdout.splitlines()
        return len(rows) > 1000 and all(row.split()[2] in ("Succeeded", "Failed") for row in rows) and rows

    assert len(eventually(all_ended, 180)) == 1 + 10 + 1000
    assert any("at most 1,000 more runs" in run["status"]["message"] for run in ns.list("pipelineruns"))


def test_why_gives_advice_that_works_for_waits(ns):
    berlin = {
        "cron": "@daily",
        "timeZone": "Europe/Berlin",
        "startDate": "2025-01-01",
        "endDate": "2025-01-02",
        "catchup": True,
    }
    ns.create(manifest("Pipeline", "past", schedule=berlin, tasks=[bash("a", "false", dependsOnPast=True)]))
    ns.start(kind("w", "waitFor", pipeline="nowhere"), run={"logicalDate": "2025-01-01"})
    ns.task("w", reason="WaitingForPipeline")
    assert "with the Pipeline nowhere in it" in (why := ns.cli("why", "test"))
    assert "dagwright trigger" not in why
    ns.finished("past-20241231-230000")
    ns.until(lambda status: "is Failed" in status.get("message", ""), "past-20250101-230000")
    why = ns.cli("why", "past-20250101-230000")
    assert "dagwright clear past-20241231-230000 --failed" in why
    assert "running now" not in why
