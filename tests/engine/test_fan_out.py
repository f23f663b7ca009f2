import json
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.api.fields import compact_json
from dagwright.api.problems import Invalid
from dagwright.engine import ranges
from dagwright.engine.definition.compile import define
from tests.support import bash, env, kind, python
from tests.support.engine import FAILED, SKIPPED, Simulation, succeeded


def fanned(items, **fields):
    each = python("each", "m:f", "{{ item }}", "{{ item_index }}", forEach=items, **fields)
    return each, python("sum", "m:f", "{{ outputs.each }}", after=["each"], triggerRule="none_failed")


@given(st.lists(st.integers(0, 30)))
def test_ranges_hold_what_was_added(positions):
    text = ranges.add(ranges.add("", positions[::2]), positions[1::2])
    assert [n for n in range(32) if ranges.holds(text, n)] == sorted(set(positions))
    assert ranges.complement(text, 32) == ranges.add("", (n for n in range(32) if n not in positions))
    assert reduce(lambda found, n: ranges.add(found, [n]), positions, "") == text
    for n in range(32):
        assert ranges.remove(text, n) == ranges.add("", set(positions) - {n})
    assert ranges.size(text) == len(set(positions))


def test_outputs_are_gathered_in_order_whatever_order_items_end_in():
    run = Simulation(*fanned({"items": ["a", {"b": "{{ ds }}"}, "c"], "maxActive": 2}))
    assert run.open == ["each[0]", "each[1]"]
    assert run.rendered("each[1]").python.args == [{"b": "2025-01-05"}, 1]
    assert run.step(**{"each[1]": succeeded("B")}).open == ["each[0]", "each[2]"]
    run.step(**{"each[2]": SKIPPED}).step(**{"each[0]": succeeded("A")})
    assert run.rendered("sum").python.args == [["A", "B", None]]
    assert (json.loads(run["each"].output), run.status.items) == (["A", "B", None], {})


def test_an_empty_list_skips_and_gives_an_empty_list():
    run = Simulation(*fanned([]))
    assert (run["each"].phase, run.rendered("sum").python.args) == ("Skipped", [[]])


def test_a_retry_reruns_only_the_failed_item():
    run = Simulation(*fanned([1, 2, 3], retries=1, retryDelay="0s")).finish({"each[1]": FAILED})
    assert sorted(run.created) == ["each[0]", "each[1]", "each[1]", "each[2]"]
    assert run["each"].message == "1 of 3 items failed; item 1: exit code 1"
    assert (run["each"].for_each.succeeded, run["sum"].phase) == ("0,2", "UpstreamFailed")


def test_what_is_not_a_list_fails_with_the_remedy():
    run = Simulation(bash("lines"), *fanned("{{ outputs.lines }}", after=["lines"])).step(lines=succeeded("a\nb"))
    assert "splitlines" in run["each"].message


def test_an_item_is_data_and_exists_only_in_a_for_each():
    with pytest.raises(Invalid, match="would run as code"):
        define({"tasks": [bash("a", "echo {{ item }}", forEach=[1])]})
    with pytest.raises(Invalid, match="only in the other fields of a task with forEach"):
        define({"tasks": [bash("a", env=env(X="{{ item }}"))]})


def test_ten_thousand_items_keep_the_status_small():
    run = Simulation(bash("list"), *fanned("{{ outputs.list }}", after=["list"]), maxActiveTasks=64)
    run.step(list=succeeded(list(range(10_000))))
    largest = 0
    while run.open != ["sum"]:
        run.step(**{title: succeeded(f"result of {title}") for title in run.open})
        largest = max(largest, len(compact_json(run.status.to_json())))
    assert largest < 100_000
    assert run.rendered("sum").python.args == [[f"result of each[{n}]" for n in range(10_000)]]


def test_a_run_timeout_cancels_the_items():
    run = Simulation(*fanned([1, 2, 3]), timeout="1m", maxActiveTasks=1).step(60).finish()
    assert (run.created, run["each"].phase, run.status.phase) == (["each[0]"], "Cancelled", "Failed")


def test_kinds_with_no_pod_fan_out_too():
    run = Simulation(kind("wait", "waitFor", with_={"forEach": {"items": [1, 2, 3], "maxActive": 2}}, delay="10s"))
    assert run.step(10)["wait"].for_each.succeeded == "0-1"
    assert run.step(10).status.phase == "Succeeded"


def test_priority_decides_who_gets_a_slot():
    run = Simulation(bash("low"), bash("high", priority=5), bash("lowest", priority=-1), maxActiveTasks=1)
    assert run.finish().created == ["high", "low", "lowest"]
