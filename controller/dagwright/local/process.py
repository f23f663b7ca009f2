"""Runs one attempt as a process on this machine."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from dagwright.api.fields import Json, compact_json
from dagwright.api.task import Task
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Observation, Running
from dagwright.kinds.base import ServiceKind
from dagwright.local.code import place_files
from dagwright.local.environment import environment_of
from dagwright.local.isolation import isolated_runner
from dagwright.local.world import LocalWorld
from dagwright.runner import output_check, protocol
from dagwright.tasks.kinds import own_secrets
from dagwright.tasks.launchers import RUNNER_ARGS, SOURCE_VARIABLE, carried_runner
from dagwright.tasks.prepared import prepared_process
from dagwright.tasks.results import Exit, as_checked, is_unchecked, result_of

_GRACE_SECONDS = 5
# These would lead a task to the project, or change what its Python does.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONOPTIMIZE", "PYTHONINSPECT", "PYTHONSAFEPATH", "OLDPWD", "PWD")


class LocalAttempt:
    def __init__(self, task: Task, folder: Path, on_line: Callable[[str], None], on_end: Callable[[], None]) -> None:
        self._task, self._folder, self._on_line, self._on_end = task, folder, on_line, on_end
        self._message = folder / "message"
        self._started_at = datetime.now(UTC)
        self._frame = self._last_line = b""
        self._stopping = False
        self.observation: Observation = Running(folder.name, None, self._started_at)

    def start(self, view: RunView, instance: Instance, orders: Json, world: LocalWorld, workspace: str | None) -> None:
        """Starts the process. `orders` go in its job. Raises TaskError."""
        if self._task.resource:
            raise protocol.TaskError("a resource task runs only on a cluster; stand in for this task with --mock")
        process, work = prepared_process(view, instance, self._task), self._folder / "files"
        is_built_in = isinstance(self._task.body, ServiceKind)
        environment = {name: value for name, value in os.environ.items() if is_built_in or name not in _NOT_INHERITED}
        environment |= {"TMPDIR": str(self._folder)} | environment_of(process, world.sources, self._task)
        if world.objects:
            environment[protocol.OBJECTS_VARIABLE] = str(world.objects.resolve())
        if workspace:
            environment[protocol.WORKSPACE_VARIABLE] = workspace
        work.mkdir(parents=True)
        self._message.touch()
        if process.job:
            job = self._folder / "job"
            post_mortem = world.post_mortem and not instance.is_preparation
            debugging = {"debugger": world.debugger, "task": str(instance), "postMortem": post_mortem}
            job.write_bytes(
                zlib.compress(compact_json(process.job | orders | (debugging if world.debugger else {})).encode(), 0)
            )
            if is_built_in:
                command = [sys.executable, *RUNNER_ARGS]
            elif world.python and self._task.python and self._task.image:
                boot, environment[SOURCE_VARIABLE] = carried_runner(self._task, "dagwright.runner.debugger")
                command = [world.python, *boot]
            else:
                command = isolated_runner(has_image=bool(self._task.image))
            environment |= {protocol.JOB_FILE_VARIABLE: str(job), protocol.REPORT_VARIABLE: str(self._message)}
            environment[protocol.STORE_VARIABLE] = os.path.abspath(str(world.store))
        elif process.command:
            place_files(view, instance, str(world.store), str(work))
            command = [*process.command, *process.args]
            environment |= {protocol.OUTPUT_VARIABLE: str(self._message), protocol.FILES_VARIABLE: str(work)}
        else:
            raise protocol.TaskError(f"the entry point of {self._task.image} can run only on a cluster")
        self._secrets, self._environment = own_secrets(self._task, process.connections), environment
        try:
            self._child = subprocess.Popen(
                command,
                cwd=work,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise protocol.TaskError(f"{command[0]} could not be started on this machine: {error.strerror}") from None
        threading.Thread(target=self._follow, daemon=True).start()

    def _relay(self) -> None:
        assert self._child.stdout
        with self._child.stdout as log:
            for line in log:
                if line.startswith(protocol.FRAME_PREFIX):
                    self._frame = line
                else:
                    self._last_line = line if line.strip() else self._last_line
                    self._on_line(line.decode(errors="replace").rstrip("\r\n"))

    def _follow(self) -> None:
        relay = threading.Thread(target=self._relay, daemon=True)
        relay.start()
        code = self._child.wait()
        finished_at = datetime.now(UTC)
        self._signal(signal.SIGKILL)
        # Only a daemon that a container task left behind can hold the log open.
        relay.join(_GRACE_SECONDS if self._task.container else None)
        with self._message.open("rb") as file:
            message = file.read(protocol.MESSAGE_BYTES)
        if code and self._task.container:
            message = b"" if self._task.names_secrets else message or self._last_line
        code = code if code >= 0 else 128 - code
        exit = Exit(code, message.decode(errors="replace"), log_tail=self._frame)
        ended = self._checked(result_of(self._task, exit))
        self.observation = replace(ended, started_at=self._started_at, finished_at=finished_at)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._on_end()

    def _checked(self, ended: Ended) -> Ended:
        """Looks for secrets in the output of a `container` task, as a second pod would."""
        if not (self._task.container and self._task.names_secrets and is_unchecked(self._task, ended)):
            return ended
        environment = self._environment | output_check.variables_for(self._secrets, str(ended.output))
        return as_checked(ended, subprocess.run([sys.executable, *output_check.ARGS], env=environment).returncode)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, number)

    def stop(self) -> None:
        if self._stopping or isinstance(self.observation, Ended):
            return
        self._stopping = True
        self._signal(signal.SIGTERM)
        timer = threading.Timer(_GRACE_SECONDS, self._kill)
        timer.daemon = True
        timer.start()

    def _kill(self) -> None:
        if self._child.returncode is None:
            # On SIGQUIT the runner kills its child, which is in a process group of its own.
            self._signal(signal.SIGKILL if self._task.container else signal.SIGQUIT)
