"""Decides the next steps of a backfill."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from dagwright.api import limits
from dagwright.api.backfill import BackfillSpec, BackfillStatus
from dagwright.api.problems import Invalid, Problem
from dagwright.api.run import RunPhase
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.datasets.staleness import Flow
from dagwright.engine.datasets.windows import time_of
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import parse_end, parse_start
from dagwright.engine.schedule.position import first_date_after
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.engine.status.phases import in_phase

# Keeps one pass short when a long stretch needs no run.
_DATES_PER_PASS = 5000
# An interval whose parts went differently counts as the first of these that any part is.
_DECIDING_FIRST = ("Unknown", "Missing", "Failed", "Cancelled", "Running", "Succeeded")
_LEFT_ALONE = {
    "Succeeded": "had succeeded already",
    "Running": "had a run going already",
    "Failed": "had failed and would need rerun: Failed",
    "Cancelled": "had been cancelled and would need rerun: Failed",
    "Unknown": "older than is remembered and would need rerun: All",
    "Fresh": "not stale",
}


def date_range(spec: BackfillSpec, timetable: Timetable | None, now: datetime) -> tuple[datetime, datetime]:
    """Returns the bounds of the logical dates, leaving out intervals that have not ended. Raises Invalid."""
    if timetable is None:
        raise Invalid([Problem(("spec", "pipeline"), f"{spec.pipeline} has no schedule, so it has no intervals")])
    first = parse_start(spec.start, ("spec", "from"), timetable.zone)
    last = parse_end(spec.end, ("spec", "to"), timetable.zone)
    if last < first:
        raise Invalid([Problem(("spec", "to"), f"{spec.end} is before from, {spec.start}")])
    first, last = timetable.first_tick_from(first), min(last, timetable.latest_due(now).start)
    if last < first:
        raise Invalid(
            [Problem(("spec", "from"), f"no interval of {timetable.summary} that has ended starts in this range")]
        )
    return first, last


def check_rerun(spec: BackfillSpec, needs: Sized) -> None:
    """Raises Invalid."""
    if spec.rerun == "Stale" and not needs:
        raise Invalid([Problem(("spec", "rerun"), f"{spec.pipeline} needs no dataset, so nothing of it can be stale")])


def begun(status: BackfillStatus, spec: BackfillSpec, timetable: Timetable | None, now: datetime) -> BackfillStatus:
    """Returns the status with the range of dates that the backfill has to deal with. Raises Invalid."""
    first, last = date_range(spec, timetable, now)
    assert timetable
    total = sum(1 for _ in islice(timetable.logical_dates(first, last), limits.BACKFILL_INTERVALS + 1))
    if total > limits.BACKFILL_INTERVALS:
        raise Invalid(
            [Problem(("spec", "to"), f"the range has more than {limits.BACKFILL_INTERVALS:,} intervals; split it")]
        )
    return status.model_copy(update={"total": total, "next_date": first, "last_date": last})


@dataclass(frozen=True)
class Past:
    """Holds what is known of a pipeline's intervals: its outcomes, and the runs that have not ended."""

    state: PipelineStateSpec
    # Gives the intervals of unfinished runs. It may leave out those that do not overlap the start and end it is given.
    in_progress: Callable[[datetime, datetime], Iterable[tuple[datetime, datetime]]]
    # The tick that the schedule had reached, if the state has been deleted since.
    lost_tick: datetime | None = None
    flow: Flow = field(default_factory=Flow)

    def staleness(self, date: datetime, timetable: Timetable) -> str:
        """An interval is unsettled while a run of it could be in vain, or while it may yet become stale."""
        time = time_of(timetable, timetable.interval_from(date))
        is_stale = bool(self.flow.stale.within(*time))
        if self.flow.waiting.within(*time) or (is_stale and self.flow.running.within(*time)):
            return "Unsettled"
        return "Stale" if is_stale else "Fresh"

    def as_seen_by(self, rerun: str, date: datetime, timetable: Timetable) -> str:
        return self.staleness(date, timetable) if rerun == "Stale" else self.of(date, timetable)

    def of(self, date: datetime, timetable: Timetable) -> str:
        """Returns how the interval of a logical date went. It has succeeded only if successes cover all of it."""
        end = timetable.ticks.after(date)
        idle = list(_uncovered(date, end, self.in_progress(date, end)))
        lost = self.lost_tick and first_date_after(timetable, self.lost_tick)
        found = set() if idle == [(date, end)] else {"Running"}
        for start, _, span in (piece for part in idle for piece in coverage.pieces(self.state, *part)):
            if span:
                found.add("Missing" if span.phase == "Unfinished" else span.phase)
            else:
                unknown = coverage.is_forgotten(self.state, start) or (lost and start < lost)
                found.add("Unknown" if unknown else "Missing")
        return min(found, key=_DECIDING_FIRST.index)


