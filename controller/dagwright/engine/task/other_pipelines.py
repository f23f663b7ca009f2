"""Decides whether the runs of another pipeline that a `waitFor` names have succeeded."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.packing import tasks_in
from dagwright.api.problems import suggestion
from dagwright.api.run import FINAL, Awaited, Phase
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition
from dagwright.engine.run.facts import Facts, Neighbour
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import SECOND, end_of_day, is_whole_day, parse_date, shown
from dagwright.engine.schedule.run_dates import given_date
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.runner.protocol import TaskError

_AT = ("waitFor", "logicalDate")


class Wait(NamedTuple):
    pipeline: str
    task: str | None
    date: str | None
    fails_with_it: bool


class _Piece(NamedTuple):
    """A piece is a stretch of the awaited time that has gone one way."""

    start: datetime
    # This is None if nothing that was waited for has run.
    phase: str | None
    run: str | None = None
    # This is true if there was a run, but it did not have the task.
    lacks_task: bool = False


def _ticks_within(timetable: Timetable, start: datetime, end: datetime) -> Interval | None:
    """Returns the time that the runs within these bounds stand for, if there is more than one."""
    first, last = timetable.first_tick_from(start), timetable.ticks.at_or_before(end - SECOND)
    if last <= first:
        return None
    # Runs outside the schedule's own dates never come, unless it has none within these bounds.
    owed_from = timetable.first_tick_from(max(first, timetable.start or first))
    owed_to = timetable.ticks.at_or_before(min(last, timetable.end or last))
    first, last = (owed_from, owed_to) if owed_from <= owed_to else (first, last)
    return Interval(first, timetable.ticks.after(last))


def _awaited_time(wait: Wait, other: Neighbour, facts: Facts, zone: tzinfo) -> Interval:
    timetable, status, several = other.outline.timetable if other.outline else None, facts.status, None
    if wait.date is not None:
        other_zone = other.outline.zone if other.outline else UTC
        date = given_date(wait.date, timetable, other_zone, _AT)
        if timetable and is_whole_day(wait.date):
            midnight = parse_date(wait.date, _AT, other_zone)
            several = _ticks_within(timetable, midnight, end_of_day(midnight, other_zone) + SECOND)
    else:
        own = status.data_interval
        assert own
        assert status.logical_date
        if facts.body["spec"].get("logicalDate") is None and own.start == own.end == status.logical_date:
            raise TaskError(
                f"this run was given no date, so no run of {wait.pipeline} is for the same one; "
                "trigger it with --date, or set waitFor.logicalDate"
            )
        date = status.logical_date if facts.body["spec"].get("logicalDate") else own.start
        several = _ticks_within(timetable, own.start, own.end) if timetable else None
    if several:
        return several
    if timetable and timetable.first_tick_from(date) != date:
        raise TaskError(
            f"{wait.pipeline} ({timetable.summary}) has no run for {shown(date, zone)}; "
            'to wait for its run of the same day, set logicalDate: "{{ ds }}"'
        )
    return Interval(date, timetable.ticks.after(date) if timetable else date + SECOND)


def _live_pieces(wait: Wait, other: Neighbour, time: Interval) -> Iterator[tuple[_Piece, datetime]]:
    """Yields a piece for each unfinished run within that time, and where it ends."""
    effort.spend(3 * len(other.unfinished_runs))
    for run in other.unfinished_runs:
        if "standsUntil" not in (status := run.get("status", {})):
            continue
        start, end = (datetime.fromisoformat(status[field]) for field in ("logicalDate", "standsUntil"))
        if start >= time.end or end <= time.start:
            continue
        span, name = coverage.span_at(other.state, start), run["metadata"]["name"]
        # One child of several cannot speak for their date.
        is_one_of_many = names.SIBLINGS in run["metadata"].get("annotations", {}) or (span and span.awaits_children)
        if wait.task is None or is_one_of_many or not (tasks := tasks_in(status)):
            yield _Piece(max(start, time.start), status["phase"], name), end
        else:
            phase = tasks.get(wait.task, {}).get("phase")
            yield _Piece(max(start, time.start), phase, name, lacks_task=phase is None), end


def _pieces(wait: Wait, other: Neighbour, time: Interval) -> Iterator[_Piece]:
    reached = time.start
    live = sorted(_live_pieces(wait, other, time), key=lambda each: each[0].start)
    for piece, end in (*live, (_Piece(time.end, None), time.end)):
        for start, _, span in coverage.pieces(other.state, reached, piece.start):
            if span is None or span.phase == "Unfinished":
                yield _Piece(start, None)
            elif wait.task is None or (
                span.phase != "Succeeded" and (span.tasks is None or (span.children and span.children.pending))
            ):
                yield _Piece(start, span.phase)
            else:
                phase = coverage.task_phase(other.state, span, wait.task)
                yield _Piece(start, phase, lacks_task=phase is None)
        if piece.run:
            yield piece
        reached = max(reached, end)


def look(wait: Wait, other: Neighbour, facts: Facts, definition: Definition) -> Ended | Hold:
    """The wait is over when successes cover all of the awaited time. Raises Invalid or TaskError."""
    time, outline = _awaited_time(wait, other, facts, definition.zone), other.outline
    if outline and wait.task is not None and wait.task not in outline.tasks:
        raise TaskError(f"{wait.pipeline} has no task named {wait.task!r}{suggestion(wait.task, outline.tasks)}")
    pieces = list(_pieces(wait, other, time))
    behind = [piece for piece in pieces if piece.phase not in (Phase.SUCCEEDED, Phase.SKIPPED)]
    first = next((piece for piece in behind if piece.phase in FINAL), (behind or pieces)[0])
    date = outline.timetable.ticks.at_or_before(first.start) if outline and outline.timetable else first.start
    subject = f"{f'{wait.task} in ' if wait.task else ''}the run of {wait.pipeline} for {shown(date, definition.zone)}"
    if not behind:
        was_skipped = all(piece.phase == Phase.SKIPPED for piece in pieces)
        return (
            Ended(Outcome.SKIPPED, Reason.AWAITED_WAS_SKIPPED, f"{subject} was skipped")
            if was_skipped
            else Ended(Outcome.SUCCEEDED)
        )
    if first.phase in FINAL and wait.fails_with_it:
        return Ended(Outcome.FAILED, Reason.AWAITED_FAILED, f"{subject} is {first.phase}")
    if first.phase is None and coverage.is_forgotten(other.state, first.start):
        raise TaskError(f"{subject} is older than what is remembered")
    if first.phase:
        state = f"is {first.phase}"
    elif first.lacks_task:
        state = "has not run for that date, as that run did not have it"
    else:
        state = "has not run for that date" + ("" if outline else f", and no valid Pipeline is named {wait.pipeline}")
    awaited = Awaited(pipeline=wait.pipeline, date=date, run=first.run, task=wait.task if first.lacks_task else None)
    awaited = awaited if outline else awaited.model_copy(update={"is_missing": True})
    return Hold(Reason.WAITING_FOR_PIPELINE, f"waiting for {subject}, which {state}", awaited)
