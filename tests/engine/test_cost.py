"""The sums of what tasks have used, and the resources that are suggested from them."""

import random

import pytest
import yaml

from dagwright.api.limits import MIB
from dagwright.api.packing import PACKED, page_of
from dagwright.api.quantities import amount
from dagwright.api.run import TaskStatus
from dagwright.api.task import Resources
from dagwright.api.usage import Usage
from dagwright.engine.cost import Row, Sums, add, ranked, tallies_of
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.usage import of_attempt
from dagwright.remote.cost_wording import COLUMNS, suggested_yaml
from tests.support import bash, group
from tests.support.engine import Simulation, succeeded

TIMES = {"pod": "pod", "startedAt": "2025-01-05T00:00:00Z", "finishedAt": "2025-01-05T00:00:07Z"}
ASKED = {"cpuRequest": 1, "memoryRequest": 1024 * MIB, "memoryLimit": 2048 * MIB}
USED = {"seconds": 10, "cpuSeconds": 2, "peakMemory": 100 * MIB} | ASKED


def killed(usage):
    """Returns the usage as the engine records it for an attempt that ran out of memory."""
    ended = Ended(Outcome.FAILED, "OOMKilled", usage=Usage.model_validate(usage))
    return of_attempt(TaskStatus(phase="Running"), ended).to_json()


def attempt(number=1, usage=USED, **fields):
    usage = killed(usage) if usage and fields.get("reason") == "OOMKilled" else usage
    return {"attempt": number, "phase": "Succeeded"} | TIMES | ({"usage": usage} if usage else {}) | fields


def run_with(**status):
    metadata = {"uid": "u", "creationTimestamp": "2025-01-05T00:00:00Z"}
    return {"metadata": metadata, "spec": {"pipeline": "p"}, "status": status}


def row_of(entry, **status):
    return Row("ns", "p", "a", tallies_of(run_with(tasks={"a": entry}, **status))["a"])


@pytest.mark.parametrize(
    ("entry", "attempts"),
    [
        (attempt(2, history=[attempt(1)]), 2),
        (attempt(2, history=[attempt(1), attempt(2)]), 2),
        ({"phase": "Waiting", "attempt": 1, "cleared": True, "history": [attempt(1)]}, 1),
        ({"phase": "Running", "attempt": 2, "pod": "pod", "startedAt": TIMES["startedAt"], "history": [attempt(1)]}, 1),
    ],
)
def test_each_attempt_that_has_ended_counts_once(entry, attempts):
    tally = row_of(entry).tally
    assert [tally[name] / attempts for name in ("attempts", "seconds", "cpuSeconds", "unusedCpuSeconds")] == [
        1,
        10,
        2,
        8,
    ]
    assert (tally["peakMemory"], tally["unusedByteSeconds"]) == (100 * MIB, 924 * MIB * 10 * attempts)


def test_items_count_through_their_sums_and_callbacks_and_preparations_by_themselves():
    fan = {"count": 3, "ended": 3, "usage": {"each.load": killed(USED) | {"attempts": 3}}}
    run = run_with(
        **{PACKED: [page_of({"each": {"phase": "Failed", "forEach": fan}, "wait": {"phase": "Succeeded"}})]},
        items={"each[1].load": attempt(reason="OOMKilled")},
        callbacks={f"failure/{number}/each[{number}].load": attempt() for number in (1, 2)},
        preparations={"@code": attempt(), "@environment-1a": attempt(), "@environment-2b": attempt()},
    )
    tallies = tallies_of(run)
    counts = {"each.load": 3, "each.load on failure": 2, "@code": 1, "@environment": 2}
    assert {name: tally["attempts"] for name, tally in tallies.items()} == counts
    assert (tallies["each.load"]["killedAt"], tallies["each.load"]["runs"]) == (2048 * MIB, 1)
    assert Row("ns", "p", "@code", tallies["@code"]).suggestion is None


