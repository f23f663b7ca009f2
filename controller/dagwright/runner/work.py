"""Does the task's work, in the runner's child process."""

from __future__ import annotations

import binascii
import json
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from dagwright.runner import calling
from dagwright.runner.protocol import (
    BINARY_SUFFIX,
    OUTPUT_VARIABLE,
    SKIP_EXIT_CODE,
    STORE_VARIABLE,
    Deferred,
    Disrupted,
    Fail,
    Lacking,
    Leaves,
    Skip,
    TaskError,
    collect_seldom,
    encode_output,
    shell_assignments,
)

if TYPE_CHECKING:
    from dagwright.runner.masking import Secrets
    from dagwright.runner.outputs.fetching import Inputs
    from dagwright.runner.outputs.sending import Sender

_BASH_MISUSE = 2
# JSON with no more values and characters than this fits in an ordinary output, however it is escaped.
_SURELY_SMALL = 20_000
# It has pip, which the Python of a task's environment does not.
_PYTHON = sys.executable


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(text)


def write_files(folder: str, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = f"{folder}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if name.endswith(BINARY_SUFFIX):
            with open(path := path.removesuffix(BINARY_SUFFIX), "wb") as file:
                file.write(binascii.a2b_base64(text))
        else:
            _write(path, text)
        os.chmod(path, 0o755)


def _share_with_subprocesses(folders: list[str]) -> None:
    os.environ["PYTHONPATH"] = ":".join(filter(None, (*folders, os.environ.get("PYTHONPATH"))))


def _inputs(job: dict[str, Any], scratch: str) -> Inputs | None:
    """Fetches what the task needs from the store in order to start."""
    if "inputs" not in job:
        return None
    inputs: Inputs = calling.own_import("dagwright.runner.outputs.fetching").Inputs(job, scratch)
    inputs.fetch_files_and_variables()
    return inputs


def _sender(job: dict[str, Any], scratch: str, secrets: Secrets) -> Sender:
    sender: Sender = calling.own_import("dagwright.runner.outputs.sending").Sender(job, scratch, secrets, job["store"])
    return sender


def _is_small_json(value: Any) -> bool:
    """Tells at little cost whether an output surely needs nothing of the store."""
    room, values = _SURELY_SMALL, [value]
    for each in values:
        if isinstance(each, (str, list, tuple, dict)):
            room -= 1 + len(each)
        elif not (each is None or isinstance(each, float) or (isinstance(each, int) and abs(each) < 2**64)):
            return False
        if room < 0:
            return False
        values += each if isinstance(each, (list, tuple, dict)) else ()
        values += each.values() if isinstance(each, dict) else ()
    return True


def _bash(job: dict[str, Any], scratch: str) -> NoReturn:
    _inputs(job, scratch)
    _write(f"{scratch}/script", shell_assignments(job["variables"]) + job["bash"]["script"])
    # Python ignores these two, and a script would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvp("bash", ["bash", "-e", f"{scratch}/script"])
    except OSError as error:
        raise TaskError(f"bash could not be started: {error.strerror}") from None


def unparsed_script(job: dict[str, Any], code: int, scratch: str) -> bytes:
    """Returns what `work` would have told of a script that bash could not parse, or nothing.

    Only a script that has failed is checked, so that no other starts later.
    """
    if "bash" not in job or code != _BASH_MISUSE:
        return b""
    command = ["bash", "-O", "extglob", "-n", "script"]
    check = calling.own_import("subprocess").run(command, cwd=scratch, capture_output=True)
    told = check.stderr.decode(errors="replace").partition("\n")[0].removeprefix("script: ")
    cause = {"message": f"bash cannot parse the script: {told}", "final": True}
    return json.dumps(cause).encode() if check.returncode == _BASH_MISUSE else b""


def _install(requirements: list[str], folder: str) -> None:
    import subprocess

    command = [_PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "--no-cache-dir", "--no-compile"]
    pip = subprocess.run(
        [*command, "--quiet", "--target", folder, "--", *requirements], stderr=subprocess.PIPE, text=True
    )
    print(pip.stderr, end="", file=sys.stderr)
    if pip.returncode:
        last_line = pip.stderr.strip().rpartition("\n")[2]
        raise TaskError(f"pip could not install the requirements; exit code {pip.returncode}: {last_line}")
    sys.path.insert(0, folder)
    os.environ["PATH"] = f"{folder}/bin:{os.environ.get('PATH', '')}"
    _share_with_subprocesses([folder])


def _built_in(job: dict[str, Any], scratch: str, secrets: Secrets) -> dict[str, Any]:
    from dagwright.runner.kinds.support import Connection

    collect_seldom()
    keys = Connection(job["connection"], job["prefix"])
    if job["outputFormat"] == "File":
        job["fields"]["output_file"] = f"{scratch}/output"
    elif "outputKey" in job:
        job["fields"]["sender"] = _sender(job, scratch, secrets)
    return {"callable": f"dagwright.runner.kinds.{job['module']}:run", "args": [keys], "kwargs": job["fields"]}


def _debugger(job: dict[str, Any]) -> Any:
    return calling.own_import("dagwright.runner.debugger").Debugger(job["debugger"], job["task"])


def _on_breakpoint(job: dict[str, Any]) -> None:
    frame = sys._getframe(2)
    if "debugger" not in job:
        where = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        raise Fail(f"breakpoint() at {where} has no terminal; remove it, or use dagwright run in one")
    _debugger(job).set_trace(frame)


def _send(output: Any, sender: Sender, scratch: str) -> None:
    text, has_parts = sender.text_of(output)
    _write(f"{scratch}/{'parts' if has_parts else 'output'}", text)


def _keep(result: Any, job: dict[str, Any], scratch: str, secrets: Secrets) -> None:
    if job["outputFormat"] == "File":
        raise Fail("the function returned a value, and outputFormat is File; return None, or leave that setting out")
    if _is_small_json(result):
        _write(f"{scratch}/output", encode_output(result))
    else:
        _send(result, job.get("fields", {}).get("sender") or _sender(job, scratch, secrets), scratch)


def _python(job: dict[str, Any], scratch: str, secrets: Secrets) -> None:
    call, inputs = job.get("python") or _built_in(job, scratch, secrets), _inputs(job, scratch)
    os.environ.update(job["variables"])
    # A pipe is buffered by default, which would hold back the log and lose it in a crash.
    sys.stdout = open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    if call.get("requirements"):
        _install(call["requirements"], f"{scratch}/packages")
    if folders := [os.path.abspath(each) for each in call.get("path", ())]:
        _share_with_subprocesses(folders)
    if "python" in job:
        calling.log_from_info()
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = lambda *_, **__: _on_breakpoint(job)
    if job["outputFormat"] != "File":
        del os.environ[OUTPUT_VARIABLE]
    function = calling.find(call["callable"], [*folders, os.getcwd()])
    if inputs:
        inputs.fetch_arguments()
    # The arguments are not kept, so that their memory is free while the output is sent.
    if (result := calling.call(function, call.pop("args"), call.pop("kwargs"))) is not None:
        _keep(result, job, scratch, secrets)


def _explain(error: BaseException) -> str:
    if isinstance(error, (TaskError, Skip)):
        print(error, file=sys.stderr)
        return str(error)
    return calling.print_error(error)


def _post_mortem(job: dict[str, Any], error: Exception) -> None:
    if job.get("postMortem") and not isinstance(error, Skip) and (frames := calling.users_frames(error)):
        debugger = _debugger(job)
        debugger.reset()
        debugger.interaction(None, frames)


def _cause(error: Exception) -> dict[str, Any]:
    """Returns what the first line of the report says about an error."""
    if isinstance(error, Skip):
        return {"complete": True}
    if not isinstance(error, TaskError):
        return {}
    told = {
        "final": isinstance(error, Fail),
        "disrupted": isinstance(error, Disrupted),
        "deferred": isinstance(error, Deferred),
        "retryAfter": error.retry_after,
        "settled": error.settled,
        "lacks": isinstance(error, Lacking) and error.told,
    }
    return {key: value for key, value in told.items() if value}


def _within_group(error: Exception) -> Exception:
    """Returns the error that decides for an ExceptionGroup: a Fail before any other, and a Skip only if all are."""
    if type(error).__name__ != "ExceptionGroup" or not hasattr(error, "exceptions"):
        return error
    inner = [_within_group(each) for each in error.exceptions]
    return min(inner, key=lambda each: (not isinstance(each, Fail), isinstance(each, Skip)))


def _work(job: dict[str, Any], scratch: str, secrets: Secrets) -> None:
    if "code" in job or "environment" in job:
        calling.own_import("dagwright.runner.code.receiving").receive(job, scratch)
    if "bash" in job:
        _bash(job, scratch)
    _python(job, scratch, secrets)


def work(job: dict[str, Any], scratch: str, secrets: Secrets) -> NoReturn:
    """Runs the job and exits, leaving the output or a line about the failure in the scratch folder."""
    _exit_after(lambda: _work(job, scratch, secrets), job, scratch)


def send_file(job: dict[str, Any], scratch: str, secrets: Secrets) -> NoReturn:
    """Does the same for sending the file or folder that the job has left as its output."""
    path = calling.own_import("pathlib").Path(scratch, "output")
    _exit_after(lambda: _send(path, _sender(job, scratch, secrets), scratch), job, scratch)


def _leave(leaves: Leaves, scratch: str) -> Exception:
    """Writes the output of a task that has not succeeded, and returns its error."""
    try:
        if leaves.output is not None:
            _write(f"{scratch}/left", encode_output(leaves.output))
    except TaskError as trouble:
        if isinstance(leaves.error, Deferred):
            return trouble
        print(f"the task's XComs are not kept: {trouble}", file=sys.stderr)
    return leaves.error


def _exit_after(step: Callable[[], None], job: dict[str, Any], scratch: str) -> NoReturn:
    # It is read now, as a task may clear its environment.
    job["store"] = os.environ.get(STORE_VARIABLE)
    try:
        step()
    except Exception as caught:
        raised, more = (_leave(caught, scratch), {"calledBack": True}) if isinstance(caught, Leaves) else (caught, {})
        if (error := _within_group(raised)) is not raised:
            calling.print_error(raised)
        has_quit = type(error).__name__ == "BdbQuit"
        failure = (
            Fail("the debugger was quit, or had no terminal; breakpoint() has one in dagwright run")
            if has_quit
            else error
        )
        _write(f"{scratch}/error", json.dumps({"message": _explain(failure), **_cause(failure), **more}))
        _post_mortem(job, failure)
        sys.exit(SKIP_EXIT_CODE if isinstance(error, Skip) else 1)
    if "module" in job:
        # A built-in kind leaves nothing open, and unloading its libraries would hold up the next task.
        sys.stdout.flush()
        os._exit(0)
    sys.exit(0)
