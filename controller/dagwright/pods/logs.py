"""Tells a task's own log from the runner's frame, and judges whether the start of a log is missing."""

from datetime import datetime, timedelta

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.runner.protocol import FRAME_PREFIX, Report

# A process that outlives the task can write this much after the frame.
_AFTER_A_FRAME = 4 * limits.KIB
# A container's start is given in whole seconds, and it takes a moment to fill a file.
_WITH_THE_START = timedelta(seconds=2)


def may_end_in_frame(log: bytes | bytearray) -> bool:
    if (start := log.rfind(FRAME_PREFIX)) >= 0 and len(log) - (log.find(b"\n", start) + 1 or len(log)) < _AFTER_A_FRAME:
        return True
    last_line = log[-len(FRAME_PREFIX) :].rpartition(b"\n")[2]
    return bool(last_line) and FRAME_PREFIX.startswith(last_line)


def without_own_frame(log: bytes, report: Report) -> bytes:
    """Removes the frame that holds the output of this report. A line that only looks like one stays."""
    before, found, rest = log.rpartition(FRAME_PREFIX)
    frame, _, after = rest.partition(b"\n")
    if not (found and report.output_in(frame) is not None):
        return log
    # The shell runner does not know whether the last line has ended, and so begins its frame with a line break.
    return (before.removesuffix(b"\n") if report.in_base64 else before) + after


def missing_start(terminated: Json, missing: int | None, first_read: str | None, *, has_gaps: bool) -> str:
    """Returns a line to go before a log whose start the kubelet may have rotated away, or else nothing.

    `missing` is how many lines fewer were read than the runner wrote, if it counts them. If the log was opened late,
    `first_read` is the time of the first line that was there, or empty.
    """
    if missing and not has_gaps:
        written = Report(terminated["message"]).log_lines
        return f"[{missing:,} of {written:,} lines are missing: the kubelet gives only a log's newest part]\n"
    started, first = terminated.get("startedAt"), first_read or terminated.get("finishedAt")
    if missing == 0 or first_read is None or not (started and first):
        return ""
    is_late = datetime.fromisoformat(first) > datetime.fromisoformat(started) + _WITH_THE_START
    return "[the start of this log may be missing: the kubelet gives only a log's newest part]\n" * is_late
