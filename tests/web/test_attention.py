"""Which failures still need a person."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwright.api.state import PipelineStateSpec, Span
from dagwright.web.attention import open_failures

NOW = datetime(2025, 1, 20, tzinfo=UTC)


def day(number):
    return datetime(2025, 1, number, tzinfo=UTC)


@pytest.mark.parametrize(
    ("runs", "failed_dates", "expected"),
    [
        pytest.param([("Succeeded", 19, 18), ("Failed", 18, 19)], [18], [18], id="an earlier date fails later"),
        pytest.param([("Failed", 18, 18), ("Running", 19, None)], [18], [18], id="a new run has started"),
        pytest.param([("Failed", 18, 18), ("Cancelled", 19, 19)], [], [18], id="a later run was cancelled"),
        pytest.param([("Failed", 17, 17), ("Succeeded", 18, 18)], [17], [17], id="the next date has succeeded"),
        pytest.param([("Failed", 17, 17), ("Succeeded", 18, 18)], [], [], id="a run that is gone has put it right"),
        pytest.param([("Failed", 2, 2), ("Succeeded", 18, 18)], [2], [], id="it is over a week old"),
        pytest.param([("Failed", 2, 2)], [2], [2], id="it is old and the latest"),
    ],
)
def test_a_failure_shows_until_it_is_put_right(runs, failed_dates, expected):
    rows = [
        {
            "Phase": phase,
            "Date": day(date).isoformat(),
            "Finished": ended and day(ended).isoformat(),
            "creationTimestamp": "",
        }
        for phase, date, ended in runs
    ]
    spans = [Span(start=day(each), end=day(each) + timedelta(days=1), phase="Failed") for each in failed_dates]
    found = open_failures(rows, PipelineStateSpec(outcomes=spans), NOW)
    assert [datetime.fromisoformat(each["Date"]).day for each in found] == expected
