"""Starts the user's Airflow once, and asks it about its database."""

import asyncio
import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dagwright.remote.session import Refusal
from dagwright.tasks.launchers import SOURCE_VARIABLE, carried


@dataclass(frozen=True)
class Airflow:
    python: str
    child: subprocess.Popen[bytes]

    def _exchange(self, question: list[object]) -> bytes:
        assert self.child.stdin
        assert self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(json.dumps(question).encode() + b"\n")
            self.child.stdin.flush()
        return self.child.stdout.readline()

    async def ask(self, *question: object) -> Any:
        """Raises Refusal."""
        line = await asyncio.to_thread(self._exchange, [*question])
        reply = json.loads(line) if line else {"error": f"it stopped with exit code {self.child.wait()}"}
        if "error" in reply:
            raise Refusal(
                f"Airflow could not be read with {self.python}: {reply['error']}\n"
                "Run this with the environment of Airflow's scheduler, where `airflow dags list` works."
            )
        return reply["answer"]


@contextlib.contextmanager
def airflow_in(python: str) -> Iterator[Airflow]:
    """What Airflow prints is dropped, as it can hold secrets."""
    boot, source = carried("dagwright.airflow.cut_over.answering")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = os.environ | {SOURCE_VARIABLE: source, "TMPDIR": scratch}
        pipe = subprocess.PIPE
        child = subprocess.Popen([python, *boot], env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        with contextlib.suppress(BrokenPipeError), child:
            yield Airflow(python, child)
