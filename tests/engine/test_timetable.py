from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwright.api.problems import Invalid, parse
from dagwright.api.schedule import Schedule
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.position import adopted, advanced, next_interval, upcoming
from dagwright.engine.schedule.timetable import timetable_of
from tests.support import recorded

at = datetime.fromisoformat
MINUTE = timedelta(minutes=1)


def timetable(**fields):
    return timetable_of(parse(Schedule, fields))


def first_runs(count, now="2064-01-01T00:00Z", **fields):
    return list(islice(upcoming(timetable(**fields), at(now)), count))


def runs_for(case):
    rhythm = "every" if case["kind"].startswith("Delta") else "cron"
    return first_runs(
        8,
        case["now"],
        **{rhythm: case["schedule"]},
        **{key: case[key].replace("Z", "+00:00") for key in ("startDate", "endDate") if key in case},
        timeZone=case["timezone"],
        catchup=case["catchup"],
        mode="Tick" if "Trigger" in case["kind"] else "Interval",
    )


# `every` counts from startDate, where Airflow counts from 1970 if catchup is off.
OWN_GRID = ("every-day-no-catchup-off-grid/delta", "every-week-no-catchup/delta")
CASES = recorded("schedules.jsonl")


@pytest.mark.parametrize(
    "case", [c for c in CASES if "suspect" not in c and c["name"] not in OWN_GRID], ids=lambda c: c["name"]
)
def test_a_schedule_gives_airflows_runs(case):
    ours = [
        {
            "runAfter": shown(r.end),
            "logicalDate": shown(r.start),
            "dataIntervalStart": shown(r.start),
            "dataIntervalEnd": shown(r.end),
        }
        for r in runs_for(case)
    ]
    assert ours == case["expected"]


@pytest.mark.parametrize("case", [c for c in CASES if "suspect" in c or c["name"] in OWN_GRID], ids=lambda c: c["name"])
def test_where_airflow_is_not_followed_intervals_still_join_up(case):
    runs = runs_for(case)
    assert len(runs) == 8
    for earlier, later in pairwise(runs):
        assert earlier.end < later.end
        assert "Trigger" in case["kind"] or earlier.end == later.start
    if case["name"] in OWN_GRID:
        assert (runs[0].start - at(case["startDate"])) % (runs[0].end - runs[0].start) == timedelta()
    if not case["catchup"]:
        assert runs[0].end <= at(case["now"]) < runs[1].end


CHANGES = [
    *(("Europe/Berlin", day) for day in ("2024-03-31", "2024-10-27")),
    *(("America/Santiago", day) for day in ("2024-09-08", "2024-04-07")),
    *(("Australia/Lord_Howe", day) for day in ("2024-10-06", "2024-04-07")),
    *(("Antarctica/Troll", day) for day in ("2024-03-31", "2024-10-27")),
    ("America/Havana", "2024-11-03"),
    ("Pacific/Chatham", "2024-09-29"),
    ("Pacific/Apia", "2011-12-30"),
    ("Asia/Kathmandu", "2024-01-01"),
]


