"""Reads a path as a person writes it. It needs only a run's status, and so loads little of the engine."""

import re
from collections.abc import Mapping

from dagwright.api.problems import listing, suggestion
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.engine.task.path import INDEX, Path
from dagwright.runner.protocol import TaskError

_STEPS = re.compile(r"(\[\d{1,9}\]|\.[^./\[\]]+)*", re.ASCII)


def preparation_named(text: str, status: PipelineRunStatus) -> Path | None:
    """Takes `@code`, or the start of an environment's name. A task's own name wins. Raises TaskError."""
    found = [name for name in status.preparations if name.startswith(text)] if text not in status.tasks else []
    if len(found) > 1:
        raise TaskError(f"{text} could be {listing(found, 5)}")
    return Path("preparations", found[0]) if found else None


def parse_path(text: str, tasks: Mapping[str, TaskStatus]) -> Path:
    """Reads a written path. A task's own name wins over reading it as one. Raises TaskError."""
    if text in tasks:
        return Path.of_task(text)
    for index in INDEX.finditer(text):
        if (name := text[: index.start()]) in tasks and _STEPS.fullmatch(text, index.start()):
            path = Path.of_task(name)
            for number, member in re.findall(r"\[(\d+)\]|\.([^.\[]+)", text[index.start() :]):
                path = path.item(int(number)) if number else path.member(member)
            return path
    outer, _, inner = text.rpartition(".")
    hint = (
        f"; name an item, as in {outer}[0].{inner}, or all of {outer}"
        if outer in tasks and tasks[outer].for_each
        else ""
    )
    hint = hint or suggestion(text, tasks)
    if not hint and (groups := [name for name, entry in tasks.items() if entry.for_each and entry.for_each.of_groups]):
        hint = f"; a task of a group is written like {groups[0]}[0].{inner}"
    raise TaskError(f"the run has no task named {text!r}{hint}")


def check_index(for_each: object, entry: TaskStatus, index: int) -> None:
    if entry.for_each is None:
        raise TaskError(f"{for_each} has no items" + " yet" * (entry.phase == "Waiting"))
    if index >= entry.for_each.count:
        raise TaskError(f"{for_each} has {entry.for_each.count:,} items, which are numbered from 0")
