"""A deleted run keeps its run slot and its date until its pods have stopped."""

import pytest

from dagwright.api import names
from tests.engine.test_run_slots import Namespace, day

PIPELINE = ("ns", "p")
ENDED = {"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 143}}}]}


def pod(ns, name="pod", status=None, run="old", labels=None, marks=None):
    known = {names.PIPELINE: "p", names.RUN: run, names.RUN_UID: run, names.LOGICAL_DATE: day(1).isoformat()}
    metadata = {"labels": {names.ACTIVE: "true"} | (labels or {}), "annotations": known | (marks or {})}
    return ns.put(ns.cluster.pods, name, {"nodeName": "node"}, status, **metadata)


def delete(ns, run):
    ns.cluster.runs.remove(run)
    ns.slots.release(("ns", run["metadata"]["name"]))


def test_the_slot_is_free_once_the_last_pod_has_ended_or_gone():
    ns = Namespace(p=1)
    old, first, second = ns.run("old", "Running", date=1), ns.run("first", date=2), ns.run("second", date=3)
    pod(ns, "one")
    other = pod(ns, "other")
    assert ns.slots.hold_on(first).message == "maxActiveRuns is 1"
    delete(ns, old)
    assert [ns.slots.hold_on(run).message for run in (first, second)] == [
        "maxActiveRuns is 1, and the pods of the deleted run old are still stopping",
        "maxActiveRuns is 1",
    ]
    assert (ns.slots.first_in_line(PIPELINE), ns.slots.count_active(PIPELINE)) == ([("ns", "first")], 2)
    pod(ns, "one", ENDED)
    assert ns.next_in_line() == []
    ns.cluster.pods.remove(other)
    assert (ns.next_in_line(), ns.slots.leftovers[PIPELINE]) == (["first"], [])


def test_a_controller_that_never_saw_the_run_learns_its_date_from_the_pod():
    ns = Namespace(p=9)
    pod(ns)
    again = ns.run("again", date=1)
    ns.run("other", date=2)
    assert ns.next_in_line() == ["other"]
    assert ns.slots.hold_on(again).reason == "WaitingForSameDate"


def test_a_run_that_is_listed_after_its_pod_is_counted_once():
    ns = Namespace(p=2)
    pod(ns)
    ns.run("next", date=2)
    assert ns.next_in_line() == ["next"]
    ns.run("old", "Running", date=1)
    assert ns.next_in_line() == ["next"]


def test_a_new_run_of_the_same_name_waits_for_the_pods_of_the_old_one():
    ns = Namespace(p=1)
    pod(ns, marks={names.RUN_UID: "earlier"})
    ns.run("old", date=2)
    assert ns.next_in_line() == []


def test_the_slot_is_kept_while_a_pod_may_be_on_its_way():
    ns = Namespace(p=1)
    ns.run("next", date=2)
    ns.cluster.runs.remove(ns.run("old", "Running", date=1))
    assert ns.next_in_line() == []
    ns.slots.release(("ns", "old"))
    assert ns.next_in_line() == ["next"]


def test_a_run_of_a_backfill_keeps_the_backfills_slot():
    ns, tie = Namespace(p=1), {names.BACKFILL_UID: "b"}
    ns.put(ns.cluster.backfills, "b", {"pipeline": "p", "maxActiveRuns": 1})
    pod(ns, marks=tie)
    ns.run("filled", date=2, annotations={names.BACKFILL: "b"} | tie)
    ns.run("own", date=3)
    assert ns.next_in_line() == ["own"]


def test_children_of_one_parent_still_share_the_date_and_are_not_deadlocked():
    ns = Namespace(p=9)
    pod(ns, marks={names.PARENT_UID: "root"})
    ns.run("brother", date=1, parent="root")
    stranger = ns.run("stranger", date=1, parent="another")
    assert (ns.next_in_line(), ns.slots.deadlock(stranger)) == (["brother"], [])


@pytest.mark.parametrize("date", ["", "soon", "0001-01-01T00:00:00+14:00"])
def test_a_pod_with_no_usable_date_holds_only_a_slot(date):
    ns = Namespace(p=2)
    pod(ns, marks={names.LOGICAL_DATE: date})
    ns.run("first", date=1)
    ns.run("second", date=2)
    assert ns.next_in_line() == ["first"]


def test_a_callback_holds_no_slot():
    ns = Namespace(p=1)
    pod(ns, labels={names.CALLBACK: "failure"})
    ns.run("next", date=1)
    assert ns.next_in_line() == ["next"]
