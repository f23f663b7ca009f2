"""Finds in the working tree what would fail a run of a Pipeline that has `code`.

All are warnings, as the commit that runs may be another.
"""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dagwright.api.problems import Problem
from dagwright.authoring.code_checks import Module, call_problem
from dagwright.authoring.imports import parsed
from dagwright.authoring.project.checkouts import Checkout, root_of
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.engine.definition.compile import Definition
from dagwright.runner.code.locks import copy_lock
from dagwright.runner.code.sources import first_changed
from dagwright.runner.protocol import Fail


def _of_calls(definition: Definition, folder: Path) -> Iterator[Problem]:
    @cache
    def module(name: str, *path: str) -> Module | None:
        names = (f"{each}/{name.replace('.', '/')}.py".removeprefix("./") for each in (*path, "src", "."))
        found = next((each for each in names if each in definition.spec.files or (folder / each).is_file()), None)
        tree = parsed(folder / found) if found and found not in definition.spec.files else None
        return Module(tree) if tree and tree.body else None

    for node in definition.nodes.values():
        if not (call := node.task.python) or "{{" in call.callable:
            continue
        if (found := module(call.callable.partition(":")[0], *call.path)) and (message := call_problem(call, found)):
            yield Problem((*node.field_path, "python", "callable"), message, warning=True)


def checkout_warnings(definition: Definition, file: Path) -> Iterator[Problem]:
    code, root = definition.spec.code, root_of(file)
    try:
        if not (code and root and "{{" not in code.git.path and Checkout(root).is_of(code.git.url)):
            return
    except CannotShip:
        return
    if not (folder := (root / code.git.path).resolve()).is_dir():
        yield Problem(("spec", "code", "git", "path"), f"{root} has no such folder", warning=True)
        return
    if changed := first_changed(folder, code.built_from):
        yield Problem(("spec", "code", "builtFrom"), f"{changed} has changed since; run dagwright build", warning=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            copy_lock(folder, code.lock_file, Path(scratch))
    except Fail as error:
        yield Problem(("spec", "code"), str(error), warning=True)
    yield from _of_calls(definition, folder)
