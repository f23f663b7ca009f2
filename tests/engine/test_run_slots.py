import gc
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwright.api import names
from dagwright.api.run import Awaited
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.schedule.run_queue import RunQueue
from dagwright.engine.schedule.siblings import Sibling, previous_of
from dagwright.engine.status.reasons import Hold
from dagwright.operator.allocators.run_slots import RunSlots
from dagwright.operator.allocators.threads import Threads
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, is_unfinished, needs_work
from dagwright.operator.caches.states import States
from dagwright.operator.settings import Settings


def day(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)


def sibling(number, state="queued", name=None, group="", limit=1, parent="", dated=True, days=1):
    until = day(number + days) if dated and days else None
    running, blocked = state in ("running", "blocked"), state == "blocked"
    run = Sibling(name or f"d{number}", "", day(number), dated, until, group, limit, running, blocked, parent)
    return replace(run, backfill=group, is_out_of_line=state == "waiting")


def hold_by_walking(run, running):
    if run.claims_date and not run.running:
        for other in running:
            if other.claims_date and other.date == run.date and not (run.parent and run.parent == other.parent):
                return Hold(
                    "WaitingForSameDate", f"{other.name} is running for the same logical date", Awaited(run=other.name)
                )
    rivals = sum(o.group == run.group and not (o.blocked and (run.running or o.date > run.date)) for o in running)
    return Hold("WaitingForRunSlot", f"maxActiveRuns is {run.limit}") if rivals >= run.limit else None


def holds_by_walking(siblings):
    """The rules, stated as simply as possible: each run in order is compared with all that run or start before it."""
    ordered = sorted(siblings, key=lambda run: (run.date, run.created_at, run.name))
    running, decided = [run for run in ordered if run.running], {}
    for run in ordered:
        if run.blocked:
            decided[run.name] = hold_by_walking(run, [other for other in running if other.running])
        elif not (run.running or run.is_out_of_line):
            decided[run.name] = hold_by_walking(run, running)
            if decided[run.name] is None:
                running.append(run)
    return decided


@pytest.mark.parametrize(
    ("siblings", "expected"),
    [
        ([sibling(2), sibling(1)], {"d1": None, "d2": "WaitingForRunSlot"}),
        ([sibling(2, "running"), sibling(1)], {"d1": "WaitingForRunSlot"}),
        ([sibling(2, "blocked"), sibling(1), sibling(3)], {"d1": None, "d2": None, "d3": "WaitingForRunSlot"}),
        ([sibling(2, "blocked"), sibling(1, "running")], {"d2": "WaitingForRunSlot"}),
        (
            [sibling(1, "running"), sibling(2, group="b"), sibling(1, name="e", group="c")],
            {"d2": None, "e": "WaitingForSameDate"},
        ),
        (
            [sibling(1, name=name, limit=9, parent=parent) for name, parent in zip("abc", "pqp", strict=True)],
            {"a": None, "b": "WaitingForSameDate", "c": None},
        ),
    ],
)
def test_which_run_gets_a_slot(siblings, expected):
    queue = RunQueue(siblings)
    assert {name: (hold := queue.hold_on(name)) and hold.reason for name in expected} == expected


changes = st.tuples(
    st.sampled_from("abcdefghijkl"),
    st.sampled_from(["queued", "queued", "queued", "running", "blocked", "waiting", "gone"]),
    st.integers(0, 3),
    st.sampled_from(["", "", "backfill"]),
    st.sampled_from(["", "p", "p", "q"]),
    st.sampled_from([True, True, True, False]),
    st.integers(0, 3),
)


