"""Runs as a task container's first process: starts the work, relays its log and signals, and reports how it ended."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

from dagwright.runner.masking import Mask, Secrets, tidy_environment
from dagwright.runner.meter import SAMPLE_SECONDS, Meter
from dagwright.runner.protocol import (
    CONTROLLER_VARIABLE,
    FILES_VARIABLE,
    JOB_FILE_VARIABLE,
    JOB_VARIABLE,
    OUTPUT_BYTES,
    OUTPUT_VARIABLE,
    REPORT_VARIABLE,
    SKIP_EXIT_CODE,
    TERMINAL_CODES,
    TERMINATION_LOG,
    Fail,
    TaskError,
    ending_report,
    exit_message,
    read_output,
    secret_in_output,
    success_report,
    too_large,
)
from dagwright.runner.reporting import send_report
from dagwright.runner.work import send_file, unparsed_script, work, write_files

_TAIL_BYTES = 2048
_PIPE_BYTES = 1 << 20
_SECONDS_PER_LINE = 30e-6
_LONGEST_LINGER = 1
_IDLE_SECONDS = 0.02
# A kubelet may rotate a log of 10 MiB, in which each line has 40 bytes more, before anyone has heard that it has begun.
_FIRST_BYTES, _FIRST_SECONDS = 8 << 20, 3


def _read(path: str, most: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except FileNotFoundError:
        return b""


def _take_job() -> Any:
    if JOB_FILE_VARIABLE in os.environ:
        return json.loads(zlib.decompress(_read(os.environ.pop(JOB_FILE_VARIABLE))))
    return json.loads(os.environ.pop(JOB_VARIABLE))


def _prepare_folder(files: dict[str, str]) -> str:
    # This avoids tempfile, whose import takes longer than all the runner's others.
    scratch = f"{os.environ.get('TMPDIR', '/tmp')}/dagwright-{os.urandom(6).hex()}"
    os.mkdir(scratch, 0o700)
    os.mkdir(f"{scratch}/files")
    os.chdir(f"{scratch}/files")
    write_files(".", files)
    os.environ[FILES_VARIABLE] = os.environ["PWD"] = os.getcwd()
    os.environ[OUTPUT_VARIABLE] = f"{scratch}/output"
    return scratch


class _Log:
    """Writes the log, and lingers after a burst, as containerd can drop what it has not read when a container exits."""

    def __init__(self, *, is_in_pod: bool) -> None:
        self._read_by, self.lines, self._bytes = 0.0, 0, 0
        self._followed_at = time.monotonic() + _FIRST_SECONDS * is_in_pod

    def write(self, text: bytes) -> None:
        self._bytes += len(text)
        if self._bytes + 40 * self.lines > _FIRST_BYTES and (early := self._followed_at - time.monotonic()) > 0:
            time.sleep(early)
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
        self.lines += (ended := text.count(b"\n"))
        now, lines = time.monotonic(), ended + len(text) // 200
        self._read_by = min(max(self._read_by, now) + lines * _SECONDS_PER_LINE, now + _LONGEST_LINGER)

    def linger(self) -> None:
        time.sleep(max(0, self._read_by - time.monotonic()))


class _Child:
    def __init__(self, run: Callable[[], NoReturn], mask: Mask, out: _Log, meter: Meter) -> None:
        self.interrupted = False
        self.tail = b""
        self._mask, self._out, self._meter = mask, out, meter
        self._log, log_input = os.pipe()
        # Until the handler is set, a SIGTERM would be lost: a container's first process ignores it by default.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._pid = os.fork()
        if self._pid == 0:
            os.setpgid(0, 0)
            os.dup2(log_input, 1)
            os.dup2(log_input, 2)
            # A second child would inherit what was set for the first.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            run()
        with contextlib.suppress(OSError):  # The child may have got there first.
            os.setpgid(self._pid, self._pid)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGQUIT, lambda *_: self._signal(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _on_sigterm(self, *_: object) -> None:
        self.interrupted = True
        self._signal(signal.SIGTERM)

    def _relay(self, chunk: bytes) -> None:
        text = self._mask.stream(chunk)
        self.tail = (self.tail + text)[-_TAIL_BYTES:]
        self._out.write(text)

    def _exit_code(self) -> int | None:
        # This also reaps orphans, which fall to a container's first process.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        return None

    def wait(self, when_idle: Callable[[], None]) -> int:
        """Relays the log until the child exits, and returns its exit code.

        It does not wait for the log to end, as a background process may hold that open.
        """
        signalled, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if (code := self._exit_code()) is None and not select.select([self._log, signalled], [], [], _IDLE_SECONDS)[0]:
            when_idle()
        while code is None:
            self._meter.sample_if_due()
            for ready in select.select([self._log, signalled], [], [], SAMPLE_SECONDS)[0]:
                chunk = os.read(ready, _PIPE_BYTES)
                if ready == self._log:
                    self._relay(chunk)
            code = self._exit_code()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._signal(signal.SIGKILL)
        if select.select([self._log], [], [], 0)[0]:
            self._relay(os.read(self._log, _PIPE_BYTES))
        self._relay(b"")
        if self.tail and not self.tail.endswith(b"\n"):
            self._relay(b"\n")
        return code


def _success(scratch: str, job: Any, secrets: Secrets, header: dict[str, Any]) -> tuple[bytes, bytes]:
    # What has parts in the store was checked before they were sent.
    if "outputKey" in job and (pair := _read(f"{scratch}/parts")):
        return success_report(pair.decode(), parts=True, **header)
    if job["outputFormat"] == "File":
        raise TaskError("outputFormat is File, and the task made no file or folder at $DAGWRIGHT_OUTPUT")
    if os.path.isdir(path := f"{scratch}/output"):
        raise Fail("the task made $DAGWRIGHT_OUTPUT a folder, which needs outputFormat: File")
    written = _read(path, 8 * OUTPUT_BYTES)
    if len(written) == 8 * OUTPUT_BYTES:
        raise too_large(os.path.getsize(path))
    output = read_output(written, job["outputFormat"])
    if output and not job["trustOutput"] and secrets.found_in(output):
        raise secret_in_output(secrets.key_found_in(output))
    return success_report(output, **header)


def _masked(text: str, mask: Mask) -> str:
    # Colours can split a secret into small parts, which would be whole again wherever the colours are dropped.
    return mask.whole(TERMINAL_CODES.sub("", text).encode(errors="replace")).decode(errors="replace")


def _ending(job: Any, code: int, told: bytes, tail: str, mask: Mask, header: dict[str, Any]) -> tuple[bytes, bool]:
    """Returns the report of a child that exited with an error, and whether the task is skipped.

    `told` is what the child had to say about it, if it is Python.
    """
    cause = json.loads(told or "{}")
    message = cause.pop("message", "")
    if not cause.get("final") and code in job["skipCodes"]:
        cause = {"complete": True}
    skipped = cause.get("complete", False)
    if job.get("unknownSecrets"):
        kind = re.match(r"[A-Z][A-Za-z]{0,40}(Error|Exception)(?=:|$)", message)
        message = kind[0] if kind else exit_message(code, "")
    else:
        message = _masked(message, mask) or exit_message(code, "" if skipped else _masked(tail, mask))
    return ending_report(message, **cause, **header), skipped


def main() -> int:
    started, job, controller = time.time(), _take_job(), os.environ.pop(CONTROLLER_VARIABLE, None)
    report_path = os.environ.pop(REPORT_VARIABLE, TERMINATION_LOG)
    secrets = Secrets(**job["secrets"])
    mask = Mask(secrets)
    tidy_environment(job["secrets"]["prefixes"])
    scratch = _prepare_folder(job["files"])
    out, meter = _Log(is_in_pod=report_path == TERMINATION_LOG), Meter(is_in_pod=report_path == TERMINATION_LOG)
    child = _Child(lambda: work(job, scratch, secrets), mask, out, meter)
    code, frame, skipped = child.wait(when_idle=secrets.prepare), b"", False
    if job["outputFormat"] == "File" and not (code or child.interrupted) and os.path.lexists(f"{scratch}/output"):
        # As a child too, it can be stopped, and its failure is told, in the same way. No code of its own skips it.
        child, job["skipCodes"] = _Child(lambda: send_file(job, scratch, secrets), mask, out, meter), []
        code = child.wait(when_idle=lambda: None)
    header: dict[str, Any] = {"logLines": out.lines, "used": meter.reading()}
    if code and meter.has_run_out_of_memory():
        # The kubelet does not always learn of it, if the process that was killed is not the container's first.
        header["outOfMemory"] = True
    if child.interrupted:
        # A task that traps SIGTERM and exits 0 has not done its work.
        code, report = 128 + signal.SIGTERM, ending_report("", interrupted=True, **header)
    elif code:
        told = _read(f"{scratch}/error") or unparsed_script(job, code, scratch)
        report, skipped = _ending(job, code, told, child.tail.decode(errors="replace"), mask, header)
    else:
        try:
            report, frame = _success(scratch, job, secrets, header)
        except TaskError as failure:
            message = _masked(str(failure), mask)
            out.write(f"{message}\n".encode())
            code, report = (
                1,
                ending_report(message, final=isinstance(failure, Fail), **header | {"logLines": out.lines}),
            )
    out.write(frame)
    with open(report_path, "wb") as file:
        file.write(report)
    if controller and (skipped or not code):
        send_report(controller, started, SKIP_EXIT_CODE * skipped, report, frame)
    if report_path == TERMINATION_LOG:
        out.linger()
    return code
