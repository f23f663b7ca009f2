"""Timelines, coverage, events and excepted days. `tests/simulation/data_flows` tries them all together."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from itertools import islice

import holidays
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.api import limits
from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.problems import Invalid
from dagwright.api.run import Change, DataInterval
from dagwright.api.schedule import Schedule
from dagwright.api.state import PipelineStateSpec
from dagwright.api.timeline import NOTHING, Timeline, moment_at
from dagwright.api.triggers import TriggerSpec, Webhook
from dagwright.engine.datasets.coverage import (
    Outbox,
    coverage_of,
    new_state,
    with_changes,
    with_producers,
    written_time,
)
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.schedule.timetable import timetable_of
from dagwright.engine.triggers import events
from dagwright.engine.triggers.poll import listing_in
from dagwright.engine.triggers.webhook import event_in_request
from tests.support import bash

NOW = datetime(2035, 1, 1, tzinfo=UTC)
DIGEST = "a" * 64
VALUES = st.lists(st.integers(0, 2), min_size=30, max_size=30)


def timeline(values):
    result = NOTHING
    for second, value in enumerate(values):
        result = result.overlaid(Timeline.of(second, second + 1, value))
    return result


@given(VALUES, VALUES, st.integers(0, 30), st.integers(0, 30))
def test_a_timeline_acts_like_a_list_with_one_number_for_each_second(one, other, start, end):
    mine, theirs, pairs = timeline(one), timeline(other), list(zip(one, other, strict=True))
    assert [mine.at(second) for second in range(30)] == one
    assert mine.overlaid(theirs) == timeline(b or a for a, b in pairs)
    assert mine - theirs == timeline(0 if b else a for a, b in pairs)
    assert mine & theirs == timeline(a if b else 0 for a, b in pairs)
    assert mine.within(start, end) == timeline(a * (start <= at < end) for at, a in enumerate(one))
    assert mine.replaced(start, end, theirs) == timeline(
        b if start <= at < end else a for at, (a, b) in enumerate(pairs)
    )
    assert DatasetStateSpec.model_validate(DatasetStateSpec(versions=mine).to_json()).versions == mine


def write(state, hours, uid):
    times = (DataInterval(start=moment_at(3600 * hour), end=moment_at(3600 * hour + 3600)) for hour in hours)
    changes = [Change(number=n, dataset="d", is_written=True, at=NOW, interval=each) for n, each in enumerate(times, 1)]
    return with_changes(state, [Outbox("p", "run", uid, changes)])


def test_ten_years_of_hours_fit_in_one_object_with_gaps_and_corrections():
    dice, hours = random.Random(1), range(480_000, 480_000 + 87_660)
    written = [hour for hour in hours if dice.random() < 0.995]
    state = write(write(new_state(NOW), written, "first"), dice.sample(written, 1000), "second")
    assert len(json.dumps(state.to_json())) < 20_000
    covered = written_time(DatasetStateSpec.model_validate(state.to_json()))
    assert [hour for hour in hours if covered.at(3600 * hour)] == written


def test_a_change_that_is_offered_again_counts_once():
    state = write(new_state(NOW), [5, 6], "run")
    assert write(state, [5, 6], "run") == state
    assert (state.updates, write(state, [5, 6, 7], "run").updates) == (2, 3)


def hours_covered(state, **first_hours):
    """Returns the state once it has only these producers, and which of the first ten hours then count as covered."""
    owed = {name: Timeline.of(3600 * hour, 36_000) for name, hour in first_hours.items()}
    state = with_producers(state, owed, (), list(state.producers), NOW)
    return state, [hour for hour in range(10) if coverage_of(state).covered.at(3600 * hour)]


def test_no_edit_of_the_producers_covers_a_hole_or_loses_what_was_written():
    state = write(new_state(NOW), [2, 4, 6], "run")
    assert hours_covered(state, p=2)[1] == hours_covered(state, p=4)[1] == [0, 1, 2, 4, 6]
    state, covered = hours_covered(state, successor=8)
    assert covered == hours_covered(state, p=2)[1] == [0, 1, 2, 4, 6]


def test_what_a_former_producer_left_half_written_is_a_hole_until_it_is_written():
    begun = Change(number=1, dataset="d", at=NOW, interval=DataInterval(start=moment_at(0), end=moment_at(3600)))
    state = with_changes(write(new_state(NOW), [0, 1], "run"), [Outbox("other", "run", "uid", [begun])])
    state, covered = hours_covered(state, p=0)
    assert (covered, hours_covered(write(state, [0], "again"), p=0)[1]) == ([1], [0, 1])


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_holidays_are_refused_only_if_they_leave_no_tick(zone):
    def timetable(cron, code):
        return timetable_of(Schedule.model_validate({"cron": cron, "timeZone": zone, "except": {"holidays": code}}))

    assert timetable("0 2 * * *", "IN").ticks.after(NOW) < NOW + timedelta(days=3)
    with pytest.raises(Invalid, match="would never run"):
        timetable("0 2 25 12 *", "DE")


@pytest.mark.parametrize(("code", "calendar"), [("GB-ENG", holidays.GB(subdiv="ENG")), ("US", holidays.US())])
def test_excepted_days_have_no_tick_and_several_crons_share_theirs(code, calendar):
    excepted = {"holidays": code, "dates": ["2027-03-01"]}
    schedule = {"cron": ["0 6 * * 1-5", "0 6,22 * * 5"], "timeZone": "America/Chicago", "except": excepted}
    timetable = timetable_of(Schedule.model_validate(schedule))
    days = [date(2027, 1, 1) + timedelta(days=number) for number in range(365)]
    open_days = [day for day in days if day.weekday() < 5 and day not in calendar and day != date(2027, 3, 1)]
    expected = [
        datetime(d.year, d.month, d.day, hour, tzinfo=timetable.zone)
        for d in open_days
        for hour in (6, 22)[: 1 + (d.weekday() == 4)]
    ]
    assert list(islice(timetable.logical_dates(datetime(2027, 1, 1, 6, tzinfo=UTC), NOW), len(expected))) == expected
    assert [timetable.tick_before(tick) for tick in expected[1:]] == expected[:-1]


@pytest.mark.parametrize("crons", [["30 23 * * *"], ["30 23 * * *", "15,30 0 * * *"], ["*/20 * * * *"]])
@pytest.mark.parametrize("excepted", [[29], [30], [29, 30]])
@pytest.mark.parametrize("zone", ["America/Nuuk", "America/Santiago"])
def test_a_tick_that_a_clock_change_moves_past_midnight_is_excepted_with_its_own_day(zone, excepted, crons):
    # Nuuk skips from 23:00 on 29 March 2025 to midnight. Santiago has no change in those days.
    def ticks_of(crons, **more):
        return timetable_of(Schedule.model_validate({"cron": crons, "timeZone": zone} | more)).ticks

    def walk(step, moment):
        found = []
        while start <= (moment := step(moment)) <= stop:
            found.append(moment)
        return sorted(found)

    start, stop = datetime(2025, 3, 27, 12, 1, tzinfo=UTC), datetime(2025, 4, 1, 12, 1, tzinfo=UTC)
    days = ",".join(str(day) for day in (1, *range(26, 32)) if day not in excepted)
    expected = walk(ticks_of([" ".join([*each.split()[:2], days, "* *"]) for each in crons]).after, start)
    ticks = ticks_of(crons, **{"except": {"dates": [f"2025-03-{day}" for day in excepted]}})
    assert walk(ticks.after, start) == expected
    assert walk(lambda moment: ticks.at_or_before(moment - timedelta(seconds=1)), stop) == expected


DAILY = {"schedule": {"cron": "@daily"}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"needs": ["a"]}, "spec.needs: requires a schedule"),
        (DAILY | {"needs": [{"dataset": "a", "offset": "6h"}]}, "needs a sign"),
        (DAILY | {"needs": ["s3://bucket/a"]}, "must be a plain name"),
        (DAILY | {"whenStale": "Rerun"}, "has no meaning without needs"),
        ({"schedule": {"cron": "@daily", "except": {"holidays": "Atlantis"}}}, "except.holidays"),
        ({"triggers": [{"webhook": {"tokenSha256": "hunter2"}}]}, "never the token itself"),
        ({"triggers": [{"webhook": {"tokenSha256": DIGEST, "id": "fixed"}}]}, "is the same for every event"),
        ({"triggers": [{"datasets": {"all": ["a"], "any": ["b"]}}]}, "needs either all or any"),
        ({"triggers": [{"poll": {"bash": {"script": "ls"}, "forEach": [1]}}]}, "has no meaning in a poll"),
        ({"tasks": [bash("a", produces=["other/a"])]}, "only the datasets of its own namespace"),
        ({"tasks": [bash("a", remember="x", forEach=[1])]}, "a value for each item"),
        ({"tasks": [bash("a", remember="mark", when="state.marc")]}, "did you mean 'mark'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(spec, message):
    with pytest.raises(Invalid, match=message):
        define({"tasks": [bash("a")]} | spec)


CLOUD = {"specversion": "1.0", "id": "7", "source": "/shop"}


@pytest.mark.parametrize(
    ("mapping", "body", "headers", "expected"),
    [
        ({}, {"id": 7, "params": {"a": 1}}, {}, ("7", {"a": 1})),
        ({}, None, {"idempotency-key": "k"}, ("k", {})),
        ({}, CLOUD | {"data": {"a": 1}}, {}, ("/shop 7", {"a": 1})),
        ({}, {"a": 1}, {f"ce-{key}": value for key, value in CLOUD.items()}, ("/shop 7", {"a": 1})),
        (
            {"id": "{{ headers['x-id'] }}", "params": {"a": "{{ body.b[0] }}"}},
            {"b": ["{{ 1 }}"]},
            {"x-id": "9"},
            ("9", {"a": "{{ 1 }}"}),
        ),
    ],
)
def test_an_event_is_read_from_a_request(mapping, body, headers, expected):
    webhook = Webhook.model_validate({"tokenSha256": DIGEST} | mapping)
    assert event_in_request(webhook, json.dumps(body).encode(), headers) == expected


@pytest.mark.parametrize("empty", [None, ""])
def test_an_id_is_not_made_from_an_empty_value(empty):
    webhook = Webhook.model_validate({"tokenSha256": DIGEST, "id": "order-{{ body.id }}"})
    with pytest.raises(Invalid, match="is empty in this request"):
        event_in_request(webhook, json.dumps({"id": empty}).encode(), {})


def test_a_parameter_that_the_api_server_would_round_or_has_rounded_is_refused():
    types = {name: {"type": name, "default": each} for name, each in (("integer", 0), ("number", 0), ("array", []))}
    declared = define({"tasks": [bash("a")], "params": types}).spec.params
    kept = {"integer": 2**63 - 1, "number": 2**70, "array": [10**20, 1.2345678901234568e40, str(2**70)]}
    assert resolve_params(declared, kept) == kept
    for params in ({"integer": 2**63}, {"integer": float(2**80)}, {"array": [{"a": -12345678901234567000}]}):
        with pytest.raises(Invalid, match="rounds a number"):
            resolve_params(declared, params)


def test_a_poll_gives_its_last_id_as_the_cursor_unless_it_names_one():
    listed = [{"id": 1}, {"id": "1"}, {"id": 2, "params": {"a": 1}}]
    assert ([*listing_in(listed).events.values()], listing_in(listed).cursor) == ([("1", {}), ("2", {"a": 1})], "2")
    assert (listing_in({"events": [], "cursor": {"page": 3}}).cursor, listing_in([]).cursor) == ('{"page":3}', None)


def test_an_id_is_kept_while_it_is_listed_and_for_keep_ids_after_that():
    trigger = TriggerSpec.model_validate({"poll": {}, "keepIds": "1d"})
    stays, goes = (events.Event(name, {}).key for name in ("stays", "goes"))
    state = events.with_listing(PipelineStateSpec(), trigger, {stays, goes}, NOW)
    known = events.state_of(events.with_listing(state, trigger, {stays}, NOW), trigger)
    assert [events.unknown(known, [stays, goes], NOW + timedelta(hours=n)) for n in (24, 25)] == [set(), {goes}]


def test_a_full_record_of_ids_fits_and_says_so():
    trigger = TriggerSpec.model_validate({"webhook": {"tokenSha256": DIGEST}})
    state = events.with_ids(
        PipelineStateSpec(), trigger, [events.Event(str(n), {}).key for n in range(limits.EVENT_IDS)], NOW
    )
    assert len(json.dumps(state.to_json())) < 350_000
    assert "starts no more runs" in events.troubles(state, [trigger], NOW)[0]
    assert events.troubles(state, [trigger], NOW + timedelta(days=8)) == []
