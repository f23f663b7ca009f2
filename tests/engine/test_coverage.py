from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.api import names
from dagwright.api.fields import compact_json
from dagwright.api.run import PipelineRunStatus
from dagwright.api.schedule import Schedule
from dagwright.api.state import PipelineStateSpec, Position, Span
from dagwright.engine import ranges
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.backfill import Past
from dagwright.engine.schedule.position import lost_tick, moved, next_interval, resumed
from dagwright.engine.schedule.run_dates import previous_success
from dagwright.engine.schedule.siblings import previous_of
from dagwright.engine.schedule.timetable import Interval, timetable_of

EMPTY = PipelineStateSpec()
ALONE = {"metadata": {"name": "run", "uid": "run"}}


def hour(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)


def schedule(cron, **fields):
    return timetable_of(Schedule.model_validate({"cron": cron, **fields}))


DAILY, HOURLY = schedule("@daily"), schedule("@hourly")


def ended(state, start=0, end=24, phase="Succeeded", tasks=None, run=ALONE, reopened=0):
    """Records an ending, checks that doing so again changes nothing, and returns the state as it is stored."""
    entries = {name: {"phase": each} for name, each in ({"a": phase} if tasks is None else tasks).items()}
    dates = {"logicalDate": hour(start), "standsUntil": hour(end), "finishedAt": hour(end)}
    status = PipelineRunStatus.model_validate(dates | {"phase": phase, "tasks": entries, "reopened": reopened})
    state = PipelineStateSpec.model_validate(coverage.with_outcome(state, status, run).to_json())
    assert coverage.with_outcome(state, status, run) == state
    return state


def history(*outcomes):
    state = EMPTY
    for outcome in outcomes:
        state = ended(state, *outcome)
    return state


stretches = st.tuples(st.integers(0, 20), st.integers(1, 6))


@given(st.lists(st.tuples(stretches, st.sampled_from(["Succeeded", "Failed"])), max_size=6), stretches)
def test_pieces_join_up_and_give_the_last_outcome_of_each_hour(outcomes, asked):
    state = history(*((start, start + length, phase) for (start, length), phase in outcomes))
    last = {n: phase for (start, length), phase in outcomes for n in range(start, start + length)}
    found = coverage.pieces(state, hour(asked[0]), hour(sum(asked)))
    assert all(start < end for start, end, _ in found)
    hours = [(hour(n), span and span.phase) for start, end, span in found for n in range(30) if start <= hour(n) < end]
    assert hours == [(hour(n), last.get(n)) for n in range(asked[0], sum(asked))]


@pytest.mark.parametrize(
    ("outcomes", "running", "expected"),
    [
        ([(0, 1)], [], "Missing"),
        ([(1, 24)], [], "Missing"),
        ([(0, 5), (5, 24, "Succeeded", {"b": "Skipped"})], [], "Succeeded"),
        ([(0, 24), (7, 8, "Failed")], [], "Failed"),
        ([(0, 24), (7, 8, "Cancelled")], [], "Cancelled"),
        ([(0, 1, "Failed")], [], "Missing"),
        ([], [(0, 1)], "Missing"),
        ([(0, 23)], [(23, 24)], "Running"),
        ([(0, 24, "Failed")], [(0, 24)], "Running"),
        ([(0, 24, "Failed")], [(0, 1)], "Failed"),
        ([], [(-24, 48)], "Running"),
        ([(0, 24)], [(-1, 0), (24, 25)], "Succeeded"),
    ],
)
def test_a_day_is_done_only_when_successes_cover_it(outcomes, running, expected):
    past = Past(history(*outcomes), lambda *_: [(hour(start), hour(end)) for start, end in running])
    assert past.of(hour(0), DAILY) == expected


def test_a_days_outcome_holds_for_its_hours():
    past = Past(history((0, 24)), lambda *_: [(hour(24), hour(48))])
    assert [past.of(hour(n), HOURLY) for n in (23, 30, 48)] == ["Succeeded", "Running", "Missing"]


