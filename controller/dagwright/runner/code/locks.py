"""Finds a project's lock and all that it includes. A build gets only those files, so only they decide its key."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagwright.runner.code import PLAN_FILE
from dagwright.runner.code.requirements import leaves_open, local_path, without_editable
from dagwright.runner.protocol import Fail

_PUBLIC_INDEX = "https://pypi.org/simple"
_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "pixi.lock")
_NO_LOCK = 'commit a uv.lock or a requirements.txt, or set spec.code.lockFile to "" if the image has all that is needed'
_OPTION = re.compile(r"(--requirement|--constraint|--editable|--find-links|-[rcef])[\s=]*(.+)")


def _toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text())
    except (OSError, ValueError) as error:
        raise Fail(f"{file.name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _lines(file: Path) -> Iterator[str]:
    content = file.read_bytes()
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    for line in re.sub(r"(?m)^\s*#.*", "", text).replace("\\\r\n", "").replace("\\\n", "").splitlines():
        if line := re.sub(r"\s+#.*", "", line).strip():
            yield line


def _parsed(line: str) -> tuple[str, str]:
    """Returns the letter of a line's option, if it names a file or a package, and its value."""
    if not (matched := _OPTION.fullmatch(line)):
        return "", line
    kind, value = matched[1].lstrip("-")[0], matched[2].strip("\"'")
    return kind, without_editable(value) if kind == "e" else value


class _Inputs:
    def __init__(self, project: Path, copy: Path) -> None:
        self._project, self._copy = project, copy
        # This has each file of requirements, and whether it was read as constraints.
        self._read: set[tuple[Path, bool]] = set()
        self.requirements: list[str] = []
        self.constraints: list[str] = []
        self.includes_a_url = False

    def add(self, path: Path, named_by: str) -> Path:
        """Copies a file or a folder, with what its links lead to."""
        path = Path(os.path.normpath(path))
        name = os.path.relpath(path, self._project)
        if not path.is_relative_to(self._project):
            raise Fail(f"{named_by} needs {name}, which is outside spec.code.git.path; set that to a folder above both")
        if not path.exists():
            raise Fail(f"{named_by} needs {name}, which does not exist")
        (target := self._copy / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copytree(path, target, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, target)
        except (shutil.Error, RecursionError):
            raise Fail(f"{named_by} needs {name}, in which a link leads nowhere or back to itself") from None
        return path

    def add_requirements(self, file: Path, named_by: str, found: list[str]) -> None:
        file = Path(os.path.normpath(file))
        if (reading := (file, found is self.constraints)) in self._read:
            return
        self._read.add(reading)
        self.add(file, named_by)
        if not file.is_file():
            raise Fail(f"{named_by} names the folder {file.name} as a file of requirements")
        name = os.path.relpath(file, self._project)
        for line in _lines(file):
            kind, value = _parsed(line)
            if kind in ("r", "c") and "://" in value:
                self.includes_a_url = True
            elif kind in ("r", "c"):
                self.add_requirements(file.parent / value, name, self.constraints if kind == "c" else found)
            elif kind == "f" and "://" not in value and not value.startswith("/"):
                self.add(file.parent / value if (file.parent / value).exists() else self._project / value, name)
            elif kind == "e" or not line.startswith("-"):
                found.append(value)
                # An absolute path is the image's.
                if (path := local_path(value)) and not path.startswith("/"):
                    self.add(self._project / path, name)

    def drop_editable(self) -> None:
        """An editable package would point into the folder of the build."""
        for file, _ in self._read:
            lines = list(_lines(file))
            if lines != (plain := [parsed[1] if (parsed := _parsed(line))[0] == "e" else line for line in lines]):
                (self._copy / file.relative_to(self._project)).write_text("\n".join(plain))


def _own_package(project: dict[str, Any]) -> dict[str, Any]:
    """Describes the project's own package, whose modules come from the checkout and are not installed."""
    groups = project.get("entry-points", {}) | {"console_scripts": project.get("scripts", {})}
    return {"name": project["name"], "version": project.get("version", "0"), "entryPoints": groups}


def _uv_plan(folder: Path, inputs: _Inputs) -> dict[str, Any]:
    settings, lock = _toml(inputs.add(folder / "pyproject.toml", "uv.lock")), _toml(folder / "uv.lock")
    project, sources = settings.get("project", {}), {each["name"]: each["source"] for each in lock.get("package", ())}
    kinds = ("editable", "directory", "virtual", "path", "registry")
    paths = {each[kind] for package in lock.get("package", ()) for kind in kinds if kind in (each := package["source"])}
    paths = {each for each in paths if "://" not in each and not each.startswith("/")} - {"."}
    is_dynamic = bool({"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())))
    members = folder.rglob("pyproject.toml") if "workspace" in settings.get("tool", {}).get("uv", {}) else ()
    for path in (folder / "uv.lock", *folder.glob("uv.toml"), *members, *map(folder.joinpath, sorted(paths))):
        inputs.add(path, "uv.lock")
    if is_dynamic:
        inputs.add(folder, "pyproject.toml")
    return {
        "file": "uv.lock",
        "private": sorted(name for name, source in sources.items() if source.get("registry") != _PUBLIC_INDEX),
        "checksOffline": not (is_dynamic or paths or any("url" in source for source in sources.values())),
        "package": _own_package(project) if {"editable": "."} in sources.values() else None,
    }


def _usual_lock(folder: Path) -> str:
    if found := next((name for name in ("uv.lock", "requirements.txt") if (folder / name).exists()), None):
        return found
    if other := next((name for name in _OTHER_LOCKS if (folder / name).exists()), None):
        raise Fail(f"{other} cannot be installed; {_NO_LOCK}")
    project = _toml(file).get("project", {}) if (file := folder / "pyproject.toml").is_file() else {}
    if project.get("dependencies") or "dependencies" in project.get("dynamic", ()):
        raise Fail(f"pyproject.toml has dependencies, and no lock is beside it; {_NO_LOCK}")
    return ""


def copy_lock(folder: Path, name: str | None, copy: Path) -> bool | None:
    """Fills a new folder for a build. Returns whether the lock leaves a version open, or None if there is no lock."""
    if not (name := _usual_lock(folder) if name is None else name):
        return None
    inputs = _Inputs(folder, copy)
    if name == "uv.lock":
        try:
            plan = _uv_plan(folder, inputs)
        except (KeyError, TypeError, AttributeError) as error:
            raise Fail(f"uv.lock or pyproject.toml is not as uv writes it: {error!r}") from None
    else:
        inputs.add_requirements(folder / name, "spec.code.lockFile", inputs.requirements)
        inputs.drop_editable()
        plan = {"file": name}
    (copy / PLAN_FILE).write_text(json.dumps(plan))
    return inputs.includes_a_url or leaves_open(inputs.requirements, inputs.constraints)