@pytest.mark.parametrize(
    ("entry", "cells"),
    [
        (attempt(usage=None), ["1", "7 s", "?", "? / ?", "? / ?", "?", "?"]),
        (attempt(usage={"seconds": 90} | ASKED), ["1", "1.5 min", "?", "? / 1", "? / 1Gi", "?", "?"]),
        ({"phase": "Succeeded", "forEach": {"count": 2, "ended": 2}}, ["?", "?", "?", "? / ?", "? / ?", "?", "?"]),
    ],
)
def test_what_is_not_known_is_not_zero_and_comes_last(entry, cells):
    row = row_of(entry)
    assert ([column.words(row.tally) for column in COLUMNS], row.suggestion) == (cells, None)
    idle = row_of(attempt(usage={"seconds": 1, "cpuSeconds": 0, "peakMemory": 1})).tally
    sums = Sums({"p": {"a": row.tally, "idle": idle}})
    assert [each.task for each in ranked({"ns": sums}, "unused-cpu")] == ["idle", "a"]


def test_a_suggestion_can_be_pasted_and_adds_no_limit():
    pasted = yaml.safe_load(suggested_yaml(row_of(attempt())))["resources"]
    assert pasted == {"requests": {"cpu": "240m", "memory": "128Mi"}, "limits": {"memory": "160Mi"}}
    Resources.model_validate(pasted)
    assert "limits" not in row_of(attempt(usage=USED | {"memoryLimit": 0})).suggestion


def test_a_brief_burst_reserves_no_whole_cpu():
    brief = attempt(usage={"seconds": 0.01, "cpuSeconds": 0.01, "peakMemory": MIB})
    assert row_of(brief).suggestion == {"requests": {"cpu": "20m", "memory": "64Mi"}}


def test_memory_is_not_lowered_where_a_kill_may_be_hidden():
    def memory(entry):
        return [part["memory"] for part in row_of(entry).suggestion.values()]

    assert memory(attempt(2, history=[attempt(1, None, reason="OOMKilled")])) == ["1Gi", "2Gi"]
    small = attempt(1, {"memoryLimit": 64 * MIB}, reason="OOMKilled", finishedAt="2025-01-04T00:00:00Z")
    assert memory(attempt(2, ASKED, history=[small])) == ["2Gi", "2Gi"]
    fan = {"count": 1, "ended": 1, "usage": {"a": USED}, "memory": {"a": 512 * MIB}}
    assert memory({"phase": "Succeeded", "forEach": fan}) == ["512Mi", "512Mi"]


@pytest.mark.parametrize("seed", range(5))
def test_in_any_order_the_sums_agree_and_no_suggestion_is_below_a_peak_or_a_kill(seed):
    dice = random.Random(seed)
    for _ in range(100):
        entries, needed = [], [0]
        for _ in range(dice.randint(1, 6)):
            limit = dice.choice([0, dice.randrange(1, 2**34)])
            usage = {"seconds": dice.randrange(9), "memoryLimit": limit, "memoryRequest": (limit or 2**30) // 2 + 1}
            if dice.random() < 0.7:
                usage |= {"cpuSeconds": dice.randrange(9), "peakMemory": dice.randint(1, limit or 2**34)}
            reason = dice.choice(["OOMKilled", None, None])
            needed += [usage.get("peakMemory", 0), (limit or usage["memoryRequest"]) if reason else 0]
            entries.append(attempt(1, usage, reason=reason, finishedAt=f"2025-01-0{dice.randint(1, 3)}T00:00:00Z"))
        totals = [{}, {}]
        for total in totals:
            for entry in dice.sample(entries, len(entries)):
                add(total, row_of(entry).tally)
        assert totals[0] == totals[1]
        if suggested := Row("ns", "p", "a", totals[0]).suggestion:
            sizes = [max(needed) + 1, *(amount(part["memory"]) for part in suggested.values())]
            assert sizes == sorted(sizes)


@pytest.mark.parametrize(
    ("task", "title", "name"),
    [(bash("a", forEach=[1]), "a[0]", "a"), (group("a", bash("b"), forEach=[1]), "a[0].b", "a.b")],
)
def test_a_for_each_that_is_cleared_keeps_what_its_items_have_used(task, title, name):
    run = Simulation(task).step()
    for peak in (300, 200, 100):
        run.end(title, succeeded(usage=Usage(seconds=2, cpu_seconds=1, peak_memory=peak)))
        run.ask(action="Clear", task="a")
    tally = tallies_of(run_with(**run.status.to_json()))[name]
    assert (tally["attempts"], tally["seconds"], tally["peakMemory"]) == (3, 6, 300)
