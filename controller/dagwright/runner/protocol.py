"""Defines what passes between the controller and the runner: a job goes in, and a report and an output come out.

The report is the container's termination message: one line of JSON, then the output if it fits. The kubelet may cut
the message short without notice, so the first line carries the output's hash, and any output that could be cut is
also printed as the last line of the log (a frame).
"""

from __future__ import annotations

import atexit
import base64
import gc
import json
import re
import zlib
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
JOB_VARIABLE = "DAGWRIGHT_JOB"
JOB_FILE_VARIABLE = "DAGWRIGHT_JOB_FILE"
REPORT_VARIABLE = "DAGWRIGHT_REPORT"
OUTPUT_VARIABLE = "DAGWRIGHT_OUTPUT"
FILES_VARIABLE = "DAGWRIGHT_FILES"
SENSOR_VARIABLE = "DAGWRIGHT_SENSOR"
WORKSPACE_VARIABLE = "DAGWRIGHT_WORKSPACE"
TERMINATION_LOG = "/dev/termination-log"
# These three are for posting the report to the controller as well.
CONTROLLER_VARIABLE = "DAGWRIGHT_CONTROLLER"
TOKEN_FILE = "/dagwright/report/token"
REPORT_PATH = "/reports/{namespace}/{pod}"
# These two are for a pod that is started ahead: what it may load while it waits, and where it asks for its job.
AHEAD_VARIABLE = "DAGWRIGHT_AHEAD"
JOB_PATH = "/jobs/{namespace}/{pod}"
# The controller answers such a request within this many seconds, with the job or without.
POLL_SECONDS = 5
# These two are for the store, which takes the same token.
STORE_VARIABLE = "DAGWRIGHT_STORE"
PASS_HEADER = "Dagwright-Pass"
# In a local run, this folder stands in for the namespace's objects.
OBJECTS_VARIABLE = "DAGWRIGHT_OBJECTS"

# The debugger of a local run sends this when it waits for a command.
WANTS_A_LINE = b"\0"
# A file with this ending holds, in base64, the file that is named without it.
BINARY_SUFFIX = ".dagwright-base64"
AIRFLOW_CALLABLE = "dagwright.runner.airflow_task:run"
SKIP_EXIT_CODE = 99
MESSAGE_BYTES = 4096
ALL_MESSAGES_BYTES = 12288
# A message keeps this many bytes in a pod of 16 containers, injected ones included.
UNCUT_MESSAGE_BYTES = ALL_MESSAGES_BYTES // 16
OUTPUT_BYTES = 512 * 1024
OUTPUT_DEPTH = 100
FRAME_PREFIX = b"::dagwright-output::"
IDENT_MARK = "/*name*/"
# This is Linux's limit for one argument or environment variable.
EXEC_STRING_BYTES = 128 * 1024
_LONGEST_RETRY_AFTER = 24 * 3600


class TaskError(Exception):
    """Reports a failure that one line explains, with no traceback.

    `retry_after` is how many seconds the other side has asked to be left alone.
    """

    # A `resource` task sets this if it leaves no object that has yet to end.
    settled = False

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class Fail(TaskError):
    """Fails the task with no retry, and ends a sensor. Raise it where trying again would not help."""


class Disrupted(TaskError):
    """Reports that a pod of a `resource` task's object was evicted or deleted, which `disruptionRetries` covers."""


class Deferred(TaskError):
    """Ends the pod and asks for another after `retry_after` seconds. That is no failure, and costs no retry."""


class Lacking(TaskError):
    """Reports that the store lacks the task's code or environment, before any of its work has begun."""

    def __init__(self, what: str, architecture: str) -> None:
        super().__init__(f"the store does not have the {what}" + " for this pod's image and index" * (what != "code"))
        self.told = [what, architecture]


class Skip(Exception):
    """Skips the task. Its message shows in the run's status."""


class Leaves(Exception):
    """Ends the task as the error would, and leaves an output all the same. An Airflow task keeps its XComs so."""

    def __init__(self, error: Exception, output: Any) -> None:
        super().__init__()
        self.error, self.output = error, output