def expected_ticks(zone, minutes, hours, days, start, end):
    """By walking the real clock in steps of five minutes and reading the wall."""
    step, ticks = 5 * MINUTE, {}
    instant = start - timedelta(days=1)
    wall = instant.astimezone(zone).replace(tzinfo=None)
    while instant < end + timedelta(days=1):
        instant += step
        last, wall = wall, instant.astimezone(zone).replace(tzinfo=None)
        jump = max(wall - last - step, timedelta())
        skipped = [(last + step * (n + 1), instant + step * n) for n in range(jump // step)]
        for reading, when in [*skipped, (wall, instant)]:
            if reading.minute in minutes and reading.hour in hours and reading.isoweekday() % 7 in days:
                ticks.setdefault(reading, []).append(when)
    chosen = {when for whens in ticks.values() for when in (whens if len(hours) == 24 else whens[-1:])}
    return sorted(when for when in chosen if start <= when < end)


@settings(max_examples=200)
@given(
    st.sampled_from(CHANGES),
    st.sets(st.sampled_from([0, 5, 15, 30, 45]), min_size=1, max_size=3),
    st.one_of(st.just(set(range(24))), st.sets(st.sampled_from([0, 1, 2, 3, 4, 23]), min_size=1)),
    st.one_of(st.just(set(range(7))), st.sets(st.sampled_from([5, 6, 0, 1]), min_size=1)),
    st.integers(0, 48 * 12),
)
def test_no_tick_is_lost_or_doubled_across_clock_changes(change, minutes, hours, days, lead):
    zone, day = change
    start = at(day).replace(tzinfo=UTC) + timedelta(hours=12) - lead * 5 * MINUTE
    end = start + timedelta(days=2)
    cron = " ".join(",".join(map(str, sorted(field))) if field else "*" for field in (minutes, hours, None, None, days))
    table = timetable(
        cron=cron,
        timeZone=zone,
        startDate=start.isoformat(),
        endDate=(end - timedelta(seconds=1)).isoformat(),
        catchup=True,
    )
    runs = list(upcoming(table, start))
    assert [run.start for run in runs] == expected_ticks(ZoneInfo(zone), minutes, hours, days, start, end)
    assert all(earlier.end == later.start for earlier, later in pairwise(runs))
    assert all(table.latest_due(run.end) == run for run in runs)
    assert all(table.ticks.at_or_before(run.end - timedelta(seconds=1)) == run.start for run in runs)


def test_a_range_of_hours_over_a_clock_change():
    runs = first_runs(4, cron="0 7-8 * * *", timeZone="America/Los_Angeles", startDate="2020-03-07", catchup=True)
    assert [shown(run.start)[8:16] for run in runs] == ["07T15:00", "07T16:00", "08T14:00", "08T15:00"]
    assert all(earlier.end == later.start for earlier, later in pairwise(runs))


def reached(table, now):
    position = adopted(table, None, at(now))
    return advanced(table, position, next_interval(table, position, at(now)), at(now))


def test_without_catchup_one_run_is_made_and_the_rest_are_counted():
    table, now = timetable(cron="* * * * *"), at("2025-01-01T12:10:30Z")
    position = reached(table, "2025-01-01T12:00:01Z")
    interval = next_interval(table, position, now)
    assert str(interval) == "2025-01-01T12:09:00Z/2025-01-01T12:10:00Z"
    position = advanced(table, position, interval, now)
    assert position.passed_over == 9
    assert next_interval(table, position, now).end > now


@pytest.mark.parametrize("catchup", [True, False])
def test_an_edit_starts_nothing_and_leaves_no_hole(catchup):
    common = {"startDate": "2025-01-01", "catchup": catchup}
    position, now = reached(timetable(cron="@daily", **common), "2025-01-02T00:00Z"), at("2025-01-02T15:20Z")
    hourly = timetable(cron="@hourly", **common)
    position = adopted(hourly, position, now)
    interval = next_interval(hourly, position, now)
    assert str(interval) == "2025-01-02T00:00:00Z/2025-01-02T16:00:00Z"
    position = advanced(hourly, position, interval, interval.end)
    assert (position.passed_over, next_interval(hourly, position, interval.end).end) == (0, at("2025-01-02T17:00Z"))


def test_an_edit_during_catchup_does_not_swallow_the_backlog():
    common, now = {"startDate": "2020-01-01", "catchup": True}, "2025-01-01T00:00Z"
    later = timetable(cron="0 6 * * *", **common)
    position = adopted(later, reached(timetable(cron="@daily", **common), now), at(now))
    assert str(next_interval(later, position, at(now))) == "2020-01-02T00:00:00Z/2020-01-02T06:00:00Z"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2024-12-29", "2024-12-28T23:00:00Z"),
        ("2024-1-5", "2024-01-04T23:00:00Z"),
        (20241229, "2024-12-28T23:00:00Z"),
        ("2024/12/29", "2024-12-28T23:00:00Z"),
        ("2024-12-29 6:30", "2024-12-29T05:30:00Z"),
        ("2024-12-29T06:30:00.000", "2024-12-29T05:30:00Z"),
        ("2024-12-29T06:30:00+00:00", "2024-12-29T06:30:00Z"),
        ("2024-12-29 06:30 -0500", "2024-12-29T11:30:00Z"),
        (" 2024-12-29 06:30 UTC", "2024-12-29T06:30:00Z"),
    ],
)
def test_dates_as_people_type_them(typed, meant):
    assert shown(timetable(cron="@daily", timeZone="Europe/Berlin", startDate=typed).start) == meant


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"startDate": "01/02/2024"}, "write it year first"),
        ({"startDate": "2024-13-01"}, "month must be in 1..12"),
        ({"startDate": "2024-12-29T00:00:00Z", "timeZone": "Europe/Berlin"}, "write +00:00"),
        ({"startDate": "2024-02-01", "endDate": "2024-01-01"}, "endDate: 2024-01-01 is before the start"),
        ({"timeZone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
        ({"timeZone": "new york"}, "did you mean 'America/New_York'"),
        ({"timeZone": "../../etc/passwd"}, "unknown time zone"),
        ({"cron": "0 0 0 * * *"}, "has 6 fields, and needs five"),
        ({"cron": "0 0 30 2 *"}, "never happens"),
        ({"cron": "0 24 * * *"}, "'24' is not valid as the hour"),
        ({"cron": "R * * * *"}, "not valid as the minute"),
        ({"cron": "@dayly"}, "did you mean '@daily'"),
        ({"cron": "CRON_TZ=UTC 0 0 * * *"}, "set timeZone"),
        ({"every": "1h"}, "both cron and every"),
        ({"catchup": True}, "needs a startDate"),
    ],
)
def test_a_bad_schedule_names_the_cause(fields, told):
    with pytest.raises(Invalid) as failure:
        timetable(**{"cron": "@daily"} | fields)
    assert told in str(failure.value)
