"""What the engine does for the tasks of imported DAGs."""

import json
from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

from dagwright.api.run import DataInterval, PastRun, RunPhase, Trigger
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.run import past_runs
from dagwright.engine.run.halts import needs_finalizer
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.runner.protocol import AIRFLOW_CALLABLE
from dagwright.tasks.airflow_facts import facts_for
from tests.support import bash, env
from tests.support.engine import EVICTED, FAILED, SKIPPED, START, Simulation, succeeded

IN_AIRFLOW = {"python": {"callable": AIRFLOW_CALLABLE}}
RAISED = Ended(Outcome.FAILED, "AirflowError", "ValueError: bad row", left='"c-123"')
ENDINGS = {"Succeeded": succeeded(), "Failed": FAILED, "Skipped": SKIPPED}


def deferred(seconds, left):
    return Ended(Outcome.DEFERRED, "NotYet", "waiting", retry_after=timedelta(seconds=seconds), left=json.dumps(left))


def facts(run, title):
    return facts_for(run.facts.view, run.instance(title), with_states=False)


@pytest.mark.parametrize("left", [{"step": 1}, {"step": "x" * 100_000}])
def test_a_deferred_task_has_no_pod_and_resumes_at_no_cost(left):
    run = Simulation({"name": "a", "retries": 1, "retryDelay": "1s"} | IN_AIRFLOW).end("a", deferred(60, left))
    assert (run.open, run["a"].reason, run.decision.wake_at) == ([], "NotYet", run.now + timedelta(seconds=60))
    assert run.step(59).open == []
    run.step(1)
    assert [facts(run, "a")[key] for key in ("try", "resume", "willRetry")] == [1, left, True]
    assert facts(run.end("a", Ended(Outcome.NEVER_RAN, "Rejected", "no room")).step(1), "a")["resume"] == left
    run.end("a", FAILED).step(1)
    assert [facts(run, "a")[key] for key in ("try", "resume", "willRetry")] == [2, None, False]
    assert [each.reason for each in run["a"].history] == ["Error"]


def test_a_cleared_task_does_not_resume():
    run = Simulation({"name": "a"} | IN_AIRFLOW).end("a", deferred(60, {"step": 1}))
    run.ask(action="Clear", task="a")
    assert (run.open, facts(run, "a")["resume"]) == (["a"], None)


def test_what_a_failed_task_or_item_leaves_is_its_output():
    reader = bash("read", after=["one", "many"], triggerRule="all_done", env=env(X="{{ [outputs.one, outputs.many] }}"))
    run = Simulation({"name": "one"} | IN_AIRFLOW, {"name": "many", "forEach": [0, 1, 2, 3]} | IN_AIRFLOW, reader)
    run.end("one", RAISED).end("many[0]", succeeded(1)).end("many[1]", RAISED).end("many[2]", FAILED)
    run.end("many[3]", replace(SKIPPED, left="7"))
    assert json.loads(run.rendered("read").env[0].value) == ["c-123", [1, "c-123", None, 7]]


@pytest.mark.parametrize("items", [None, [0]])
@pytest.mark.parametrize(("ending", "fired"), [(RAISED, 0), (EVICTED, 2)])
def test_airflows_callbacks_get_a_pod_only_if_the_task_could_not_run_them(ending, fired, items):
    task = {"name": "a", "retries": 1, "retryDelay": "1s", "callbacks": dict.fromkeys(("retry", "failure"), IN_AIRFLOW)}
    title = "a[0]" if items else "a"
    run = Simulation(task | IN_AIRFLOW | {"forEach": items}).end(title, ending).step(1).end(title, ending)
    assert (run.phases["a"], len(run.status.callbacks)) == ("Failed", fired)


def test_a_callback_of_another_kind_always_fires():
    run = Simulation({"name": "a", "callbacks": {"failure": {"bash": {"script": "x"}}}} | IN_AIRFLOW)
    assert run.end("a", RAISED).open == ["a on failure"]


@pytest.mark.parametrize("rule", ["all_success", "all_done", "none_failed", "one_failed", "none_skipped", "all_failed"])
def test_items_are_judged_like_the_same_tasks_written_out(rule):
    each = {"items": [0, 1], "lane": "g", "countItems": True}
    for first, second, beside in product(ENDINGS.values(), repeat=3):
        mapped = Simulation(
            bash("x"),
            bash("a", forEach=each),
            bash("b", after=["a", "x"], forEach=each, triggerRule=rule),
            bash("c", after=["b"], triggerRule=rule),
        ).finish({"a[0]": first, "a[1]": second, "x": beside})
        written = Simulation(
            *map(bash, ("x", "a0", "a1")),
            *(bash(f"b{n}", after=[f"a{n}", "x"], triggerRule=rule) for n in (0, 1)),
            bash("c", after=["b0", "b1"], triggerRule=rule),
        ).finish({"a0": first, "a1": second, "x": beside})
        assert {name.replace("[", "").replace("]", "") for name in mapped.created} == set(written.created)
        assert (mapped.phases["c"], mapped.status.phase) == (written.phases["c"], written.status.phase)


def test_clearing_a_failed_item_lets_the_rest_of_its_lane_run():
    each = {"items": [0, 1], "lane": "g"}
    run = Simulation(bash("a", forEach=each), bash("b", after=["a"], forEach=each)).finish({"a[1]": FAILED})
    run.ask(action="Clear", failed=True)
    assert (run.finish().created, run.status.phase) == (["a[0]", "a[1]", "b[0]", "a[1]", "b[1]"], "Succeeded")


@pytest.mark.parametrize(
    ("ending", "phase"), [(succeeded(), "Succeeded"), (FAILED, "UpstreamFailed"), (SKIPPED, "Skipped")]
)
def test_a_teardown_can_need_the_success_of_its_set_up(ending, phase):
    destroy = bash("destroy", teardown={"of": ["create"], "needsSuccess": True})
    run = Simulation(bash("create"), bash("work", after=["create"]), destroy).finish({"create": ending, "work": FAILED})
    assert run.phases["destroy"] == phase
    assert not needs_finalizer(run.facts.body, run.status, run.definition, run.now)


def test_the_latest_success_outlasts_any_number_of_failures():
    state = PipelineStateSpec()
    for day in range(100):
        date = START + timedelta(days=day)
        phase, span = RunPhase.FAILED if day > 2 else RunPhase.SUCCEEDED, DataInterval(start=date, end=date)
        times = {"logical_date": date, "started_at": date, "finished_at": date, "data_interval": span}
        state = past_runs.with_run(state, PastRun(name=str(day), trigger=Trigger.SCHEDULE, phase=phase, **times))
    assert len(state.past_runs) == past_runs.KEPT + 1
    assert [each.name for each in past_runs.runs_before(state, START + timedelta(days=99))] == ["98", "2"]
    assert past_runs.runs_before(state, START) == []
