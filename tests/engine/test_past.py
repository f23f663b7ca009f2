from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.api import limits
from dagwright.api.fields import compact_json
from dagwright.api.run import Phase
from dagwright.api.schedule import History, Schedule
from dagwright.api.state import PipelineStateSpec, Span
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.retention import pods_to_delete, runs_to_prune
from dagwright.engine.schedule.siblings import Previous, Sibling, previous_of
from dagwright.engine.schedule.timetable import timetable_of
from tests.support import bash, env
from tests.support.engine import START, Simulation

SCHEDULED = {"dagwright.dev/trigger": "schedule"}


def day(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)


def remembered(*outcomes):
    state = PipelineStateSpec()
    for number, phase in outcomes:
        tasks = {} if phase == "Succeeded" else {"a": Phase.FAILED}
        state = coverage.recorded(state, Span(start=day(number), end=day(number + 1), phase=phase, tasks=tasks))
    return state


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["Succeeded", "Failed"]))))
def test_the_state_gives_each_dates_last_outcome_in_the_fewest_spans(outcomes):
    state, last = remembered(*outcomes), dict(outcomes)
    assert {n: span.phase for n in range(14) if (span := coverage.span_at(state, day(n)))} == last
    assert len(state.outcomes) == sum(last.get(number - 1) != phase for number, phase in last.items())


def test_outcomes_are_capped_behind_a_horizon():
    state = remembered(*((n, "Failed" if n % 2 else "Succeeded") for n in range(limits.OUTCOME_SPANS + 10)))
    assert len(compact_json(state.to_json())) < limits.OUTCOME_BYTES
    assert [coverage.is_forgotten(state, day(n)) for n in (9, 10)] == [True, False]


def sibling(number, state="queued"):
    return Sibling(f"d{number}", "", day(number), True, day(number + 1), "", 1, state == "running", False)


def test_the_previous_run_is_the_nearest_earlier_date_and_a_live_run_beats_the_record():
    state = remembered((1, "Succeeded"), (2, "Failed"), (5, "Succeeded"))
    assert previous_of(day(1), [], state, None) is None
    assert previous_of(day(2), [], state, None).tasks == {}
    assert previous_of(day(5), [sibling(1, "running")], state, None).tasks == {"a": "Failed"}
    assert previous_of(day(5), [sibling(2), sibling(5), sibling(7)], state, None) == sibling(2)
    starts_later = timetable_of(Schedule.model_validate({"cron": "@daily", "startDate": "2025-01-05"}))
    assert previous_of(day(4), [], state, starts_later) is None


@pytest.mark.parametrize(
    ("field", "before", "told"),
    [
        ("dependsOnPast", {"b": "Failed"}, None),
        ("dependsOnPast", {"a": "Skipped"}, None),
        ("dependsOnPast", {"a": "UpstreamFailed"}, "a is UpstreamFailed; run that date again"),
        ("dependsOnPast", {"a": "Running"}, "waiting for a in old"),
        ("dependsOnPast", None, "waiting for old"),
        ("waitForDownstream", {"b": "Failed"}, "b is Failed"),
        ("waitForDownstream", {"c": "Failed"}, None),
    ],
)
def test_what_a_task_needs_of_the_previous_run(field, before, told):
    previous = Previous(day(0), "old", before and {name: Phase(phase) for name, phase in before.items()})
    run = Simulation(bash("a", **{field: True}), bash("b", after=["a"]), bash("c", after=["b"]), previous=previous)
    assert run.open == ([] if told else ["a"])
    if told:
        assert run.status.reason == "WaitingForPast"
        assert told in run.status.message


@pytest.mark.parametrize(
    ("date", "labels", "phase"),
    [("2025-01-04", SCHEDULED, "Succeeded"), ("2025-01-03", SCHEDULED, "Skipped"), ("2025-01-03", {}, "Succeeded")],
)
def test_latest_only(date, labels, phase):
    tasks = {"name": "gate", "latestOnly": {}}, bash("publish", after=["gate"], triggerRule="all_done")
    run = Simulation(*tasks, schedule={"cron": "@daily"}, run={"logicalDate": date}, labels=labels).finish()
    assert run["publish"].phase == phase


