"""Shows a run as it happens: a line for each log line and change, and in a terminal what is running now."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Self

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, OPEN, PipelineRunStatus, RunPhase
from dagwright.cli.display import console, phase_cell, task_tree, verdict
from dagwright.engine.status.diff import changed_entries, retried_attempt
from dagwright.engine.status.reasons import ROUTINE, Reason

_WIDEST_NAME = 30
_LONGEST_TABLE = 100


@contextlib.contextmanager
def paused(live: Live) -> Iterator[None]:
    """Stops a spinner or a bar for a while, as it would write over a prompt."""
    was_live = live.is_started
    live.stop()
    try:
        yield
    finally:
        if was_live:
            live.start()


class Progress:
    def __init__(self, tasks: Sequence[str], *, stderr: bool) -> None:
        self._console = console(stderr=stderr)
        self._width = min(max(map(len, tasks), default=0), _WIDEST_NAME)
        self._prefix = ""
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=self._console, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[IO[str]]:
        """Stops the spinner, and gives the stream that progress goes to."""
        with paused(self._live):
            yield self._console.file

    def within(self, task: str) -> "Progress":
        nested = copy.copy(self)
        nested._prefix, nested._spinner = f"{self._prefix}{task} > ", Spinner("dots")
        return nested

    def _say(self, task: str, *parts: str | Text) -> None:
        self._console.print(
            Text.assemble(((self._prefix + task).ljust(self._width), "bold"), " ", *parts), soft_wrap=True
        )

    def logged(self, task: str, line: str) -> None:
        if self._console.is_terminal:
            self._say(task, Text("│ ", "dim"), Text.from_ansi(line) if "\x1b" in line else line)
        else:
            # This is a hundred times as fast as rich.
            print(f"{(self._prefix + task).ljust(self._width)} │ {line}\n", end="", file=self._console.file, flush=True)

    def changed(self, old: PipelineRunStatus, new: PipelineRunStatus) -> None:
        self._width = self._width or min(max(map(len, new.tasks), default=0), _WIDEST_NAME)
        if new.phase is RunPhase.QUEUED and new.message != old.message:
            self._console.print(f"Queued: {new.message}")
        if new.error and new.error != old.error:
            self._console.print(Text(f"The controller keeps failing: {new.error.message}", "yellow"))
        for path, before, after in changed_entries(old, new):
            name = str(path)
            if after.reason == Reason.NOT_RUN:
                continue
            if failed := retried_attempt(before, after):
                self._say(
                    name,
                    Text(f"↻ attempt {failed.attempt} failed and will be retried", "yellow"),
                    f": {failed.message}",
                )
            if after.phase in FINAL and (before.phase, before.attempt) == (after.phase, after.attempt):
                continue
            if after.phase in FINAL:
                self._say(name, Text(*phase_cell(after.phase)), f": {after.message}" if after.message else "")
            elif after.has_open_pod and after.attempt > before.attempt:
                self._say(name, Text("▸ Started" + f" attempt {after.attempt}" * (after.attempt > 1), "cyan"))
            elif (
                after.reason not in ROUTINE
                and not (after.spent or after.for_each or after.members)
                and after.message != before.message
            ):
                self._say(name, Text(*phase_cell(after.phase)), f": {after.message}")
        running = listing(name for name, task in new.tasks.items() if task.phase in OPEN)
        self._spinner.update(text=Text(f"{new.progress} {running or new.message}"))

    def summarise(self, title: str, status: Json, parents: Mapping[str, Sequence[str]]) -> None:
        self._console.print()
        if 0 < len(tasks_in(status)) <= _LONGEST_TABLE:
            self._console.print(task_tree(status, parents), end="\n\n")
        self._console.print(verdict(title, status))