def too_large(size: int) -> TaskError:
    return TaskError(
        f"the output is {size:,} bytes and the limit is {OUTPUT_BYTES // 1024} KiB; "
        "a bash task can pass more with outputFormat: File, unless it is in your own image"
    )


def secret_in_output(key: str | None = None) -> TaskError:
    which = f" (under the key {key})" if key else ""
    return Fail(
        f"the output holds a password or another part of a Secret{which}, which would show in the run; give the next "
        "task the connection instead, or set trustOutput: true if this is no secret"
    )


def check_container(value: Any, depth: int) -> None:
    """Refuses a list or a map at this depth of an output, if JSON would not give it back."""
    if value and depth >= OUTPUT_DEPTH:
        raise Fail(f"the output is nested more than {OUTPUT_DEPTH} deep")
    for key in value if isinstance(value, dict) else ():
        if not isinstance(key, str):
            raise Fail(f"the output has the key {key!r}, and JSON's keys are text; convert it with str()")


def _check_types(value: Any, depth: int = 0) -> None:
    if isinstance(value, (dict, list, tuple)):
        check_container(value, depth)
        for item in value.values() if isinstance(value, dict) else value:
            _check_types(item, depth + 1)
    elif not (value is None or isinstance(value, (str, int, float))):
        raise Fail(f"the output holds a {type(value).__name__}, which JSON cannot; convert it to text or a list")


def encode_output(value: Any, *, any_size: bool = False) -> str:
    """Returns the value as JSON text that reads back as the same value."""
    _check_types(value)
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len((value if isinstance(value, str) else text).encode())
    except ValueError as error:
        raise TaskError(f"the output cannot be written as JSON: {error}") from None
    if size > OUTPUT_BYTES and not any_size:
        raise too_large(size)
    return text


def read_output(written: bytes, output_format: str) -> str | None:
    """Returns what a process wrote to its output file as JSON text, or None if it wrote nothing."""
    if not written:
        return None
    try:
        text = written.decode()
        return encode_output(json.loads(text) if output_format == "JSON" else text.removesuffix("\n"))
    except UnicodeDecodeError:
        raise TaskError("the output is not UTF-8 text; encode binary data, with base64 for example") from None
    except (ValueError, RecursionError) as error:
        raise TaskError(f"outputFormat is JSON, and the output is not: {error}") from None


def pack(text: str) -> bytes:
    return base64.b64encode(zlib.compress(text.encode(), 1))


def unpack(packed: bytes | str) -> str:
    # An output's JSON text can be six times its size; a forged frame must not unpack to more.
    return zlib.decompressobj().decompress(base64.b64decode(packed), 6 * OUTPUT_BYTES + 2).decode()


def success_report(output: str | None, **more: Any) -> tuple[bytes, bytes]:
    """Returns the termination message, and the frame to end the log with if one is needed."""
    if output is None:
        return json.dumps({"complete": True} | more).encode() + b"\n", b""
    header = json.dumps({"complete": True, "sha256": sha256(output.encode()).hexdigest()} | more).encode() + b"\n"
    whole = header + output.encode()
    frame = FRAME_PREFIX + pack(output) + b"\n" if len(whole) >= UNCUT_MESSAGE_BYTES else b""
    return (whole if len(whole) < MESSAGE_BYTES else header), frame


