"""The next steps of a backfill."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from dagwright.api import limits
from dagwright.api.backfill import BackfillSpec, BackfillStatus
from dagwright.api.problems import Invalid, Problem
from dagwright.api.run import RunPhase
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.run.verdict import in_phase
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import parse_end, parse_start
from dagwright.engine.schedule.timetable import Interval, Timetable

# Keeps one pass short when a long stretch needs no run.
_DATES_PER_PASS = 5000
_LEFT_ALONE = {
    "Succeeded": "had succeeded already",
    "Running": "had a run going already",
    "Failed": "had failed and would need rerun: Failed",
    "Cancelled": "had been cancelled and would need rerun: Failed",
    "Unknown": "older than is remembered and would need rerun: All",
}


def date_range(spec: BackfillSpec, timetable: Timetable | None, now: datetime) -> tuple[datetime, datetime]:
    """The bounds of the logical dates, leaving out intervals that have not ended. Raises Invalid."""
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


def begun(status: BackfillStatus, spec: BackfillSpec, timetable: Timetable | None, now: datetime) -> BackfillStatus:
    """Raises Invalid."""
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
    state: PipelineStateSpec
    # The logical dates of unfinished runs, apart from the backfill's own.
    in_progress: Container[datetime]

    def of(self, date: datetime) -> str:
        if date in self.in_progress:
            return "Running"
        if coverage.is_forgotten(self.state, date):
            return "Unknown"
        span = coverage.span_at(self.state, date)
        return "Missing" if span is None or span.phase == "Unfinished" else span.phase


def wants(rerun: str, outcome: str) -> bool:
    return rerun == "All" or outcome == "Missing" or (rerun == "Failed" and outcome in ("Failed", "Cancelled"))


def remaining(status: BackfillStatus, timetable: Timetable) -> Iterator[datetime]:
    if status.next_date and status.last_date:
        yield from timetable.logical_dates(status.next_date, status.last_date)


def counted(status: BackfillStatus, phases: Mapping[str, RunPhase | None]) -> BackfillStatus:
    """`phases` has each active run's, or None if it was deleted."""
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
    """`made` has the dates of the backfill's own runs: after a crash, status may not know of them all."""
    due: list[Interval] = []
    passed_over, next_date = Counter(status.passed_over), None
    for looked_at, date in enumerate(remaining(status, timetable)):
        wanted = date in made or wants(rerun, past.of(date))
        if looked_at == _DATES_PER_PASS or (wanted and len(due) >= free):
            next_date = date
            break
        if wanted:
            due.append(timetable.interval_from(date))
        else:
            passed_over[past.of(date)] += 1
    return status.model_copy(update={"passed_over": dict(passed_over), "next_date": next_date}), due


def summarised(status: BackfillStatus, spec: BackfillSpec, waiting: str | None, now: datetime) -> BackfillStatus:
    """`waiting` says what holds up the oldest active run, if anything does."""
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
