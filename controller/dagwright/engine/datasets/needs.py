"""Decides whether the datasets that a run needs cover its interval, and notes the versions that it reads."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dagwright.api.needs import Need, Read
from dagwright.api.run import Awaited
from dagwright.api.timeline import Timeline, moment_at
from dagwright.engine.datasets.coverage import Coverage
from dagwright.engine.datasets.windows import Stretch, window
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.timetable import Timetable
from dagwright.engine.status.reasons import Hold, Reason

# This gives None for a dataset of another namespace that is not shared, or does not exist.
Lookup = Callable[[str], Coverage | None]


class Lack(NamedTuple):
    need: Need
    hold: Hold


def trouble_with(found: Coverage | None) -> str:
    """Returns the words to put after the name of a dataset from which nothing may ever come."""
    if found is None:
        return ", which does not exist or is not shared with this namespace"
    return "" if found.has_producer else ", which nothing produces"


def _hold(need: Need, found: Coverage | None, first: datetime, end: datetime, timetable: Timetable) -> Hold:
    if trouble := trouble_with(found):
        message = f"waiting for {need.dataset}{trouble}"
    else:
        times = (shown(each, timetable.zone) for each in (end, first))
        message = "waiting for {} to be covered until {}; it lacks {}".format(need.dataset, *times)
    return Hold(
        Reason.WAITING_FOR_DATASET, message, Awaited(dataset=need.dataset, date=first, is_missing=bool(trouble))
    )


def lacks(needs: Sequence[Need], timetable: Timetable, time: Stretch, look_up: Lookup) -> Iterator[Lack]:
    for need in needs:
        start, end = window(timetable, time, need.seconds)
        found = look_up(need.dataset)
        if found is None or (gaps := Timeline.of(start, end) - found.covered):
            first = start if found is None else gaps.bounds[0]
            yield Lack(need, _hold(need, found, moment_at(first), moment_at(end), timetable))


def reads_of(needs: Sequence[Need], timetable: Timetable, time: Stretch, look_up: Lookup) -> list[Read]:
    """Each version is noted as one more, so that time which was never written differs from time that was not read."""
    reads = []
    for need in needs:
        if found := look_up(need.dataset):
            start, end = window(timetable, time, need.seconds)
            versions = found.versions.within(start, end).combined(Timeline.of(start, end), int.__add__)
            reads.append(Read(dataset=need.dataset, offset=need.seconds, versions=versions))
    return reads