def _uncovered(
    start: datetime, end: datetime, intervals: Iterable[tuple[datetime, datetime]]
) -> Iterator[tuple[datetime, datetime]]:
    """Yields the parts of [start, end) that are in none of the intervals."""
    for first, after in sorted(each for each in intervals if each[0] < end and each[1] > start):
        if start < first:
            yield start, first
        start = max(start, after)
    if start < end:
        yield start, end


def wants(rerun: str, outcome: str) -> bool:
    return (
        rerun == "All" or outcome in ("Missing", "Stale") or (rerun == "Failed" and outcome in ("Failed", "Cancelled"))
    )


def remaining(status: BackfillStatus, timetable: Timetable) -> Iterator[datetime]:
    if status.next_date and status.last_date:
        yield from timetable.logical_dates(status.next_date, status.last_date)


def counted(status: BackfillStatus, phases: Mapping[str, RunPhase | None]) -> BackfillStatus:
    """Counts the active runs that have ended. `phases` has the phase of each, or None if it was deleted."""
    seen = [phases[name] or RunPhase.FAILED for name in status.active]
    return status.model_copy(
        update={
            "succeeded": status.succeeded + seen.count(RunPhase.SUCCEEDED),
            "failed": status.failed + seen.count(RunPhase.FAILED),
            "cancelled": status.cancelled + seen.count(RunPhase.CANCELLED),
            "active": [name for name, phase in zip(status.active, seen, strict=True) if not phase.final],
        }
    )


def next_runs(
    status: BackfillStatus, rerun: str, free: int, timetable: Timetable, past: Past, made: Container[datetime]
) -> tuple[BackfillStatus, list[Interval]]:
    """Returns the intervals to run now, and the status once it has moved past them.

    `made` has the dates of the backfill's own runs, as after a crash the status may not know of them all.
    """
    due: list[Interval] = []
    passed_over, next_date = Counter(status.passed_over), None
    for looked_at, date in enumerate(remaining(status, timetable)):
        outcome = past.as_seen_by(rerun, date, timetable)
        wanted = date in made or wants(rerun, outcome)
        if looked_at == _DATES_PER_PASS or (len(due) >= free if wanted else outcome == "Unsettled"):
            next_date = date
            break
        if wanted:
            due.append(timetable.interval_from(date))
        else:
            passed_over[outcome] += 1
    return status.model_copy(update={"passed_over": dict(passed_over), "next_date": next_date}), due


def summarised(status: BackfillStatus, spec: BackfillSpec, waiting: str | None, now: datetime) -> BackfillStatus:
    """Sets the phase, progress and message. `waiting` says what holds up the oldest active run, if anything does."""
    counts = {
        "succeeded": status.succeeded,
        "failed": status.failed,
        "cancelled": status.cancelled,
        "active": len(status.active),
    } | {_LEFT_ALONE[outcome]: count for outcome, count in sorted(status.passed_over.items())}
    done = status.dealt_with
    # An edit of the schedule can change how many intervals are left.
    total = (
        max(status.total, done + len(status.active)) if status.next_date or spec.cancel else done + len(status.active)
    )
    status = status.model_copy(update={"total": total, "progress": f"{done}/{total}"})
    message = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no run so far"
    if status.active or (status.next_date and not spec.cancel):
        reason = "Cancelling" if spec.cancel else "Waiting" if waiting else "Running"
        return in_phase(status, RunPhase.RUNNING, reason, f"{message}; {waiting}" if waiting else message, now)
    if spec.cancel:
        return in_phase(status, RunPhase.CANCELLED, "Cancelled", message, now)
    if status.failed or status.cancelled:
        return in_phase(status, RunPhase.FAILED, "RunFailed", message, now)
    return in_phase(status, RunPhase.SUCCEEDED, "Succeeded", message, now)
