"""Records what a DAG file reads, and which of the user's code runs, while the file is loaded."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from types import ModuleType
from typing import Any

from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.naming import digest

Json = dict[str, Any]
_STANDARD = tuple({os.path.join(real(sysconfig.get_path("stdlib")), "") for real in (str, os.path.realpath)})
_WITH_PACKAGES = {each for each in sys.path[1:] if glob.glob(f"{glob.escape(each)}/*.dist-info")}
_MAY_CHANGE_OTHERS = re.compile(
    r"(?m)^\s*[\w.]+(\.\w+|\[.*\]) *[-+|]?=[^=]"
    r"|\b(setattr|patch|exec|eval|sys|os|seed|register\w*|conf|logging|warnings)\b"
)
_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


@cache
def _holds_libraries(folder: str) -> bool:
    above, name = os.path.split(folder)
    # A DAG folder may itself lie in a package, as Airflow's examples do.
    if not name or folder == os.environ.get("AIRFLOW__CORE__DAGS_FOLDER"):
        return False
    is_environment = folder in _WITH_PACKAGES or os.path.isfile(f"{folder}/pyvenv.cfg")
    is_environment = is_environment and not os.path.isdir(f"{folder}/dags")
    return name in ("site-packages", "dist-packages") or is_environment or _holds_libraries(above)


@cache
def is_library(file: str) -> bool:
    """Returns whether a file belongs to Python, to an installed package or to Dagwright, wherever it lies."""
    if file.startswith(("<", _OURS)) or _holds_libraries(os.path.dirname(file)):
        return True
    return file.startswith(_STANDARD) and "-packages/" not in file


def _is_asked_by_the_user() -> bool:
    """Returns whether the user's code made the call that is being watched, itself or through the standard library."""
    frame: Any = sys._getframe(2)
    while frame and is_library(frame.f_code.co_filename):
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_standard = frame.f_code.co_filename.startswith(("<frozen", *_STANDARD))
        if not is_standard or "-packages/" in frame.f_code.co_filename or module.endswith(("importlib", "zoneinfo")):
            return False
        frame = frame.f_back
    return frame is not None


class _MissingValue(str):
    """Stands in for a missing variable, even where the DAG uses it as a map."""

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, str) else str(self)[key]

    def get(self, *_: Any) -> Any:
        return self


