"""Sensors, the kinds with no pod, callbacks and lateness."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from dagwright.api.problems import Invalid
from dagwright.api.state import PipelineStateSpec, Span
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.outline import outline_of
from dagwright.engine.run.facts import Neighbour
from tests.support import bash, kind, python
from tests.support.engine import FAILED, START, MadeUpWorld, Simulation, succeeded

TELL = {"notify": {"connection": "c", "message": "{{ task }}|{{ attempt }}|{{ error }}|{{ run_url }}"}}


def test_a_sensor_holds_no_slot_between_checks_and_backs_off():
    sensor = {"interval": "10s", "backoff": 2, "maxInterval": "30s"}
    run, waits = Simulation(bash("s", sensor=sensor), bash("other"), maxActiveTasks=1), []
    assert run.step(s=FAILED).open == ["other"]
    run.step(other=succeeded())
    for _ in range(4):
        waits.append((run["s"].retry_at - run.now).total_seconds())
        run.step(waits[-1]).step(s=FAILED)
    assert (waits, run["s"].history, run["s"].message) == ([10, 20, 30, 30], [], "not yet: exit code 1")


@pytest.mark.parametrize(("skip", "phase"), [(False, "Failed"), (True, "Skipped")])
def test_a_sensor_times_out_from_its_first_check_and_is_not_retried(skip, phase):
    run = Simulation(bash("s", sensor={"interval": "45s", "timeout": "60s", "skipOnTimeout": skip}, retries=3))
    run.step(s=replace(FAILED, started_at=START)).step(45).step(s=FAILED)
    assert run.decision.wake_at == START + timedelta(seconds=60)
    assert (run.step(14)["s"].phase, run.step(1)["s"].phase, run["s"].reason) == ("Waiting", phase, "SensorTimeout")


def test_a_check_that_hangs_is_stopped_at_the_timeout():
    run = Simulation(bash("s", sensor={"interval": "0s", "timeout": "60s"})).step(s=FAILED).step(1).step(59)
    assert run.stops == ["s"]
    assert run.step(s=FAILED)["s"].reason == "SensorTimeout"


@pytest.mark.parametrize(
    ("task", "output", "found"),
    [
        (python("s", "m:f"), False, False),
        (python("s", "m:f"), ["file"], True),
        (kind("s", "sql", connection="c", query="q"), [], False),
        (kind("s", "sql", connection="c", query="q"), [{"count": 0}], False),
        (kind("s", "sql", connection="c", query="q"), [{"count": 3}], True),
        (bash("s"), None, True),
    ],
)
def test_what_a_check_must_give(task, output, found):
    assert Simulation(task | {"sensor": {}}).step(s=succeeded(output))["s"].phase == (
        "Succeeded" if found else "Waiting"
    )


@pytest.mark.parametrize(
    ("wait", "until"),
    [
        ({"delay": "90s"}, START + timedelta(seconds=90)),
        ({"time": "2025-01-05 09:00"}, datetime(2025, 1, 5, 8, tzinfo=UTC)),
        ({"time": "7:00"}, datetime(2025, 1, 6, 6, tzinfo=UTC)),
        ({"time": "{{ logical_date.add(hours=2) }}"}, datetime(2025, 1, 5, 8, 30, tzinfo=UTC)),
    ],
)
def test_waiting_for_a_time(wait, until):
    run = Simulation(kind("w", "waitFor", **wait), schedule={"timeZone": "Europe/Berlin"})
    assert (run.decision.wake_at, run.status.reason, run.created) == (until, "WaitingForTime", [])
    assert run.step((until - run.now).total_seconds()).status.phase == "Succeeded"


class Neighbourhood(MadeUpWorld):
    def __init__(self, phase=None, tasks=None):
        super().__init__()
        day = datetime(2025, 1, 4, 0, 20, tzinfo=UTC)
        self.spans = [Span(start=day, end=day + timedelta(days=1), phase=phase, tasks=tasks)] if phase else []

    def neighbour(self, pipeline):
        outline = outline_of({"schedule": {"cron": "20 0 * * *"}, "tasks": [bash("load"), bash("tidy")]})
        return Neighbour(outline, PipelineStateSpec(outcomes=self.spans), [])


@pytest.mark.parametrize(
    ("wait", "past", "phase", "told"),
    [
        ({}, (), "Waiting", "which has not run"),
        ({}, ("Succeeded", {}), "Succeeded", ""),
        ({}, ("Failed", {"tidy": "Failed"}), "Waiting", "which is Failed"),
        ({"ifFailed": "Fail"}, ("Failed", {"tidy": "Failed"}), "Failed", "is Failed"),
        ({"task": "load"}, ("Failed", {"tidy": "Failed"}), "Succeeded", ""),
        ({"task": "load"}, ("Succeeded", {"load": "Skipped"}), "Skipped", "was skipped"),
        ({"task": "laod"}, ("Succeeded", {}), "Failed", "did you mean 'load'"),
        ({"logicalDate": None}, ("Succeeded", {}), "Failed", "has no run for 2025-01-04T00:00:00Z"),
    ],
)
def test_waiting_for_another_pipeline(wait, past, phase, told):
    task = kind("w", "waitFor", **{"pipeline": "other", "logicalDate": "{{ ds }}"} | wait)
    run = Simulation(task, run={"logicalDate": "2025-01-04"}, world=Neighbourhood(*past))
    assert run["w"].phase == phase
    assert told in (run["w"].message or "")


def test_an_approval_needs_the_runs_uid_and_a_task_that_is_asking():
    tasks = bash("first"), kind("ok", "approval", after=["first"], message="Go on {{ ds }}?")
    run = Simulation(*tasks, world=Neighbourhood())
    assert run.ask(action="Approve", task="ok") == "refused: ok is not waiting for approval"
    assert run.step(first=succeeded())["ok"].message == "Go on 2025-01-05?"
    assert run.ask(action="Approve", task="ok", runUid="guess").startswith("refused: runUid")
    assert run["ok"].phase == "Waiting", "an answered request is never carried out later"
    assert run.ask(action="Reject", task="ok", comment="too low") == "rejected ok"
    assert run.status.message == "ok failed: rejected: too low"


def test_each_callback_fires_once_and_changes_no_outcome():
    hooks = dict.fromkeys(("failure", "retry", "success"), TELL)
    run = Simulation(bash("a"), bash("b", retries=1, retryDelay="0s"), defaults={"callbacks": hooks}, callbacks=hooks)
    run.step(a=succeeded(), b=FAILED).step(b=FAILED)
    assert run.status.phase == "Failed"
    assert {title: run.rendered(title).notify.message for title in run.open} == {
        "a on success": "a|1||http://runs/p-1",
        "b on retry": "b|1|exit code 1|http://runs/p-1",
        "b on failure": "b|2|exit code 1|http://runs/p-1",
        "on failure": "b|2|b failed: exit code 1|http://runs/p-1",
    }
    before = run.status
    run.finish({"a on success": FAILED}).step(1000)
    assert (len(run.created), run.status.tasks, run.status.conditions) == (7, before.tasks, before.conditions)


def test_lateness_alerts_once_and_a_timeout_does_not_stop_the_alert():
    tasks = bash("a"), bash("b", after=["a"], lateAfter="1m")
    run = Simulation(*tasks, lateAfter="5m", timeout="6m", callbacks={"late": TELL})
    assert run.decision.wake_at == START + timedelta(minutes=1)
    assert "b has not ended after 1m: waiting for a" in run.step(60).rendered("on late").notify.message
    assert run.step(240).step(1).created == ["a", "on late", "on late"]
    assert (run.step(60).stops, run.status.late, run.status.late_tasks) == (["a"], True, ["b"])


def test_a_default_image_is_only_for_users_own_code():
    tasks = [bash("own"), kind("ours", "http", url="http://x")]
    definition = define({"defaults": {"image": "mine", "pool": "p"}, "tasks": tasks, "callbacks": {"failure": TELL}})
    assert [task.image for task in definition.tasks.values()] == ["mine", None]
    callback = definition.callbacks["", "failure"].task
    assert (callback.image, callback.pool) == (None, None)


@pytest.mark.parametrize(
    ("task", "told"),
    [
        (
            bash("a", callbacks={"failure": {"bash": {"script": "echo {{ error }}"}}}),
            "a].callbacks.failure.bash.script: error",
        ),
        (bash("a", callbacks={"failure": TELL | {"pool": "p"}}), "no meaning in a callback"),
        (bash("a", callbacks={"failure": {"notfy": {}}}), "did you mean 'notify'"),
        (kind("a", "approval", with_={"sensor": {}}), "repeats a pod"),
        (kind("a", "waitFor", time="6:00", delay="1m"), "exactly one of"),
        (kind("a", "sql", connection="c", query="SELECT {{ params.p }}"), "write :value, or for a name add | ident"),
        (kind("a", "sql", connection="c", query="SELECT {{ params.p | ident ~ params.p }}"), "would run as SQL"),
        (kind("a", "http", url="https://{{ params.p }}/x"), "where it connects"),
        (kind("a", "http", url="https://example.test{{ params.p }}"), "where it connects"),
        (kind("a", "http", url="http://x", saveTo="f"), "spec.workspace is not set"),
        (kind("a", "runPipeline", pipeline="{{ params.p }}"), "decides what runs"),
    ],
)
def test_what_is_refused(task, told):
    with pytest.raises(Invalid) as failure:
        define({"tasks": [task], "params": {"p": {}}})
    assert told in str(failure.value)


def test_a_first_check_that_hangs_is_stopped_at_the_timeout_too():
    run = Simulation(bash("s", sensor={"timeout": "60s"})).step()
    assert (run.step(59).stops, run.step(1).stops) == ([], ["s"])
    assert run.step(s=FAILED)["s"].reason == "SensorTimeout"


class Hourly(MadeUpWorld):
    def __init__(self, hours, had="0"):
        super().__init__()
        starts = (datetime(2025, 1, 4, hour, tzinfo=UTC) for hour in hours)
        self.spans = [
            Span(start=at, end=at + timedelta(hours=1), phase="Succeeded", tasks={}, had=had) for at in starts
        ]

    def neighbour(self, pipeline):
        outline = outline_of({"schedule": {"cron": "@hourly"}, "tasks": [bash("load"), bash("new")]})
        return Neighbour(outline, PipelineStateSpec(outcomes=self.spans, task_names=["load", "new"]), [])


@pytest.mark.parametrize("date", [None, "{{ ds }}"])
@pytest.mark.parametrize("missing", [0, 13, 23, None])
def test_a_day_waits_for_every_hour(date, missing):
    world = Hourly(hour for hour in range(24) if hour != missing)
    task = kind("w", "waitFor", pipeline="other", logicalDate=date)
    run = Simulation(task, schedule={"cron": "@daily"}, run={"logicalDate": "2025-01-04"}, world=world)
    assert (run["w"].waits_for and run["w"].waits_for.date.hour) == missing
    assert run["w"].phase == ("Succeeded" if missing is None else "Waiting")


def test_a_date_with_a_time_means_that_one_run_and_a_task_must_have_run_in_it():
    tasks = (
        kind(name, "waitFor", pipeline="other", logicalDate="{{ ds }} 00:00", task=name) for name in ("load", "new")
    )
    run = Simulation(*tasks, run={"logicalDate": "2025-01-04"}, world=Hourly([0]))
    assert run.phases == {"load": "Succeeded", "new": "Waiting"}
    assert "has not run for that date" in run["new"].message


def test_a_run_with_no_date_cannot_wait_for_the_same_date():
    assert "was given no date" in Simulation(kind("w", "waitFor", pipeline="other"), world=Hourly([]))["w"].message
