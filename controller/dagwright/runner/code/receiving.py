"""Gives a task its code and its environment, in the process that will do its work."""

from __future__ import annotations

import json
import os
import site
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from dagwright.runner.calling import own_import
from dagwright.runner.code import archives
from dagwright.runner.code.platform import platform_name
from dagwright.runner.protocol import BINARY_SUFFIX
from dagwright.runner.work import write_files

MANIFEST = "dagwright.json"


def _put_first(variable: str, folder: str) -> None:
    os.environ[variable] = ":".join(filter(None, (folder, os.environ.get(variable))))


def _make_room(folder: str, names: Iterable[str]) -> None:
    """Removes what the checkout has where the Pipeline has a file of its own, which wins."""
    for name in names:
        path = f"{folder}/{name.removesuffix(BINARY_SUFFIX)}"
        if os.path.islink(path):
            os.remove(path)
        elif os.path.isdir(path):
            own_import("shutil").rmtree(path)
        while (path := os.path.dirname(path)) != folder:
            if os.path.lexists(path) and not os.path.isdir(path):
                os.remove(path)


def unpack_code(store: archives.Store, code: Mapping[str, Any], folder: str) -> None:
    archives.get(store, f"{code['key']}/files", folder, "code")
    _make_room(folder, code["files"])
    write_files(folder, code["files"])


def _move_scripts(folder: str, built_in: str) -> None:
    """A script names its Python by the path that it had in the build."""
    for entry in os.scandir(f"{folder}/bin"):
        if entry.is_file(follow_symlinks=False) and os.access(entry.path, os.W_OK):
            with open(entry.path, "r+b") as file:
                if file.read(2) == b"#!":
                    text = file.read().replace(os.fsencode(built_in), os.fsencode(folder))
                    file.seek(2)
                    file.write(text)
                    file.truncate()


def _activate(folder: str, about: Mapping[str, Any], project: str | None, *, keeps_image: bool) -> None:
    """Makes this process, and the Python that its subprocesses find, import from the environment."""
    own, given = f"{folder}/{about['site']}", os.environ.get("PYTHONPATH", "").split(":")
    of_image = [each for each in sys.path if each.endswith("-packages") and each not in given]
    _move_scripts(folder, about["builtIn"])
    # Subprocesses get Dagwright itself, and none of the packages that lie beside it.
    os.mkdir(ours := f"{folder}/dagwright")
    os.symlink(sys.modules["dagwright"].__path__[0], f"{ours}/dagwright")
    lines = [*filter(None, [project]), ours, *(f"import site; site.addsitedir({x!r})" for x in of_image if keeps_image)]
    sys.path[:] = [each for each in sys.path if each not in of_image]
    sys.path_importer_cache.clear()
    sys.prefix = sys.exec_prefix = os.environ["VIRTUAL_ENV"] = folder
    sys.executable, site.PREFIXES[:] = f"{folder}/bin/python", [folder]
    site.addsitedir(own)
    with open(f"{own}/~dagwright.pth", "w") as file:
        file.write("\n".join(lines) + "\n")
    _put_first("PATH", f"{folder}/bin")
    sys.path += of_image if keeps_image else ()
    if shadowing := [at for at, each in enumerate(sys.path) if each and each in given]:
        sys.path.insert(shadowing[0], own)
    if not about["locked"]:
        # Requirements alone add to the image, so its own programs see them too, as dbt must see an adapter.
        _put_first("PYTHONPATH", own)


def receive(job: dict[str, Any], scratch: str) -> None:
    """Raises Lacking if the store does not have either."""
    store, project = archives.own_store(), os.getcwd() if "code" in job else None
    if project:
        unpack_code(store, job["code"], project)
    if "environment" in job:
        folder, key = f"{os.path.realpath(scratch)}/environment", job["environment"]["key"]
        archives.get(store, f"{key}/{platform_name()}", folder, "environment")
        with open(f"{folder}/{MANIFEST}") as file:
            about = json.load(file)
        _activate(folder, about, project, keeps_image=job["environment"]["hasImage"] or not about["locked"])
        if about["requirements"]:
            job["python"]["requirements"] = []
    if project and os.path.isdir("src") and not os.path.exists("src/__init__.py"):
        if "python" in job:
            job["python"]["path"] = [*dict.fromkeys([*job["python"]["path"], "src"])]
        else:
            _put_first("PYTHONPATH", f"{project}/src")
