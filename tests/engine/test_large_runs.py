"""Runs of thousands of tasks: what is written, and how much of the run a decision looks at."""

import random
from dataclasses import replace
from unittest import mock

import pytest

from dagwright.api import limits
from dagwright.api.fields import compact_json
from dagwright.api.packing import tasks_in
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.run import decide
from dagwright.engine.status.encode import StatusWriter
from tests.support import bash
from tests.support.engine import FAILED, START, Simulation, succeeded

COUNT = limits.UNPACKED_TASKS + 50


def chain(count):
    return [bash(f"t{n}", after=[f"t{n - 1}"] * bool(n)) for n in range(count)]


def test_a_large_run_shows_what_is_open_or_wrong_and_packs_the_rest():
    run = Simulation(*chain(COUNT), bash("bad"), bash("again", retries=1))
    run.step(t0=succeeded("first"), bad=FAILED, again=FAILED)
    assert {name: task["phase"] for name, task in run.written["tasks"].items()} == {
        "t1": "Pending",
        "bad": "Failed",
        "again": "Waiting",
    }
    assert tasks_in(run.written) == run.decision.status.to_json()["tasks"]
    assert PipelineRunStatus.model_validate(run.written) == run.decision.status
    assert list(run.status.tasks) == list(run.decision.status.tasks)


def test_once_it_has_ended_it_is_written_in_full():
    run = Simulation(*chain(COUNT)).finish({"t1": FAILED})
    assert "packedTasks" not in run.written
    assert len(run.written["tasks"]) == COUNT


@pytest.mark.parametrize(
    "tasks",
    [chain(COUNT), [bash(f"t{n}") for n in range(COUNT)]],
    ids=["chain", "wide"],
)
def test_a_decision_looks_only_at_what_can_move(tasks):
    run = Simulation(*tasks, maxActiveTasks=2).step(t0=succeeded())
    facts = replace(run.step().facts, observations={run["t1"].pod: succeeded()})
    with mock.patch.object(decide, "visit", wraps=decide.visit) as visit:
        assert [*map(str, decide.decide(facts, run.now).create)] in (["t2"], ["t3"])
    assert visit.call_count <= 6


def test_tasks_in_line_start_by_priority_and_then_as_written():
    tasks = [bash(f"t{n}", priority=n % 3) for n in range(12)]
    order = Simulation(*tasks, maxActiveTasks=2).finish().created
    assert order == [f"t{n}" for n in (2, 5, 8, 11, 1, 4, 7, 10, 0, 3, 6, 9)]


def test_the_largest_run_fits_in_etcd_whatever_its_tasks_say():
    dice = random.Random(1)
    length = limits.ALL_TASK_NAMES_BYTES // limits.TASKS - 2
    tasks = [bash(dice.randbytes(length).hex()[:length]) for _ in range(limits.TASKS)]
    run = Simulation(*tasks, maxActiveTasks=limits.TASKS, defaults={"retries": 1})
    assert len(compact_json(run.written)) < limits.STATUS_BYTES
    run.step(**{name: replace(FAILED, message=dice.randbytes(100).hex(), started_at=START) for name in run.open})
    assert len(compact_json(run.written)) < limits.STATUS_BYTES
    assert set(run.phases.values()) == {"Waiting"}
    ended = run.status.model_copy(update={"finished_at": START})
    assert len(compact_json(StatusWriter().json_of(ended))) < limits.STATUS_BYTES