def test_the_scheduler_marks_only_what_has_no_outcome_as_unfinished():
    position = Position(schedule=DAILY.identity, last_tick=hour(24))
    state = moved(history((0, 1), (5, 6)), DAILY, position, [Interval(hour(0), hour(24))])
    assert [(span.start, span.phase) for span in state.outcomes] == [
        (hour(0), "Succeeded"),
        (hour(1), "Unfinished"),
        (hour(5), "Succeeded"),
        (hour(6), "Unfinished"),
    ]


def task_phases(state, tasks):
    return [[coverage.task_phase(state, span, task) for task in tasks] for span in state.outcomes]


def test_a_span_knows_which_tasks_its_run_had():
    state = history((0, 1), (1, 2), (2, 3, "Succeeded", {"b": "Succeeded", "c": "Skipped"}), (3, 4, "Cancelled", {}))
    assert task_phases(state, "abcd") == [
        ["Succeeded", None, None, None],
        [None, "Succeeded", "Skipped", None],
        [None] * 4,
    ]


def test_spans_stored_without_task_names_are_stamped_once():
    def stored(start, phase, **tasks):
        return {
            "start": f"2025-01-01T0{start}:00:00Z",
            "end": f"2025-01-01T0{start + 1}:00:00Z",
            "phase": phase,
        } | tasks

    spans = [stored(0, "Unfinished"), stored(1, "Failed", tasks={"gone": "Failed"}), stored(2, "Succeeded", tasks={})]
    old = ended(PipelineStateSpec.model_validate({"outcomes": spans}), 3, 4)
    assert task_phases(old, ["new"]) == [[None], ["Succeeded"], ["Succeeded"], [None]]
    state = coverage.with_task_names(old, ["a"])
    assert task_phases(state, ["a", "gone", "new"]) == [
        [None, None, None],
        ["Succeeded", "Failed", None],
        ["Succeeded", None, None],
    ]
    assert not any(map(coverage.lacks_task_names, state.outcomes))


def test_task_names_are_bounded_and_unused_ones_go_before_any_outcome():
    def tasks(number):
        return {f"{number}-{n:0200}": "Succeeded" for n in range(500)}

    state = history((0, 1, "Succeeded", tasks(0)), *((1, 2, "Succeeded", tasks(n)) for n in (1, 2, 3)))
    first_of_each = [next(iter(tasks(n))) for n in (0, 1, 3, 4)]
    assert state.horizon is None
    assert task_phases(state, first_of_each) == [["Succeeded", None, None, None], [None, None, "Succeeded", None]]
    state = ended(state, 2, 3, tasks=tasks(4))
    assert state.horizon == hour(1)
    assert task_phases(state, first_of_each) == [[None, None, "Succeeded", None], [None, None, None, "Succeeded"]]
    assert len(compact_json(state.task_names)) <= coverage.TASK_NAMES_BYTES


def child(index=None, siblings=None, parent="p", task="each", uid="", awaited="true"):
    given = {
        names.PARENT_UID: parent,
        names.PARENT_TASK: task,
        names.PARENT_INDEX: None if index is None else str(index),
        names.SIBLINGS: siblings,
        names.AWAITED: awaited,
    }
    name = f"{parent}-{task}-{index}{uid}"
    return {"metadata": {"name": name, "uid": name, "annotations": {k: v for k, v in given.items() if v}}}


def standing(state):
    return state.outcomes[-1].phase, state.outcomes[-1].awaits_children


@given(st.permutations(range(7)), st.sets(st.integers(0, 6)))
def test_a_date_succeeds_only_once_all_children_have(order, failing):
    state, seen = history((-24, 0)), set()
    for index in order:
        state = ended(state, phase="Failed" if index in failing else "Succeeded", run=child(index, "0-6"))
        seen.add(index)
        expected = "Failed" if seen & failing else "Succeeded" if len(seen) == 7 else "Unfinished"
        assert standing(state) == (expected, expected != "Succeeded")
    for index in failing:
        assert standing(state) == ("Failed", True)
        assert task_phases(state, "a")[-1] == ["Failed"]
        rerun = {"run": child(index, "0-6"), "reopened": 1}
        replacement = {"run": child(index, ranges.add("", failing), uid="new")}
        state = ended(state, **(rerun if index % 2 else replacement))
    assert state.outcomes == [Span(start=hour(-24), end=hour(24), phase="Succeeded", tasks={}, had="0")]