@settings(max_examples=200)
@given(st.lists(changes, min_size=8, max_size=30), st.integers(1, 5), st.integers(1, 3))
def test_the_queue_agrees_with_walking_every_run_after_each_change(changes, own_limit, backfill_limit):
    def reach(found, date):
        return found and (min(found.stands_until, date), found.running)

    queue, runs, state = RunQueue(), {}, PipelineStateSpec()
    for name, phase, date, group, parent, dated, days in changes:
        if phase == "gone":
            queue.remove(name)
            runs.pop(name, None)
        else:
            runs[name] = sibling(date, phase, name, group, backfill_limit if group else own_limit, parent, dated, days)
            queue.put(runs[name])
        expected = holds_by_walking(runs.values())
        in_line = [name for name, run in runs.items() if not run.is_out_of_line]
        assert {name: queue.hold_on(name) for name in in_line} == {name: expected.get(name) for name in in_line}
        assert list(queue.admitted()) == [name for name, hold in expected.items() if not (hold or runs[name].running)]
        assert queue.count_apart() == sum(bool(run.group) or run.is_out_of_line for run in runs.values())
        at = day(date + 1)
        nearest, of_all = (previous_of(at, some, state, None) for some in (queue.nearest_before(at), runs.values()))
        assert reach(nearest, at) == reach(of_all, at)
        assert set(queue.intervals_in(at, at + timedelta(1))) == {
            (run.date, run.stands_until)
            for run in runs.values()
            if run.stands_until and run.date <= at < run.stands_until
        }


class Namespace:
    """The controller's caches, filled by hand."""

    def __init__(self, **limits):
        self.cluster, self._versions = Cluster(None, Settings("image")), count(1)
        self.states = States(self.cluster)
        self.slots = RunSlots(self.cluster, Catalog(self.cluster, Threads()), self.states)
        for name, limit in limits.items():
            self.pipeline(name, limit)

    def put(self, cache, name, spec, status=None, **metadata):
        metadata |= {"namespace": "ns", "name": name, "uid": name, "creationTimestamp": "2025-06-01T00:00:00Z"}
        metadata["resourceVersion"] = str(next(self._versions))
        cache.put(body := {"metadata": metadata, "spec": spec, "status": status or {}})
        return body

    def pipeline(self, name, limit):
        self.put(self.cluster.pipelines, name, {"maxActiveRuns": limit, "tasks": [{"name": "a", "empty": {}}]})

    def run(self, name, phase="Queued", pipeline="p", date=None, parent=None, annotations=None, **status):
        spec = {"pipeline": pipeline} | ({} if date is None else {"logicalDate": day(date).isoformat()})
        family = {names.PARENT: parent, names.PARENT_UID: parent, names.AWAITED: "true"} if parent else {}
        return self.put(self.cluster.runs, name, spec, {"phase": phase} | status, annotations=annotations or family)

    def next_in_line(self):
        return [name for _, name in self.slots.next_in_line(("ns", "p"))]


def test_slots_follow_runs_reservations_the_pipeline_and_backfills():
    ns = Namespace(p=1)
    later = ns.run("later", date=5)
    ns.slots.reserve(("ns", "later"))
    earlier = ns.run("earlier", date=1)
    assert (ns.next_in_line(), ns.slots.hold_on(earlier).reason) == ([], "WaitingForRunSlot")
    ns.slots.release(("ns", "later"))
    assert (ns.next_in_line(), ns.slots.hold_on(later).reason) == (["earlier"], "WaitingForRunSlot")
    ns.pipeline("p", 2)
    ns.run("filled", date=9, annotations={names.BACKFILL: "b", names.BACKFILL_UID: "b"})
    assert ns.next_in_line() == ["earlier", "later"]
    backfill = ns.put(ns.cluster.backfills, "b", {"pipeline": "p"})
    assert ns.next_in_line() == ["earlier", "later", "filled"]
    ns.cluster.backfills.remove(backfill)
    assert ns.next_in_line() == ["earlier", "later"]
    ns.run("earlier", "Succeeded", date=1, finishedAt="2025-06-02T00:00:00Z")
    ns.cluster.runs.remove(later)
    assert ns.next_in_line() == ["filled"]


@pytest.mark.parametrize("same_date", [False, True])
def test_the_work_for_a_run_does_not_grow_with_the_queue(same_date):
    def calls_with(queued):
        ns, calls = Namespace(p=4), count()
        runs = [ns.run(f"r{n:04}", date=0 if same_date else n) for n in range(queued)]
        ns.next_in_line()
        # The finalizers of what earlier tests have left would be counted too.
        gc.collect()
        sys.setprofile(lambda *_: next(calls))
        try:
            ns.run("r0000", "Running", date=0)
            ns.next_in_line()
            assert ns.slots.hold_on(runs[-1])
            assert ns.slots.previous(runs[-1], day(queued), None)
        finally:
            sys.setprofile(None)
        return next(calls)

    assert calls_with(2000) < 1.5 * calls_with(200)