class Recorder:
    """Make it before Airflow is imported, so that what the user's settings read counts for every file."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = tuple(os.path.join(folder, "") for folder in folders)
        self._is_loading = self._had_reads = False
        self._known = set[str]()
        self._files, self._outside, self._ran = set[str](), set[str](), set[tuple[str, int]]()
        self._read: Json = {"variables": {}, "connections": {}, "passwords": [], "environment": {}, "templates": []}
        kind: Any = type(os.environ)
        kind.__getitem__ = self._environment(kind.__getitem__)
        sys.addaudithook(self._audit)
        places = ("airflow.models.variable:Variable", "airflow.sdk:Variable")[: 2 - is_airflow_2()]
        for owner in filter(None, map(find, places)):
            owner.get = staticmethod(self._variable(owner.get))
        hook = find("airflow.hooks.base:BaseHook" if is_airflow_2() else "airflow.sdk:BaseHook")
        hook.get_connection = staticmethod(self._connection(hook.get_connection))
        loader = find("jinja2:FileSystemLoader")
        loader.get_source = self._template(loader.get_source)
        self._loaded: dict[str, str] = {}
        self._before = set(self._modules().values())
        os.register_at_fork(before=self._modules)

    def _modules(self) -> dict[str, str]:
        """Returns the file of each module of the user's that is loaded."""
        # This module marks how far the last look went. Touching all the others would copy their pages after a fork.
        for name, module in list(takewhile(lambda entry: entry[0] != __name__, reversed(sys.modules.items()))):
            # Asking a lazy module for an attribute would load it.
            space = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            if isinstance(file := space.get("__file__"), str) and not is_library(file):
                self._loaded[name] = file
        sys.modules[__name__] = sys.modules.pop(__name__)
        return self._loaded

    def read(self) -> Json:
        """Returns what was read so far.

        `files` are those of the project, and `outside` the others that the user's code opened or listed. `ran` maps
        each module of the user's to the first lines of its functions that ran, or to None if they were not watched.
        `packages` has the top-level names of those modules.
        `templates` has a digest of each template file, whose text Airflow puts in place of its name.
        """
        modules = self._modules()
        ran: Json = {file: [] for file in modules.values()}
        for file, line in sorted(self._ran):
            ran.setdefault(file, []).append(line)
        return {key: value.copy() for key, value in self._read.items()} | {
            "files": sorted(self._files),
            "outside": sorted(self._outside),
            "packages": sorted({name.partition(".")[0] for name in modules} - {"airflow"}),
            "ran": ran | dict.fromkeys(self._before),
        }

    def start_afresh(self, file: str) -> bool:
        """Forgets a file that has loaded, if it cannot have changed anything for the next. Returns whether it has."""
        with open(file, errors="replace") as text:
            if _MAY_CHANGE_OTHERS.search(text.read()):
                return False
        added = {name: path for name, path in self._modules().items() if path not in self._before}
        packages = {name.partition(".")[0] for name in sys.modules.keys() - self._known - added.keys()}
        if (
            set(added.values()) - {file}
            or packages - {"airflow"}
            or self._had_reads
            or self._outside
            or any(self._read.values())
        ):
            return False
        for name in added:
            del self._loaded[name], sys.modules[name]
        self._files, self._ran = set(), set()
        return True

    @contextlib.contextmanager
    def watching_calls(self) -> Iterator[None]:
        def called(frame: Any, *_: Any) -> None:
            if not is_library((code := frame.f_code).co_filename):
                self._ran.add((code.co_filename, code.co_firstlineno))

        self._before.update(self._modules().values())
        self._is_loading, self._known, self._had_reads = True, set(sys.modules), bool(self._files or self._ran)
        sys.settrace(called)
        try:
            yield
        finally:
            sys.settrace(None)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not isinstance(arguments[0], (str, os.PathLike)):
            return
        if is_library(path := os.path.abspath(arguments[0])) or not f"{path}/".startswith(self._folders):
            self._outside.update([path] * _is_asked_by_the_user())
        # Airflow opens every file to see whether it may hold a DAG.
        elif event == "open" and "w" not in str(arguments[1]) and (self._is_loading or _is_asked_by_the_user()):
            self._files.add(path)

    def _environment(self, get: Callable[..., Any]) -> Callable[..., Any]:
        def watched(environment: Any, name: str) -> Any:
            if _is_asked_by_the_user():
                self._read["environment"][os.fsdecode(name)] = True
            return get(environment, name)

        return watched

    def _template(self, get: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._read["templates"].append(digest((found := get(*args, **kwargs))[0]))
            return found

        return watched

    def _variable(self, get: Callable[..., Any]) -> Callable[..., Any]:
        def watched(key: str, *args: Any, **kwargs: Any) -> Any:
            try:
                value = get(key, *args, **kwargs)
            except Exception:
                # The task reads it again when it runs, so all that matters now is the shape of the DAG.
                self._read["variables"][key] = {"missing": True}
                return _MissingValue(key)
            self._read["variables"][key] = {"value": value if isinstance(value, str) else None}
            return value

        return watched

    def _connection(self, get: Callable[..., Any]) -> Callable[..., Any]:
        def watched(conn_id: str) -> Any:
            try:
                found = get(conn_id)
            except Exception:
                found = find("airflow.models:Connection" if is_airflow_2() else "airflow.sdk:Connection")(
                    conn_id, "generic"
                )
                found.host = found.login = found.password = found.schema = _MissingValue(conn_id)
                self._read["connections"][conn_id] = {"missing": True}
                return found
            self._read["connections"][conn_id] = {"type": found.conn_type}
            self._read["passwords"] += filter(None, [found.password])
            return found

        return watched
