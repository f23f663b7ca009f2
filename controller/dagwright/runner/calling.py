"""Imports the module of a `python` task and calls its function, as a plain Python would."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Coroutine, Sequence
from types import ModuleType, TracebackType
from typing import Any

from dagwright.runner.protocol import Fail

_PATH_AT_START = list(sys.path)


def own_import(name: str) -> Any:
    """Imports a module for the runner's use, which none of the task's files may stand in for."""
    path, sys.path[:] = list(sys.path), _PATH_AT_START
    try:
        return importlib.import_module(name)
    finally:
        sys.path[:] = path


def users_frames(error: BaseException) -> TracebackType | None:
    """Returns the traceback less the runner's own frames, which say nothing about the task."""
    frames, ours = error.__traceback__, (__name__, "dagwright.runner.work")
    while frames and ((name := frames.tb_frame.f_globals.get("__name__", "")) in ours or name.startswith("importlib")):
        frames = frames.tb_next
    return frames


def print_error(error: BaseException) -> str:
    """Prints the traceback, and returns one line about the error."""
    own_import("traceback").print_exception(type(error), error, users_frames(error))
    told = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ModuleNotFoundError):
        code = (
            "the folder spec.code.git.path of its commit"
            if "DAGWRIGHT_COMMIT" in os.environ
            else "the pipeline's files"
        )
        told += f"; a task has only {code}, its requirements and the packages of its image"
    return told


def _final(error: BaseException) -> Fail:
    return Fail(print_error(error)).with_traceback(users_frames(error))


def add_after_standard_library(folders: Sequence[str]) -> None:
    at = next((index for index, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path[at:at] = folders


def load(module: str, folders: Sequence[str]) -> ModuleType:
    """Imports a module by its name, or a file by its path, and lets it import from the folders."""
    if not module.endswith(".py"):
        sys.path[:0] = folders
        return importlib.import_module(module)
    # The file may be named like a standard module, which it must not hide.
    util = own_import("importlib.util")
    add_after_standard_library(folders)
    path = os.path.normpath(os.path.join(folders[0], module))
    if not os.path.isfile(path):
        raise ModuleNotFoundError(f"No file named {module!r}")
    spec = util.spec_from_file_location(os.path.basename(module).replace(".", "_"), path)
    loaded: ModuleType = util.module_from_spec(spec)
    sys.modules[spec.name] = loaded
    spec.loader.exec_module(loaded)
    return loaded


def _marked(module: str, name: str, mark: str) -> Any:
    from dagwright.runner.functions import USES, by_mark

    if (function := by_mark(USES, by_values=mark.startswith("v")).get(mark)) is None:
        raise Fail(
            f"{module} did not make the task function {name} here as it did when it was built; "
            "give the task a name with .options(name=...), and make it whatever the environment or the date"
        )
    return function


def find(target: str, folders: Sequence[str]) -> Any:
    """Returns the function that `module:function` names. Raises Fail if trying again would not find it."""
    module, _, name = target.rpartition(":")
    name, _, mark = name.partition("@")
    try:
        function: Any = load(module, folders)
    except (SyntaxError, ImportError) as error:
        raise _final(error) from None
    if mark:
        return _marked(module, name, mark)
    try:
        for attribute in name.split("."):
            function = getattr(function, attribute)
    except AttributeError as error:
        raise _final(error) from None
    if (functions := sys.modules.get("dagwright.runner.functions")) and isinstance(function, functions.Declared):
        return function.function
    if not callable(function):
        raise Fail(f"{target} is a {type(function).__name__}, not a function")
    return function


def _does_not_fit(function: Any, args: list[Any], kwargs: dict[str, Any], error: TypeError) -> bool:
    """Tells whether the error is about these arguments, and not one that the function's own code raised."""
    # A decorator's wrapper takes any arguments, and the error then comes from its call of the function.
    if users_frames(error) and f"{getattr(function, '__name__', '')}() " not in str(error):
        return False
    try:
        own_import("inspect").signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError) as mismatch:
        return isinstance(mismatch, TypeError) or "argument" in str(error)
    return False


def call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        result = function(*args, **kwargs)
    except TypeError as error:
        if _does_not_fit(function, args, kwargs, error):
            raise _final(error) from None
        raise
    return own_import("asyncio").run(result) if isinstance(result, Coroutine) else result


class _OnImportOfLogging:
    """Waits for the task to import `logging`, because importing it for every task would slow their start."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "logging":
            return None
        sys.meta_path.remove(self)
        spec = own_import("importlib.util").find_spec(name)
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            if hasattr(module, "lastResort"):
                log_from_info()

        spec.loader.exec_module = exec_module
        return spec


def log_from_info() -> None:
    """Lets `logging.info()` reach the log, as in Airflow. Only levels are set, so `basicConfig()` still works."""
    if (logging := sys.modules.get("logging")) is None:
        sys.meta_path.insert(0, _OnImportOfLogging())
    elif not logging.root.handlers:
        logging.root.setLevel(logging.INFO)
        logging.lastResort.setLevel(logging.INFO)