def test_a_child_whose_ancestors_fill_every_slot_is_deadlocked():
    ns = Namespace(p=2)
    ns.run("root", "Running")
    ns.run("child", "Running", parent="root")
    assert ns.slots.deadlock(ns.run("uncle", parent="root")) == []
    assert ns.slots.deadlock(grandchild := ns.run("grandchild", parent="child")) == ["child", "root"]
    ns.pipeline("p", 3)
    assert ns.slots.deadlock(grandchild) == []


def test_a_child_for_its_parents_date_is_deadlocked_only_if_it_is_awaited():
    ns = Namespace(p=9)
    ns.run("root", "Running", date=1)
    assert ns.slots.deadlock(ns.run("free", date=1, annotations={names.PARENT: "root", names.PARENT_UID: "root"})) == []
    assert ns.slots.deadlock(ns.run("child", date=1, parent="root")) == ["root"]


def test_a_deadlock_can_span_pipelines_and_families():
    ns = Namespace(p=1, q=1)
    ns.run("one", "Running", "p")
    ns.run("two", "Running", "q")
    first = ns.run("first", pipeline="q", parent="one")
    assert (ns.slots.deadlock(first), ns.slots.hold_on(first).reason) == ([], "WaitingForRunSlot")
    second = ns.run("second", pipeline="p", parent="two")
    assert (ns.slots.deadlock(first), ns.slots.deadlock(second)) == (["two"], ["one"])
    ns.run("second", "Failed", "p", parent="two", finishedAt="2025-06-02T00:00:00Z")
    assert ns.slots.deadlock(first) == []


def test_one_of_several_children_does_not_speak_for_the_previous_date():
    ns, done = Namespace(p=9), {"a": {"phase": "Succeeded"}}
    ns.run("first", "Running", date=1, parent="root", tasks=done)
    today = ns.run("today", "Running", date=2)
    assert ns.slots.previous(today, day(2), None).tasks == {}
    ns.run("second", date=1, parent="root")
    assert ns.slots.previous(today, day(2), None).tasks == {"a": "Running"}
    assert not ns.slots.watchers


def test_a_deleted_run_keeps_its_slot_while_its_teardown_runs():
    ns, deleted = Namespace(p=1), {"deletionTimestamp": "2025-06-02T00:00:00Z"}
    ns.run("next")
    for status, finalizers, unfinished, work in (
        ({"phase": "Running"}, [names.TEARDOWN_FINALIZER], True, True),
        ({"phase": "Running"}, ["foregroundDeletion"], False, False),
        ({"phase": "Cancelled", "finishedAt": "2025-06-02T00:00:00Z"}, [names.TEARDOWN_FINALIZER], False, True),
    ):
        run = ns.put(ns.cluster.runs, "old", {"pipeline": "p"}, status, finalizers=finalizers, **deleted)
        ns.slots.release(("ns", "old"))
        assert (is_unfinished(run), needs_work(run), not ns.next_in_line()) == (unfinished, work, unfinished)


def test_descendants_are_counted_from_grandchildren_down():
    ns = Namespace()
    for depth in ("1", "2", "10", "deep"):
        ns.run(f"at-{depth}", annotations={names.ROOT_UID: "root", names.DEPTH: depth})
    assert [ns.cluster.descendants.count(("ns", root)) for root in ("root", "other")] == [2, 0]


def test_a_state_is_parsed_once_for_each_change():
    ns, key = Namespace(), ("ns", "p")
    ns.put(ns.cluster.states, "p", {"taskNames": ["a"]})
    assert ns.states.cached(key) is ns.states.cached(key)
    changed = ns.put(ns.cluster.states, "p", {"taskNames": ["b"]})
    assert ns.states.cached(key).task_names == ["b"]
    ns.cluster.states.remove(changed)
    assert ns.states.cached(key) == PipelineStateSpec()