def ending_report(message: str, **header: Any) -> bytes:
    """Returns the termination message of a task that skipped itself (`complete`) or failed."""
    return f"{json.dumps({'complete': False} | header)}\n{message}".encode(errors="replace")[: MESSAGE_BYTES // 2]


def _reading(told: Any) -> list[float] | None:
    if not (isinstance(told, list) and len(told) == 4):
        return None
    are_numbers = all(type(each) in (int, float) and 0 <= each < 2**50 for each in told)
    return told if are_numbers and told[0] < 2**33 else None


class Report:
    def __init__(self, message: str) -> None:
        first_line, _, self.body = message.partition("\n")
        try:
            header = dict(json.loads(first_line))
        except (ValueError, TypeError, RecursionError):
            header, self.body = {}, message
        self.from_runner = bool(header)
        self.complete = header.get("complete") is True
        self.interrupted = header.get("interrupted") is True
        self.settled = header.get("settled") is True
        self.disrupted = header.get("disrupted") is True
        self.final = header.get("final") is True
        lacks = header.get("lacks")
        is_known = isinstance(lacks, list) and re.fullmatch(r"(code|environment) \w{1,20}", " ".join(map(str, lacks)))
        self.lacks = is_known[0].split() if is_known else None
        # A task that has not succeeded says why in the first line, if the body is an output that it leaves.
        self.message = str(header.get("message", self.body))
        self.leaves_output = "message" in header
        self.deferred = header.get("deferred") is True
        self.called_back = header.get("calledBack") is True
        wait = header.get("retryAfter")
        self.retry_after = min(wait, _LONGEST_RETRY_AFTER) if isinstance(wait, (int, float)) and wait > 0 else 0
        # This is how many lines the task wrote to its log. Only the Python runner counts them.
        lines = header.get("logLines")
        self.log_lines = lines if type(lines) is int and 0 <= lines < 2**31 else None
        # These are the four numbers of a `Meter`.
        self.used = _reading(header.get("used"))
        # A pod that was started ahead says this if it has run no job.
        self.unused = header.get("unused") is True
        checks = header.get("checks")
        self.checks = checks if type(checks) is int and 0 < checks < 10_000 else 1
        self.out_of_memory = header.get("outOfMemory") is True
        # If this is true, the output is a value together with a list of its parts in the store.
        self.has_parts = header.get("parts") is True
        # These two come from the shell runner, which leaves checking the output to the controller.
        self.oversize = header.get("oversize")
        self.in_base64 = header.get("base64") is True
        self._hash = header.get("sha256")

    def _is_output(self, text: str) -> bool:
        return sha256(text.encode()).hexdigest() == self._hash

    @property
    def needs_frame(self) -> bool:
        return self._hash is not None and not self._is_output(self.body)

    def output_in(self, frame: bytes) -> str | None:
        """Returns the output, if this is what follows the prefix in this report's frame."""
        try:
            text = frame.decode() if self.in_base64 else unpack(frame)
        except (ValueError, zlib.error):
            return None
        return text if self._is_output(text) else None

    def output(self, log_tail: bytes) -> str | None:
        if not self.needs_frame:
            return None if self._hash is None else self.body
        if (text := self.output_in(log_tail.rpartition(FRAME_PREFIX)[2].partition(b"\n")[0])) is None:
            raise TaskError(
                "the output did not arrive whole through the pod's log, which may have been rotated; "
                "retry the task, or write the data to the workspace or a bucket"
            )
        return text


def exit_message(code: int, log_tail: str) -> str:
    last_line = TERMINAL_CODES.sub("", log_tail).strip().rpartition("\n")[2].strip()
    return f"exit code {code}" + (f": {last_line[:300]}" if last_line else "")


def shell_assignments(variables: Mapping[str, str]) -> str:
    """Returns bash code that sets the values that were too large for the pod.

    It goes on the script's first line, so that line numbers stay true.
    """
    assignments = ""
    for name, value in variables.items():
        if not name.isidentifier():
            raise TaskError(f"{name} is too large for the pod's environment, and not a name that bash can hold instead")
        # Linux would start no program with a larger variable in its environment.
        export = "export " if len(f"{name}={value}".encode()) < EXEC_STRING_BYTES else ""
        quoted = value.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
        assignments += f"{export}{name}=$'{quoted}'; "
    return assignments


def without_frame(log: bytes) -> str:
    text, found, frame = log.rpartition(FRAME_PREFIX)
    return (text + frame.partition(b"\n")[2] if found else log).decode(errors="replace")


def collect_seldom(objects: int = 50_000) -> None:
    """Makes garbage collection rare, and skips it at exit.

    Collecting while libraries load, and once more at exit, would be a fifth of a short process's time.
    """
    gc.set_threshold(objects)
    atexit.register(gc.freeze)
