"""Describes how the runs of one pipeline see each other, and what a run needs from the run of an earlier date."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo

from dagwright.api.problems import listing
from dagwright.api.run import FINAL, Phase
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import SECOND, shown
from dagwright.engine.schedule.timetable import Timetable


@dataclass(frozen=True)
class Sibling:
    """A sibling is an unfinished run of the same pipeline."""

    name: str
    created_at: str
    date: datetime
    # Whether it was given its date. One that was not may run beside others that were made in the same second.
    claims_date: bool
    stands_until: datetime | None
    # Runs of one backfill share a limit, and all others share the pipeline's.
    group: str
    limit: int
    running: bool
    # Running, but doing nothing until an earlier date has passed.
    blocked: bool
    # The UID of the run that started it. Children of one run do not wait for each other's date.
    parent: str = ""
    # A run that was cleared has its workspace while it is queued. Another may have been refused one.
    has_workspace: bool = False
    lacks_workspace: bool = False
    # It is queued for something else than a slot, such as data, and so is not in line for one.
    is_out_of_line: bool = False
    # This is the UID of its backfill, which is also its group unless all runs go one at a time.
    backfill: str = ""
    # If it stands in for a deleted run whose pods are still stopping, this was that run's name.
    deleted: str = ""


@dataclass(frozen=True)
class Previous:
    """This is the run of the nearest earlier logical date."""

    date: datetime
    # Its name, while it is unfinished.
    run: str | None
    # The tasks that have not succeeded. None if it has not run any.
    tasks: Mapping[str, Phase] | None

    def obstacle(self, needed: Mapping[str, bool], zone: tzinfo) -> str | None:
        """Says why a task must wait. `needed` has the tasks that must have passed, and whether each may fail."""
        day = shown(self.date, zone)
        if self.tasks is None:
            if self.run:
                return f"waiting for {self.run}, the run of {day}, to start"
            return f"the run of {day} never got to its end; run that date again"
        behind = {
            name: phase
            for name, may_fail in needed.items()
            if (phase := self.tasks.get(name)) not in (None, Phase.SKIPPED) and not (may_fail and phase is Phase.FAILED)
        }
        if lost := [f"{name} is {phase}" for name, phase in behind.items() if phase in FINAL]:
            return f"in the run of {day}, {listing(lost)}; run that date again"
        return f"waiting for {listing(behind)} in {self.run}, the run of {day}" if behind else None


def previous_of(
    date: datetime, siblings: Iterable[Sibling], state: PipelineStateSpec, timetable: Timetable | None
) -> Sibling | Previous | None:
    """Finds the run before a date. If it is unfinished, the caller has to look up its tasks."""
    earlier = [
        (min(run.stands_until, date), run.running, run) for run in siblings if run.stands_until and run.date < date
    ]
    reach, _, live = max(earlier, key=lambda found: found[:2], default=(None, None, None))
    span = next(iter(coverage.spans_before(state, date)), None)
    found: Sibling | Previous | None = live
    if span and not (reach and reach >= min(span.end, date)):
        last = min(span.end, date) - SECOND
        tasks = None if span.children and span.children.pending else span.tasks
        found = Previous(max(span.start, timetable.ticks.at_or_before(last)) if timetable else last, None, tasks)
    # A trial run for some old date must not hold up the schedule's first.
    return None if found and timetable and timetable.start and found.date < timetable.start <= date else found
