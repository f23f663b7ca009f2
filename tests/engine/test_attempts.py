from dataclasses import replace
from datetime import timedelta

import pytest

from dagwright.api.fields import parse_duration
from dagwright.engine.task.attempts import backed_off
from dagwright.engine.task.observations import Ended, NotCreated, Outcome, Starting, Stopping, Vanished
from tests.support import bash, env
from tests.support.engine import EVICTED, FAILED, START, Simulation, succeeded

NEVER_RAN = Ended(Outcome.NEVER_RAN, "PodDeleted", "the pod was deleted")


def test_retries_back_off_and_each_attempt_has_its_own_pod():
    run = Simulation(bash("a", retries=2, retryDelay="10s", retryBackoff=3))
    for delay in (10, 30):
        run.step(a=FAILED)
        assert (run["a"].phase, run.decision.wake_at) == ("Waiting", run.now + timedelta(seconds=delay))
        assert not run.step(delay - 1).open
        assert run.step(1).open
    run.step(a=FAILED)
    assert (run["a"].phase, run["a"].attempt) == ("Failed", 3)
    assert len({run["a"].pod, *(attempt.pod for attempt in run["a"].history)}) == 3
    assert run["a"].history[0].message == "exit code 1"


@pytest.mark.parametrize(("delay", "spent", "seconds"), [("0s", 1100, 0), ("1s", 1100, 86400), ("1s", 3, 8)])
def test_back_off_is_capped(delay, spent, seconds):
    assert backed_off(parse_duration(delay), 2, timedelta(days=1), spent).total_seconds() == seconds


@pytest.mark.parametrize(
    ("fields", "ending", "attempts"),
    [
        ({}, EVICTED, 1),
        ({"disruptionRetries": 2}, EVICTED, 3),
        ({"disruptionRetries": 2, "retries": 1}, EVICTED, 4),
        ({"disruptionRetries": 2}, FAILED, 1),
        ({"retries": 5}, Ended(Outcome.INVALID, "PodRefused", "no"), 1),
    ],
)
def test_what_each_ending_is_counted_against(fields, ending, attempts):
    run = Simulation(bash("a", retryDelay="0s", **fields)).finish({"a": ending})
    assert (run["a"].phase, run["a"].attempt) == ("Failed", attempts)


def test_a_pod_that_never_ran_is_replaced_for_free_but_not_for_ever():
    run = Simulation(bash("a"))
    while not run.status.finished_at:
        run.step(a=NEVER_RAN) if run.open else run.step(60)
    assert run["a"].attempt == 11


def test_a_pod_that_was_seen_running_is_never_free():
    assert Simulation(bash("a")).step().step(a=NEVER_RAN)["a"].phase == "Failed"


def test_a_timeout_stops_the_attempt_and_exit_0_does_not_undo_it():
    run = Simulation(bash("a", timeout="30s", retries=1, retryDelay="0s"))
    assert not run.step(29).stops
    assert run.step(1).stops == ["a"]
    assert run.step(60).created == ["a"], "no new attempt until the old one has stopped"
    run.step(a=succeeded("half"))
    assert (run["a"].attempt, run["a"].history[0].reason, run["a"].output) == (2, "Timeout", None)


def test_work_that_the_runner_finished_counts_although_the_stop_was_on_its_way():
    run = Simulation(bash("a", timeout="30s")).step(30).step(a=succeeded(1, vouched=True))
    assert run["a"].phase == "Succeeded"


def test_a_disruption_is_remembered_when_the_pod_forgets_it():
    run = Simulation(bash("a")).step(a=Stopping("uid-a", "node", "Evicted", "the pod was evicted"))
    assert run.step(a=succeeded())["a"].phase == "Failed"


def test_start_timeout_keeps_the_reason_that_kubernetes_gave():
    run = Simulation(bash("a", startTimeout="1m")).step(a=Starting("u", None, START, "Unschedulable", "no nodes"))
    assert (run.status.reason, run.status.message) == ("Unschedulable", "a: no nodes")
    assert run.step(60).stops == ["a"]
    run.step(a=NEVER_RAN)
    assert (run["a"].phase, run["a"].message) == ("Failed", "did not start within 1m: no nodes")


def test_waiting_for_quota_spends_neither_an_attempt_nor_the_start_timeout():
    run = Simulation(bash("a", startTimeout="1s"))
    run.step(600, a=NotCreated("WaitingForQuota", "quota", START + timedelta(seconds=601)))
    assert (run.starts, run["a"].reason) == ([], "WaitingForQuota")
    assert (run.step(1).starts, run["a"].attempt) == (["a"], 1)


def test_a_vanished_pod_is_given_time_to_stop_and_a_silent_node_is_waited_for():
    run = Simulation(bash("a", disruptionRetries=1)).step().step(a=Vanished(node_responds=True))
    assert run.step(30)["a"].attempt == 1
    assert "does not respond" in run.step(600, a=Vanished(node_responds=False))["a"].message
    assert run.step(a=Vanished(node_responds=True))["a"].attempt == 2


def test_a_run_timeout_stops_what_runs_and_cancels_the_rest():
    run = Simulation(
        bash("done"), bash("slow", retries=3), bash("last", after=["slow"], triggerRule="all_done"), timeout="1h"
    ).step(done=succeeded())
    assert run.decision.wake_at == START + timedelta(hours=1)
    assert (run.step(3600).stops, run.status.phase) == (["slow"], "Running")
    run.step(slow=replace(EVICTED, reason="DeadlineExceeded"))
    assert run.phases == {"done": "Succeeded", "slow": "Cancelled", "last": "Cancelled"}
    assert (run.status.phase, run.status.reason) == ("Failed", "RunTimeout")


def test_a_large_output_is_stored_and_read_back():
    run = Simulation(bash("a"), bash("b", after=["a"], env=env(X="{{ outputs.a }}"))).step(a=succeeded("x" * 5000))
    assert run["a"].output is None
    assert list(run.decision.store) == [run["a"].output_config_map]
    assert run.rendered("b").env[0].value == "x" * 5000


def test_a_run_has_a_budget_for_outputs():
    tasks = [bash(f"t{n}") for n in range(70)]
    run = Simulation(*tasks).finish({task["name"]: succeeded(task["name"].ljust(500_000)) for task in tasks})
    assert list(run.phases.values()).count("Succeeded") == 67
    assert "32 MiB" in run["t69"].message