@pytest.mark.parametrize(
    ("given", "dates", "remembered"),
    [
        ("2025-01-02", "2025-01-02 2025-01-02T00:15:00+01:00 2025-01-03T00:15:00+01:00", True),
        ("2025-01-01T23:15:00Z", "2025-01-02 2025-01-02T00:15:00+01:00 2025-01-03T00:15:00+01:00", True),
        ("2025-01-02 12:00", "2025-01-02 2025-01-02T00:15:00+01:00 2025-01-03T00:15:00+01:00", False),
        (None, "2025-01-05 2025-01-04T00:15:00+01:00 2025-01-05T00:15:00+01:00", False),
    ],
)
def test_the_dates_of_a_manual_run_are_those_of_the_pipelines_zone(given, dates, remembered):
    task = bash("a", env=env(X="{{ ds }} {{ data_interval_start }} {{ data_interval_end }}"))
    run = Simulation(task, schedule={"cron": "15 0 * * *", "timeZone": "Europe/Berlin"}, run={"logicalDate": given})
    assert run.rendered("a").env[0].value == dates
    assert (run.status.stands_until is not None) == remembered


def test_only_finished_runs_that_dagwright_made_are_pruned():
    def run(name, phase, labels=SCHEDULED):
        status = {"phase": phase} | ({} if phase == "Running" else {"finishedAt": name})
        return {"metadata": {"name": name, "labels": labels}, "status": status}

    runs = [
        run("0", "Succeeded", {}),
        run("1", "Running"),
        run("2", "Succeeded"),
        run("3", "Failed"),
        run("4", "Succeeded"),
        run("5", "Cancelled"),
    ]
    assert [r["metadata"]["name"] for r in runs_to_prune(runs, History(succeeded=1, failed=1))] == ["2", "3"]


def pruned(history, *runs):
    """Each run is a name, a trigger, a logical date and a phase. They finished in this order."""
    bodies = [
        {
            "metadata": {"name": name, "labels": {"dagwright.dev/trigger": trigger}},
            "status": {"phase": phase, "logicalDate": day(date).isoformat(), "finishedAt": day(100 + n).isoformat()},
        }
        for n, (name, trigger, date, phase) in enumerate(runs)
    ]
    return {run["metadata"]["name"] for run in runs_to_prune(bodies, history)}


def test_a_backfill_does_not_push_out_the_latest_dates():
    recent = [(f"s{n}", "schedule", n, "Succeeded") for n in (50, 51)]
    old = [(f"b{n}", "backfill", n, "Succeeded") for n in (1, 2, 3)]
    assert pruned(History(succeeded=3), *recent, *old) == {"b1", "b2"}


def test_a_superseded_run_is_pruned_before_the_only_run_of_an_older_date():
    runs = [
        ("old", "schedule", 1, "Succeeded"),
        ("unmended", "schedule", 2, "Failed"),
        ("mended", "schedule", 9, "Failed"),
        ("first", "backfill", 9, "Succeeded"),
        ("second", "backfill", 9, "Succeeded"),
    ]
    assert pruned(History(succeeded=2, failed=1), *runs) == {"first", "mended"}


def test_triggered_runs_and_children_are_counted_apart_by_when_they_finished():
    runs = [
        (f"{trigger}{n}", trigger, n, "Succeeded") for trigger in ("schedule", "manual", "pipeline") for n in (2, 1)
    ]
    assert pruned(History(succeeded=1), *runs) == {"schedule1", "manual2", "pipeline2"}


def test_finished_pods_go_by_age_and_then_from_the_largest_namespace():
    def pod(namespace, name, outcome, hours):
        since = (START - timedelta(hours=hours)).isoformat()
        return {
            "namespace": namespace,
            "name": name,
            "uid": name,
            "creationTimestamp": since,
            "labels": {"dagwright.dev/outcome": outcome},
        }

    pods = [
        pod("small", "day", "succeeded", 25),
        pod("small", "week", "failed", 169),
        pod("small", "old", "failed", 100),
    ]
    pods += [
        pod("big", "failure", "failed", 9),
        pod("big", "older", "succeeded", 2),
        pod("big", "newer", "succeeded", 1),
    ]
    assert [doomed["name"] for doomed in pods_to_delete(pods, START, most=3)] == ["day", "week", "older"]
