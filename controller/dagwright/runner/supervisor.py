"""Runs as a task container's first process: gets the job, has it done, and reports how it ended."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import time
import zlib
from typing import Any, NamedTuple, NoReturn

from dagwright.runner.child import Child, Log
from dagwright.runner.masking import Mask, Secrets, tidy_environment
from dagwright.runner.meter import Meter
from dagwright.runner.protocol import (
    AHEAD_VARIABLE,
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
from dagwright.runner.sensing import remove_all, temporary_files, why_not_yet
from dagwright.runner.waiting import give_up_on_sigterm, load_libraries, wait_for_job
from dagwright.runner.work import send_file, unparsed_script, work, write_files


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


def _new_folder() -> str:
    # This avoids tempfile, whose import takes longer than all the runner's others.
    scratch = f"{os.environ.get('TMPDIR', '/tmp')}/dagwright-{os.urandom(6).hex()}"
    _enter(scratch)
    return scratch


def _enter(scratch: str) -> None:
    os.mkdir(scratch, 0o700)
    os.mkdir(f"{scratch}/files")
    os.chdir(f"{scratch}/files")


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


def _cause(job: Any, code: int, told: bytes, tail: str, mask: Mask) -> tuple[str, dict[str, Any]]:
    """Returns why a child exited with an error: a message, and what the report's first line says.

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
    return message, cause


class _Ending(NamedTuple):
    code: int
    report: bytes
    frame: bytes = b""
    skipped: bool = False


class _Attempt:
    def __init__(self, job: Any, scratch: str, meter: Meter, modules: set[str], *, is_in_pod: bool) -> None:
        """`modules` are those that a task of the pipeline finds loaded."""
        self._modules = modules
        self._job, self._scratch, self._meter, self._checks = job, scratch, meter, 0
        self._secrets = Secrets(**job["secrets"])
        self._secrets.learn_from(f"{scratch}/secrets")
        self.mask, self.out = Mask(self._secrets), Log(is_in_pod=is_in_pod)
        tidy_environment(job["secrets"]["prefixes"])

    def _work(self, job: Any) -> NoReturn:
        if "python" in job:
            # The pipeline's files may have the names of modules that only waiting or an earlier check has loaded.
            self._hidden = [sys.modules.pop(name) for name in sys.modules.keys() - self._modules]
        work(job, self._scratch, self._secrets)

    def _header(self) -> dict[str, Any]:
        checks = {"checks": self._checks} if self._checks > 1 else {}
        # The kubelet does not always learn of this, if the process that was killed is not the container's first.
        killed = {"outOfMemory": True} if self._meter.has_run_out_of_memory() else {}
        return {"logLines": self.out.lines, "used": self._meter.reading(), **checks, **killed}

    def _unsuccessful(self, code: int, message: str, cause: dict[str, Any]) -> _Ending:
        left, skipped = _read(f"{self._scratch}/left").decode(), cause.get("complete", False)
        if left and not self._job["trustOutput"] and self._secrets.found_in(left):
            trouble, left = str(secret_in_output(self._secrets.key_found_in(left))), ""
            self.out.write(f"{trouble}\n".encode())
            if cause.get("deferred"):
                message, cause = trouble, {"final": True}
        if not left:
            return _Ending(code, ending_report(message, **cause, **self._header()), skipped=skipped)
        # In JSON, one character can take twelve bytes.
        told = {"complete": False, "message": message[: 1000 if message.isascii() else 200], **cause, **self._header()}
        return _Ending(code, *success_report(left, **told), skipped=skipped)

    def _once(self) -> _Ending:
        job, scratch, secrets, mask, out = dict(self._job), self._scratch, self._secrets, self.mask, self.out
        self._checks += 1
        os.environ[FILES_VARIABLE] = os.environ["PWD"] = os.getcwd()
        os.environ[OUTPUT_VARIABLE] = f"{scratch}/output"
        write_files(".", job["files"])
        child = Child(lambda: self._work(job), mask, out, self._meter)
        if timeout := job.get("sensor", {}).get("timeout"):
            child.stop_after(timeout[0])
        code = child.wait(when_idle=secrets.prepare)
        if child.is_overdue and not child.interrupted:
            return _Ending(1, ending_report(timeout[1], **self._header()))
        if job["outputFormat"] == "File" and not (code or child.interrupted) and os.path.lexists(f"{scratch}/output"):
            # As a child too, it can be stopped, and its failure is told, in the same way. No code of its own skips it.
            child, job["skipCodes"] = Child(lambda: send_file(job, scratch, secrets), mask, out, self._meter), []
            code = child.wait(when_idle=lambda: None)
        if child.interrupted:
            # A task that traps SIGTERM and exits 0 has not done its work.
            return _Ending(128 + signal.SIGTERM, ending_report("", interrupted=True, **self._header()))
        if code:
            told = _read(f"{scratch}/error") or unparsed_script(job, code, scratch)
            return self._unsuccessful(code, *_cause(job, code, told, child.tail.decode(errors="replace"), mask))
        try:
            return _Ending(0, *_success(scratch, job, secrets, self._header()))
        except TaskError as failure:
            message = _masked(str(failure), mask)
            out.write(f"{message}\n".encode())
            return _Ending(1, ending_report(message, final=isinstance(failure, Fail), **self._header()))

    def run(self) -> _Ending:
        """Does the work. A sensor goes on checking for as long as it is told to, each time in a clean folder."""
        sensor, began = self._job.get("sensor"), time.monotonic()
        inputs = self._job.get("inputs", {}).get("folder", self._scratch)
        were_there = temporary_files() - {self._scratch} if sensor else set()
        ending = self._once()
        for wait in sensor["waits"] if sensor else ():
            said = why_not_yet(sensor, *ending[:3])
            if said is None or time.monotonic() + wait > began + sensor["seconds"]:
                break
            if not remove_all({self._scratch, inputs, *temporary_files() - were_there}):
                break
            _enter(self._scratch)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.out.write(f"not yet: {_masked(said, self.mask)}; checking again in {wait:g} s\n".encode())
            if signal.sigtimedwait([signal.SIGTERM], wait):
                # The last check has ended, so what it said still stands.
                break
            ending = self._once()
        return ending


def main() -> int:
    controller, report_path = os.environ.pop(CONTROLLER_VARIABLE, ""), os.environ.pop(REPORT_VARIABLE, TERMINATION_LOG)
    meter = Meter(is_in_pod=(is_in_pod := report_path == TERMINATION_LOG))
    job = {"libraries": json.loads(order)} if (order := os.environ.pop(AHEAD_VARIABLE, None)) else _take_job()
    scratch = _new_folder()
    if order:
        give_up_on_sigterm(report_path)
    else:
        # The work's own handler gets a signal that comes before it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    printed = load_libraries(job["libraries"], scratch) if "libraries" in job else b""
    modules, meter.ready_at = set(sys.modules), time.time()
    if order:
        job = wait_for_job(controller, report_path)
    meter.start()
    attempt = _Attempt(job, scratch, meter, modules, is_in_pod=is_in_pod)
    attempt.out.write(printed and attempt.mask.whole(printed))
    code, report, frame, skipped = attempt.run()
    attempt.out.write(frame)
    with open(report_path, "wb") as file:
        file.write(report)
    if controller and (skipped or not code):
        send_report(controller, meter.started_at, SKIP_EXIT_CODE * skipped, report, frame)
    if is_in_pod:
        attempt.out.linger()
    return code
