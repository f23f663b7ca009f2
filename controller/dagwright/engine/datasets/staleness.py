"""Works out which intervals of a pipeline are stale, and which of them are to run again now.

Nothing is marked and passed on. A pipeline's flow follows from the versions that it has read and from the flows just
upstream of it, so no crash can lose a correction.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from dagwright.api.needs import Input
from dagwright.api.timeline import NOTHING, Timeline
from dagwright.engine.datasets.coverage import Coverage
from dagwright.engine.datasets.windows import time_needing
from dagwright.engine.schedule.timetable import Timetable


@dataclass(frozen=True)
class Flow:
    """Each field is a part of the time that a pipeline's runs stand for."""

    # These intervals were made from data that has been written again since, or that is stale itself.
    stale: Timeline = NOTHING
    # An input of these has a version that no run has tried.
    untried: Timeline = NOTHING
    # Something upstream of these is stale, not covered, running or being backfilled.
    waiting: Timeline = NOTHING
    # These have a run that has not ended.
    running: Timeline = NOTHING
    # A backfill is yet to come to these.
    backfilling: Timeline = NOTHING

    @property
    def unsettled(self) -> Timeline:
        return self.stale | self.waiting | self.running | self.backfilling

    @property
    def due(self) -> Timeline:
        """Returns the time to run again now."""
        return self.untried - self.waiting - self.running - self.backfilling


class Upstream(NamedTuple):
    """Stands for one of a pipeline's needs."""

    read: Input
    coverage: Coverage
    # These are the flows of the dataset's producers.
    flows: Sequence[Flow]


def _union(timelines: Iterable[Timeline]) -> Timeline:
    return reduce(Timeline.__or__, timelines, NOTHING)


def _written_since(read: Timeline, versions: Timeline) -> Timeline:
    return read.combined(versions, lambda seen, version: 0 < seen <= version)


def flow_of(timetable: Timetable, needs: Iterable[Upstream], running: Timeline, backfilling: Timeline) -> Flow:
    stale = untried = waiting = NOTHING
    for read, coverage, flows in needs:
        was_read, offset = Timeline.union_of(read.versions.stretches()), read.offset
        changed = _written_since(read.versions, coverage.versions)
        stale |= time_needing(timetable, changed | (_union(each.stale for each in flows) & was_read), offset)
        if changed:
            untried |= time_needing(
                timetable, _written_since(read.versions.overlaid(read.tried), coverage.versions), offset
            )
        unsettled = (_union(each.unsettled for each in flows) & was_read) | (was_read - coverage.covered)
        waiting |= time_needing(timetable, unsettled, offset)
    return Flow(stale, untried, waiting, running, backfilling)
