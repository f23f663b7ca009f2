"""Starts the runner in an image: Dagwright's own, or one that has only Python or only bash."""

import ast
import base64
import json
import re
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from dagwright.api.task import Task
from dagwright.runner.code import BUILD
from dagwright.runner.protocol import AIRFLOW_CALLABLE

RUNNER_ARGS = ["-P", "-m", "dagwright.runner"]
SOURCE_VARIABLE = "DAGWRIGHT_RUNNER"

# The built-in kinds run only in Dagwright's own image.
_NEVER_CARRIED = "dagwright.runner.kinds"
# The runner loads these only for an input or an output that is in the store.
_LOADED_BY_NAME = tuple(f"dagwright.runner.outputs.{name}" for name in ("fetching", "sending", "tables"))
# The package is written to disk, where the processes that a task starts can import it too.
# Collecting garbage while it loads, and tidying up at the end, would add a fifth to a short task.
_BOOT = f"""import gc
gc.disable()
import binascii, json, os, sys, zlib
folder = os.environ.get("TMPDIR", "/tmp") + "/dagwright-" + os.urandom(6).hex()
os.mkdir(folder, 0o700)
entry, sources = json.loads(zlib.decompress(binascii.a2b_base64(os.environ.pop("{SOURCE_VARIABLE}"))))
for name, source in sources.items():
    os.makedirs(os.path.dirname(folder + "/" + name), exist_ok=True)
    with open(folder + "/" + name, "wb") as file:
        file.write(source.encode())
if not any(os.path.isdir(each + "/dagwright/cli") for each in sys.path[1:]):
    os.environ["PYTHONPATH"] = ":".join(filter(None, (os.environ.get("PYTHONPATH"), folder)))
sys.path[0], usual, sys.dont_write_bytecode = folder, sys.dont_write_bytecode, True
main = __import__(entry, fromlist=["main"]).main
sys.path[:0], sys.dont_write_bytecode = [os.getcwd()], usual
gc.freeze()
gc.enable()
code = main()
sys.stdout.flush()
os._exit(code)
"""


def _file_of(module: str) -> str | None:
    stem, package = module.replace(".", "/"), files("dagwright")
    names = (f"{stem}.py", f"{stem}/__init__.py") if "/" in stem else (f"{stem}/__init__.py",)
    return next((name for name in names if package.joinpath(name.partition("/")[2]).is_file()), None)


def _lean(source: str) -> str:
    """Blanks comments, docstrings and what only a type checker reads. Line numbers stay as they are."""
    lines, in_text = source.split("\n"), set[int]()
    for node in ast.walk(ast.parse(source)):
        idle: list[ast.stmt] = []
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            idle = node.body
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            idle = node.body[:1]
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            in_text.update(range(node.lineno, node.end_lineno or 0))
        if idle:
            first, last = idle[0].lineno, idle[-1].end_lineno or 0
            stand_in = "" if isinstance(node, ast.Module) else " " * idle[0].col_offset + "..."
            lines[first - 1 : last] = [stand_in, *[""] * (last - first)]
    return "\n".join(line if at in in_text else re.sub(r"^ *#.*", "", line) for at, line in enumerate(lines))


def _imports(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))


@cache
def carried(entry: str, *more: str) -> tuple[list[str], str]:
    """Returns the arguments and the value of SOURCE_VARIABLE that call a module's `main` in any Python.

    The module, the further ones and all that they import of Dagwright are carried, and must suit Python 3.9.
    """
    sources: dict[str, str] = {}
    for module in (waiting := [entry, *more]):
        is_ours = module.partition(".")[0] == "dagwright" and not module.startswith(_NEVER_CARRIED)
        if is_ours and (name := _file_of(module)) and name not in sources:
            sources[name] = _lean(files("dagwright").joinpath(name.partition("/")[2]).read_text(encoding="utf-8"))
            waiting += [module.rpartition(".")[0], *_imports(sources[name])]
    return ["-c", _BOOT], base64.b64encode(zlib.compress(json.dumps([entry, sources]).encode(), 9)).decode()


def carried_runner(task: Task, *more: str) -> tuple[list[str], str]:
    """Packs the runner for a task into a variable, so that it needs no init container and no volume."""
    more += (*_LOADED_BY_NAME, "dagwright.runner.code.receiving")
    if task.python and task.python.callable in (AIRFLOW_CALLABLE, BUILD):
        more += (task.python.callable.partition(":")[0],)
    return carried("dagwright.runner.supervisor", *more)


@cache
def shell_runner() -> list[str]:
    lines = files("dagwright.runner").joinpath("shell.sh").read_text().splitlines()
    return ["bash", "-c", "\n".join(line for line in lines if not line.startswith("#"))]
