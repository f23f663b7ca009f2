"""Sorts a dataset's time into what is covered, stale and missing, and adds each up by day."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from functools import reduce
from typing import NamedTuple

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.timeline import EARLIEST, NOTHING, Timeline, seconds
from dagwright.engine.datasets.coverage import lack_of, written_time


class Times(NamedTuple):
    """No second is in two of these. The worst comes first."""

    missing: Timeline
    stale: Timeline
    covered: Timeline


def times_of(state: DatasetStateSpec, stale: Timeline, due: Mapping[str, int], created_at: datetime) -> Times:
    """Time is missing if it lies between what is written, or if a producer owes it and its run is `due`.

    A schedule with no start owes nothing from before the dataset was first written or created.
    """
    written = written_time(state)
    first = min((*written.bounds[:1], *state.versions.bounds[:1], seconds(created_at)))
    lacks = [Timeline.of(written.bounds[0], written.bounds[-1])] if written else []
    for name, producer in state.producers.items():
        start = first if producer.owes.bounds[:1] == (EARLIEST,) else EARLIEST
        lacks += lack_of(producer).within(start, due.get(name, EARLIEST)), producer.unfinished
    return Times(reduce(Timeline.__or__, lacks, NOTHING) - written, written & stale, written - stale)


def seconds_by_day(times: Times, days: Iterable[date], zone: tzinfo) -> dict[date, list[tuple[str, int]]]:
    """Returns for each day that has any such time how much of it is in each state, the worst first."""
    found = {}
    for day in days:
        bounds = [seconds(datetime.combine(each, time(), zone)) for each in (day, day + timedelta(days=1))]
        lengths = (sum(end - start for start, end in each.within(*bounds).stretches()) for each in times)
        if tally := [(word.title(), length) for word, length in zip(Times._fields, lengths, strict=True) if length]:
            found[day] = tally
    return found
