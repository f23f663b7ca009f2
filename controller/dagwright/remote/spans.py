"""Accounts for the time of a task or a run: each attempt, each start of a pod, and each wait by its cause."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.api.run import FINAL, Phase
from dagwright.engine.status.reasons import MARKS, Reason
from dagwright.remote.wording import seconds_of

WORK, EARLIER_WORK, STARTING, WAITING = "Work", "EarlierWork", "Starting", "Waiting"


class Span(NamedTuple):
    # This is one of the words above, or the reason of a wait.
    kind: str
    start: float
    end: float
    attempt: int | None = None
    # This is the outcome of that attempt.
    phase: str | None = None


def second_at(entry: Json, field: str) -> float | None:
    return datetime.fromisoformat(entry[field]).timestamp() if field in entry else None


def attempts_of(entry: Json) -> dict[int, Json]:
    """Returns the attempts that are on record by their numbers, each with how it ended itself, whatever came after."""
    attempts = {}
    if entry.keys() & {"openedAt", "startedAt", "finishedAt", "pod"} and entry.get("attempt"):
        is_to_be_retried = entry["phase"] == Phase.WAITING and "finishedAt" in entry
        attempts[entry["attempt"]] = entry | {"phase": Phase.FAILED} if is_to_be_retried else entry
    for each in entry.get("history", ()):
        # An earlier release kept no phase there.
        phase = MARKS.get(each.get("reason")) or (Phase.FAILED if "reason" in each else Phase.SUCCEEDED)
        attempts[each["attempt"]] = {"phase": phase} | each
    return dict(sorted(attempts.items()))


def waits_of(entry: Json, until: float) -> list[Span]:
    """Takes a run's status too. `until` ends a wait that goes on."""
    waits = entry.get("waits", ())
    return [Span(each["reason"], second_at(each, "since") or 0, second_at(each, "until") or until) for each in waits]


def _layers(entry: Json, until: float) -> Iterator[tuple[int, Span]]:
    """Yields spans that may overlap, each with its rank. A pod's work counts before a wait, and a container's after."""
    attempts, is_container = attempts_of(entry), bool(entry.keys() & {"forEach", "members"})
    for number, attempt in attempts.items():
        end, started = second_at(attempt, "finishedAt") or until, second_at(attempt, "startedAt")
        if (opened := second_at(attempt, "openedAt")) and opened < (started or end):
            yield 0, Span(STARTING, opened, started or end, number)
        if started:
            work = WORK if number == max(attempts) else EARLIER_WORK
            podless = Reason.WAITING_FOR_CHILD if "child" in entry else WAITING
            kind = work if "pod" in attempt or is_container else podless
            yield 2 * ("pod" in attempt), Span(kind, started, max(started, end), number, attempt["phase"])
    yield from ((1, wait) for wait in waits_of(entry, until))


def spans_of(entry: Json, until: float) -> list[Span]:
    """Returns spans that do not overlap, in order. An attempt too short to measure has one with no length."""
    if entry.get("phase") in FINAL:
        until = second_at(entry, "finishedAt") or until
    layers, spans = list(_layers(entry, until)), list[Span]()
    for start, end in pairwise(sorted({moment for _, span in layers for moment in (span.start, span.end)})):
        if covering := [each for each in layers if each[1].start <= start and end <= each[1].end]:
            top = max(covering, key=lambda each: each[0])[1]
            if spans and spans[-1].end == start and (spans[-1].kind, spans[-1].attempt) == (top.kind, top.attempt):
                start = spans.pop().start
            spans.append(top._replace(start=start, end=end))
    spans += (span for _, span in layers if span.start == span.end and span.phase)
    return sorted(spans, key=lambda span: (span.start, span.end))


def seconds_by_kind(entry: Json) -> dict[str, float]:
    """Adds up the spans of an entry that has ended. It is empty for one that has not, or that took no time."""
    totals: defaultdict[str, float] = defaultdict(float)
    if "finishedAt" in entry and entry.get("phase", Phase.SUCCEEDED) in FINAL:
        for span in spans_of(entry, second_at(entry, "finishedAt") or 0):
            totals[span.kind] += span.end - span.start
    return {kind: round(seconds, 3) for kind, seconds in totals.items()}


def total_seconds(entry: Json) -> float | None:
    return sum(totals.values()) if (totals := seconds_by_kind(entry)) else None


def seconds_of_run(status: Json) -> float | None:
    """Returns how long a run that has ended was running, with all of its reruns."""
    seconds: float | None = status.get("seconds", seconds_of(status))
    return seconds if "finishedAt" in status else None


def run_seconds_by_kind(status: Json) -> dict[str, float]:
    if (total := seconds_of_run(status)) is None:
        return {}
    latest = min(total, seconds_of(status) or 0) if status.get("reopened") else total
    totals = {WORK: latest} | ({EARLIER_WORK: total - latest} if total > latest else {})
    for wait in waits_of(status, second_at(status, "finishedAt") or 0):
        totals[wait.kind] = totals.get(wait.kind, 0) + wait.end - wait.start
    return totals
