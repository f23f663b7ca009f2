"""Has a local run take its code from a working tree, and keep environments from one run to the next."""

import contextlib
import os
from pathlib import Path

from dagwright.api.task import Task
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.runner.protocol import TaskError
from dagwright.runner.work import write_files
from dagwright.tasks.prepared import code_of


def keep_environments(store: Path) -> None:
    """Links that part of the run's store to the user's cache. If that cannot be written, each run builds its own."""
    with contextlib.suppress(OSError, RuntimeError):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dagwright/environments").absolute()
        cache.mkdir(parents=True, exist_ok=True)
        store.mkdir(parents=True, exist_ok=True)
        (store / "environments").symlink_to(cache)


def from_working_tree(checkout: Task, tree: Path | None) -> Task:
    """Returns the task that fetches the code, changed so that it needs no server and no login. Raises TaskError."""
    assert checkout.python
    if tree is None:
        raise TaskError("the Pipeline's file is not in a checkout of spec.code.git.url; name one with --code")
    call = checkout.python.model_copy(update={"kwargs": checkout.python.kwargs | {"tree": str(tree.absolute())}})
    return checkout.model_copy(update={"python": call, "connections": []})


def place_files(view: RunView, instance: Instance, store: str, folder: str) -> None:
    """Fills the folder of a task that has no runner. Raises TaskError."""
    if code := code_of(view, instance):
        from dagwright.runner.code.receiving import unpack_code
        from dagwright.runner.store import Folder

        unpack_code(Folder(store), {"key": code.key, "files": view.definition.spec.files}, folder)
    else:
        write_files(folder, view.definition.spec.files)
