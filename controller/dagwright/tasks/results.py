"""Turns the way a process exited into the outcome of its attempt."""

import base64
from dataclasses import dataclass, replace

from dagwright.api.task import Task
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.runner.protocol import (
    MESSAGE_BYTES,
    SKIP_EXIT_CODE,
    Report,
    TaskError,
    exit_message,
    read_output,
    too_large,
)

_SKIPPED = Ended(Outcome.SKIPPED, "SkippedItself", f"exit code {SKIP_EXIT_CODE}")


@dataclass(frozen=True)
class Exit:
    code: int
    # This is the termination message: the runner's report, or a container task's output or the end of its log.
    message: str
    message_limit: int = MESSAGE_BYTES
    log_tail: bytes = b""


def needs_log(task: Task, code: int, message: str) -> bool:
    return task.container is None and code == 0 and Report(message).needs_frame


def _of_container(task: Task, exit: Exit) -> Ended:
    if exit.code == SKIP_EXIT_CODE:
        return _SKIPPED
    if exit.code:
        return Ended(Outcome.FAILED, "Error", exit_message(exit.code, exit.message))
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


def _of_runner(task: Task, exit: Exit) -> Ended:
    report = Report(exit.message)
    if report.interrupted:
        return Ended(Outcome.INTERRUPTED, "Interrupted", "the task was sent SIGTERM")
    if report.complete and exit.code == SKIP_EXIT_CODE:
        return replace(_SKIPPED, vouched=True)
    if report.complete and exit.code == 0:
        output = report.output(exit.log_tail)
        if output and report.in_base64:
            output = read_output(base64.b64decode(output), task.output_format)
        return Ended(Outcome.SUCCEEDED, output=output, vouched=True)
    if isinstance(report.oversize, int):
        raise too_large(report.oversize)
    if report.from_runner and report.body:
        return Ended(Outcome.FAILED, "Error", report.body)
    return Ended(
        Outcome.FAILED, "Error", exit_message(exit.code, exit.message) if exit.code else "the runner left no report"
    )


def result_of(task: Task, exit: Exit) -> Ended:
    try:
        return _of_container(task, exit) if task.container else _of_runner(task, exit)
    except (TaskError, ValueError) as error:
        return Ended(Outcome.FAILED, "InvalidOutput", str(error))
