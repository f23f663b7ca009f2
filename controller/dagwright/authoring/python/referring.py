"""Works out the `code` of a Pipeline that is written in Python, and refers to Git instead of holding its files."""

import os
from collections.abc import Sequence
from pathlib import Path

from dagwright.api.fields import Json
from dagwright.authoring.project.checkouts import Checkout, root_of
from dagwright.authoring.project.ignoring import CannotShip, ignored
from dagwright.authoring.python.code import Code
from dagwright.runner.code.sources import source_hash


def _built_from(code: Code, root: Path, folder: Path) -> dict[str, str]:
    sources = sorted(code.sources)
    for file in sources:
        if not file.is_relative_to(folder):
            raise CannotShip(
                f"the code needs {file}, which is outside {folder}, and that is all that tasks get from Git"
            )
    for file in sorted(ignored(sources, root)):
        raise CannotShip(f"the code needs {os.path.relpath(file, folder)}, which Git ignores, so no task would have it")
    return {file.relative_to(folder).as_posix(): source_hash(file) for file in sources}


def code_for(given: Json, code: Code, bodies: Sequence[Json], *, pins: bool) -> Json:
    """Fills in what `code` leaves out, and gives the bodies of `python` tasks their `path`. Raises CannotShip.

    With no URL, it is this checkout's, the path is the project's, and with `pins` the ref is the commit that is here.
    """
    layout, git = code.layout, dict(given.get("git") or {})
    root = root_of(layout.file)
    if root is None and "url" not in git:
        raise CannotShip(f"{layout.file.name} is in no Git checkout, so code needs a url")
    path = git.get("path", "" if "url" in git else os.path.relpath(layout.roots[0], root))
    if not isinstance(path, str) or "{{" in path:
        raise CannotShip("code.git.path must be plain text in a Python file, whose modules are named from there")
    root = root or next((each for each in layout.file.parents if layout.file.is_relative_to(each / path)), None)
    if root is None:
        raise CannotShip(f"{layout.file.name} is not in the folder {path}, which code.git.path names")
    folder = (root / path).resolve()
    built_from = _built_from(code, root, folder)
    if "url" not in git:
        remote, url = (checkout := Checkout(root)).own_remote()
        ref = {"ref": checkout.pushed_commit(folder, remote)} if pins and "ref" not in git else {}
        git = {"url": url} | ref | ({} if folder == root else {"path": path}) | git
    modules = frozenset(str(body["python"]["callable"]).partition(":")[0] for body in bodies)
    import_path = code.gathered(frozenset(each for each in modules if "{{" not in each), with_the_file=True).path_from(
        folder
    )
    for body in bodies if import_path else ():
        body["python"].setdefault("path", import_path)
    return given | {"git": git, "builtFrom": built_from}
