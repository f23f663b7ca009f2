"""Turns the way a process exited into the outcome of its attempt."""

import base64
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from dagwright.api.task import Task
from dagwright.api.usage import Usage
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import Ended, Lack, Outcome
from dagwright.runner.output_check import HOLDS_A_SECRET
from dagwright.runner.protocol import (
    MESSAGE_BYTES,
    Fail,
    Report,
    TaskError,
    exit_message,
    read_output,
    secret_in_output,
    too_large,
)

# A shell gives these for a command that is not executable, and for one that is not found.
_CANNOT_RUN = (126, 127)
# These outputs can give no secret away.
_PLAIN = re.compile(r'"?([Tt]rue|[Ff]alse|null|\[]|{}|[01]|)"?')


@dataclass(frozen=True)
class Exit:
    code: int
    # This is the termination message: the runner's report, or a container task's output or the end of its log.
    message: str
    message_limit: int = MESSAGE_BYTES
    log_tail: bytes = b""


def needs_log(task: Task, message: str) -> bool:
    return task.container is None and Report(message).needs_frame


def final_codes(task: Task) -> list[int]:
    written = task.exit_codes.final
    return list(_CANNOT_RUN if task.sensor else ()) if written is None else written


def _by_code(task: Task, code: int, message: str) -> Ended:
    """Returns what an exit code other than 0 means for this task."""
    if code in task.exit_codes.skipping:
        return Ended(Outcome.SKIPPED, "SkippedItself", exit_message(code, ""))
    return Ended(Outcome.FAILED, "Error", message, final=code in final_codes(task))


def _of_container(task: Task, exit: Exit) -> Ended:
    if exit.code:
        return _by_code(task, exit.code, exit_message(exit.code, exit.message))
    written = exit.message.encode()
    if len(written) >= exit.message_limit:
        raise TaskError(
            f"the output reached the limit of {exit.message_limit:,} bytes for a container task in this pod, so it "
            "may be cut short; use a bash or python task, which can pass 512 KiB"
        )
    # The kubelet has already replaced what was not UTF-8.
    if "\ufffd" in exit.message:
        written = b"\xff"
    return Ended(Outcome.SUCCEEDED, output=read_output(written, task.output_format))


def unprepared(report: Report) -> Ended:
    """Returns the ending of a pod that could not get its code or its environment."""
    lack = Lack(*report.lacks) if report.lacks else None
    return Ended(Outcome.FAILED, Reason.NOT_IN_STORE if lack else "Error", report.body, lack=lack)


def _of_runner(task: Task, exit: Exit) -> Ended:
    report = Report(exit.message)
    if report.interrupted:
        return Ended(Outcome.INTERRUPTED, "Interrupted", "the task was sent SIGTERM")
    if report.complete and exit.code:
        return Ended(Outcome.SKIPPED, "SkippedItself", report.message or exit_message(exit.code, ""), vouched=True)
    if report.complete:
        output = report.output(exit.log_tail)
        if output and report.in_base64:
            output = read_output(base64.b64decode(output), task.output_format)
        return Ended(Outcome.SUCCEEDED, output=output, has_parts=report.has_parts and bool(output), vouched=True)
    if report.lacks:
        return unprepared(report)
    if isinstance(report.oversize, int):
        raise too_large(report.oversize)
    if report.disrupted and report.settled:
        return Ended(Outcome.INTERRUPTED, "ObjectDisrupted", report.body, settled=True)
    if report.final:
        return Ended(Outcome.FAILED, "Error", report.message, final=True, settled=report.settled)
    if not exit.code:
        return Ended(Outcome.FAILED, "Error", "the runner left no report")
    message = report.message if report.from_runner else exit_message(exit.code, exit.message)
    wait = timedelta(seconds=report.retry_after)
    if report.deferred:
        return Ended(Outcome.DEFERRED, Reason.NOT_YET, message, retry_after=wait, vouched=True)
    return replace(_by_code(task, exit.code, message), retry_after=wait, settled=report.settled)


def _with_what_it_leaves(ended: Ended, exit: Exit) -> Ended:
    """Adds what the runner of an Airflow task says besides how it has ended."""
    report = Report(exit.message)
    if report.called_back and ended.outcome is Outcome.FAILED:
        ended = replace(ended, reason=Reason.AIRFLOW_ERROR)
    return replace(ended, left=report.output(exit.log_tail)) if report.leaves_output else ended


def _as_measured(ended: Ended, report: Report) -> Ended:
    ended = replace(ended, checks=report.checks)
    if report.used is None:
        return ended
    ready_at, seconds, cpu_seconds, peak = report.used
    usage = Usage(seconds=seconds, cpu_seconds=cpu_seconds, peak_memory=int(peak))
    return replace(ended, usage=usage, ready_at=datetime.fromtimestamp(ready_at, UTC))


def result_of(task: Task, exit: Exit) -> Ended:
    try:
        ended = _of_container(task, exit) if task.container else _with_what_it_leaves(_of_runner(task, exit), exit)
    except (TaskError, ValueError) as error:
        ended = Ended(Outcome.FAILED, "InvalidOutput", str(error), final=isinstance(error, Fail))
    return ended if task.container else _as_measured(ended, Report(exit.message))


def is_unchecked(task: Task, ended: Ended) -> bool:
    """Tells whether the output of a task that has Secrets, and no runner that looks for them, needs a check."""
    return ended.output is not None and not task.trust_output and not _PLAIN.fullmatch(ended.output)


def _withheld(ended: Ended, message: str, *, final: bool) -> Ended:
    return replace(ended, outcome=Outcome.FAILED, reason="InvalidOutput", message=message, output=None, final=final)


def unchecked(ended: Ended, cause: str) -> Ended:
    message = f"the output could not be checked for secrets: {cause}; set trustOutput: true if it never holds one"
    return _withheld(ended, message, final=False)


def as_checked(ended: Ended, code: int) -> Ended:
    """Returns the ending once the check of its output has exited with this code."""
    if code == HOLDS_A_SECRET:
        return _withheld(ended, str(secret_in_output()), final=True)
    return unchecked(ended, f"the check ended with exit code {code}") if code else ended