def test_an_ending_that_is_recorded_again_late_does_not_bring_back_its_siblings():
    state = EMPTY
    for index in (0, 1, 0):
        state = ended(state, run=child(index, "0-1"))
    assert standing(state) == ("Succeeded", False)


def test_children_of_two_parents_that_alternate_leave_none_to_come():
    state = EMPTY
    for index, parent in ((0, "p"), (0, "q"), (1, "p"), (1, "q")):
        state = ended(state, run=child(index, "0-1", parent))
    assert standing(state) == ("Succeeded", False)


def test_a_child_that_nothing_waits_for_is_still_to_come_when_later_lists_leave_it_out():
    state = ended(ended(EMPTY, run=child(0, "0-2", awaited=None)), run=child(2, "2", awaited=None))
    assert standing(state) == ("Unfinished", True)
    assert previous_of(hour(24), [], state, DAILY).tasks is None


@pytest.mark.parametrize(
    ("failed", "later", "expected"),
    [
        (child(0), child(1), "Failed"),
        (child(task="x"), child(task="y"), "Failed"),
        (child(task="x"), child(task="x", uid="new"), "Succeeded"),
        (child(task=None), child(task=None, uid="other"), "Failed"),
        (child(0, "0-1"), child(1, parent="q"), "Succeeded"),
        (child(0, "0-1"), ALONE, "Succeeded"),
        (ALONE, child(0, "not ranges"), "Succeeded"),
    ],
)
def test_which_success_replaces_a_failure(failed, later, expected):
    assert standing(ended(ended(EMPTY, phase="Failed", run=failed), run=later)) == (expected, expected == "Failed")


def test_a_task_counts_as_skipped_only_if_every_child_skipped_it():
    state = ended(EMPTY, tasks={"a": "Succeeded", "b": "Skipped"}, run=child(0, "0-1"))
    state = ended(state, tasks={"a": "Skipped", "b": "Skipped"}, run=child(1, "0-1"))
    assert task_phases(state, "ab") == [["Succeeded", "Skipped"]]


@pytest.mark.parametrize(
    ("outcomes", "timetable", "expected"),
    [
        ([(0, 24), (24, 48, "Succeeded", {"a": "Skipped", "b": "Skipped"})], DAILY, (0, 24)),
        ([(0, 24), (24, 48, "Succeeded", {"a": "Succeeded", "b": "Skipped"})], DAILY, (24, 48)),
        ([(3, 5)], DAILY, (3, 5)),
        ([(0, 24)], HOURLY, (23, 24)),
        ([(3, 5)], schedule("@daily", mode="Tick"), (3, 3)),
    ],
)
def test_the_previous_success_claims_only_what_was_run(outcomes, timetable, expected):
    found = previous_success(history(*outcomes), hour(48), timetable)
    assert (found.start, found.end) == tuple(map(hour, expected))


@pytest.mark.parametrize(("mode", "first_new"), [("Interval", 48), ("Tick", 72)])
def test_a_schedule_resumes_after_its_lost_tick_with_earlier_dates_unknown(mode, first_new):
    timetable = schedule("@daily", startDate="2025-01-01", catchup=True, mode=mode)
    pipeline, recreated = {"status": {"lastTick": "2025-01-03T00:00:00Z"}}, history((24, 48, "Failed"))
    assert (lost_tick(recreated, pipeline), lost_tick(recreated, {})) == (hour(48), None)
    state = resumed(recreated, timetable, hour(48))
    assert lost_tick(state, pipeline) is None
    assert next_interval(timetable, state.position, hour(500)).start == hour(first_new)
    assert previous_of(hour(first_new), [], state, timetable) is None
    for past in (Past(EMPTY, lambda *_: [], hour(48)), Past(state, lambda *_: [])):
        assert [past.of(hour(first_new + n), timetable) for n in (-24, 0)] == ["Unknown", "Missing"]
