"""Finds out whether a DAG's values may depend on where and when its file is loaded.

It reads the user's code that ran while the file was loaded. Whatever that code takes from a library must be listed
here as giving the same anywhere.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from dagwright.airflow.loading import Layout
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import Source, marked, source_of, texts_in
from dagwright.authoring.imports import parsed
from dagwright.authoring.project.sifting import Sieve

_STEADY = (
    "__future__ abc ast.literal_eval base64 calendar collections contextlib copy csv dataclasses datetime decimal enum "
    "fnmatch fractions functools glob hashlib html itertools json logging math operator pathlib pprint re shlex string "
    "textwrap tomllib types typing typing_extensions urllib.parse warnings zoneinfo os.listdir os.scandir os.walk "
    "os.sep os.linesep os.path sys.path.append sys.path.insert sys.path.extend dateutil.relativedelta dateutil.tz.UTC "
    "docker.types kubernetes.client pendulum pytz yaml airflow.datasets airflow.decorators airflow.exceptions "
    "airflow.kubernetes.secret airflow.models.baseoperator airflow.models.dag airflow.models.param "
    "airflow.models.xcom_arg airflow.plugins_manager airflow.policies airflow.sdk.bases.operator "
    "airflow.sdk.bases.sensor airflow.sdk.definitions.asset airflow.sdk.definitions.param airflow.sdk.exceptions "
    "airflow.utils.decorators airflow.utils.edgemodifier airflow.utils.helpers airflow.utils.state "
    "airflow.utils.task_group airflow.utils.timezone airflow.utils.trigger_rule airflow.utils.weight_rule "
    "airflow.task.trigger_rule airflow.task.weight_rule airflow.providers.cncf.kubernetes.secret"
)
_STEADY_PREFIXES = tuple(f"{each}." for each in _STEADY.split())
_STEADY_OF_AIRFLOW = re.compile(
    r"airflow\.(.*\.)?(operators|sensors|transfers|timetables|notifications)\.|airflow\.((models|sdk)\.)?"
    r"(DAG|dag|task|task_group|setup|teardown|asset|Asset\w*|Dataset|Base(Sensor)?Operator|Param|XComArg|Label|"
    r"TaskGroup|TriggerRule|WeightRule|\w+Timetable|chain|chain_linear|cross_downstream|literal|timezone)\b"
)
# The libraries above have these too, as functions or as methods of their values.
_CLOCK = {"now", "utcnow", "today", "yesterday", "tomorrow", "days_ago"}
_UNSTEADY = {
    "the clock": "age diff diff_for_humans is_past is_future",
    "the machine's time zone": "astimezone fromtimestamp local local_timezone",
    "the machine's files": "cwd home expanduser expandvars exists is_file is_dir isfile isdir stat getmtime getsize",
}
_BUILT_IN = {"eval", "exec", "__import__", "hash", "id", "input"}
_START = "start_date"
_Ran = tuple[tuple[str, tuple[int, ...] | None], ...]


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*parts, node.attr] if (parts := _dotted(node.value)) else []
    return [node.id] if isinstance(node, ast.Name) else []


def _name_read(node: ast.AST) -> str | None:
    """Returns the name, attribute or constant key that an expression reads."""
    match node:
        case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
            return name
        case ast.Subscript(_, ast.Constant(str(name)), ast.Load()):
            return name
        case ast.Call(ast.Attribute(_, "get" | "pop"), [ast.Constant(str(name)), *_]):
            return name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
            return name
    return None


def _name_set(target: ast.AST) -> str | None:
    match target:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return None


@cache
def _is_readable(file: Path) -> bool:
    """A file in an archive is not, nor is one for a newer Python than this one."""
    if file.suffix != ".py" or not file.is_file():
        return False
    return bool(parsed(file).body) or not re.search(r"(?m)^\s*[^\s#]", source_of(file))


@cache
def _nodes_that_ran(file: str, lines: tuple[int, ...] | None) -> dict[ast.AST, ast.AST]:
    """Maps each node of the file's top level, and of its functions that ran, to its parent."""
    parents: dict[ast.AST, ast.AST] = {}
    for node in (waiting := list[ast.AST]([parsed(Path(file))])):
        idle: list[Any] = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) and lines is not None:
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            idle += () if first in lines else node.body if isinstance(node.body, list) else [node.body]
        elif isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "TYPE_CHECKING"):
            idle += node.body
        waiting += (children := [each for each in ast.iter_child_nodes(node) if each not in idle])
        parents |= dict.fromkeys(children, node)
    return parents


class _Code:
    """Holds the code that ran. A name that one module imports counts in all, as modules pass names on."""

    def __init__(self, ran: _Ran, packages: tuple[str, ...]) -> None:
        self._packages, self._unread = packages, [Path(file) for file, _ in ran if not _is_readable(Path(file))]
        readable = (each for each in ran if Path(each[0]) not in self._unread)
        self._parents = {node: above for each in readable for node, above in _nodes_that_ran(*each).items()}
        self._imported, self._readers = defaultdict[str, set[str]](set), defaultdict[str, list[ast.AST]](list)
        for node, above in self._parents.items():
            if isinstance(node, ast.alias) and isinstance(above, ast.ImportFrom):
                self._imported[node.asname or node.name].add(f"{'.' * above.level}{above.module or ''}.{node.name}")
                self._readers[node.name] += [node] * bool(node.asname)
            elif isinstance(node, ast.alias):
                top = node.name.partition(".")[0]
                self._imported[node.asname or top].add(node.name if node.asname else top)
            elif name := _name_read(node):
                self._readers[name].append(node)

    def _is_the_users(self, whole: str) -> bool:
        return whole.partition(".")[0] in ("", *self._packages)

    def _wholes(self, parts: list[str], depth: int = 0) -> Iterator[str]:
        """Yields each thing of a library that a dotted name may stand for."""
        for whole in sorted(self._imported.get(parts[0], ())):
            if not self._is_the_users(whole):
                yield ".".join((whole, *parts[1:]))
            elif depth < 4:
                further = [whole.rpartition(".")[2], *parts[1:]]
                yield from (each for at in range(len(further)) for each in self._wholes(further[at:], depth + 1))

    def feeds_only_a_start(self, node: ast.AST, seen: frozenset[str] = frozenset()) -> bool:
        above = self._parents[node]
        name: str | None = None
        match above:
            case ast.keyword(str(name)) if name == _START:
                return _name_read(getattr(self._parents[above], "func", above)) not in ("format", "render") and (
                    self._is_only_a_start(name, seen)
                )
            case ast.Dict(keys, values):
                key = next((key for key, value in zip(keys, values, strict=True) if value is node), None)
                return getattr(key, "value", None) == _START and self._is_only_a_start(_START, seen)
            case ast.Assign([target]) | ast.AnnAssign(target):
                name = _name_set(target)
            case ast.Return():
                while not isinstance(above, ast.FunctionDef | ast.AsyncFunctionDef):
                    above = self._parents[above]
                name = above.name
            case ast.Call(callee) if callee is not node and not self._makes_a_date(callee):
                return False
            case ast.keyword():
                return self.feeds_only_a_start(above, seen)
            case ast.Call() | ast.Attribute() | ast.BinOp():
                return self.feeds_only_a_start(above, seen)
        return name is not None and self._is_only_a_start(name, seen)

    def _makes_a_date(self, callee: ast.expr) -> bool:
        wholes = list(self._wholes(_dotted(callee) or [""]))
        return bool(wholes) and all(whole.startswith(("datetime.", "pendulum.")) for whole in wholes)

    def _is_only_a_start(self, name: str, seen: frozenset[str]) -> bool:
        return name in seen or all(self.feeds_only_a_start(each, seen | {name}) for each in self._readers[name])

    def _names_at(self, node: ast.AST) -> tuple[set[str], list[str]]:
        """Returns the attributes that an expression takes, and the things of libraries that it may stand for."""
        is_whole = not isinstance(self._parents[node], ast.Attribute)
        wholes = list(self._wholes(parts)) if is_whole and (parts := _dotted(node)) else []
        own = () if isinstance(node, ast.Name | ast.Subscript) else [_name_read(node) or ""]
        imported = self._imported.get(node.id, ()) if isinstance(node, ast.Name) else ()
        return {*own, *(each.rpartition(".")[2] for each in imported if not self._is_the_users(each))}, wholes

    @cached_property
    def clocks(self) -> list[ast.AST]:
        named = (node for node in self._parents if isinstance(node, ast.expr))
        return [node for node in named if getattr(node, "value", None) == "now" or _CLOCK & self._names_at(node)[0]]

    def _influence_of(self, node: ast.AST) -> str | None:
        above, (attributes, wholes) = self._parents[node], self._names_at(node)
        if found := next((what for what, names in _UNSTEADY.items() if attributes & set(names.split())), None):
            return f"depends on {found}"
        if isinstance(node, ast.Name) and node.id in _BUILT_IN and getattr(above, "func", None) is node:
            return f"calls {node.id}"
        if isinstance(node, ast.alias) and node.name == "*":
            wholes = [each for each in self._imported["*"] if not self._is_the_users(each)]
            wholes = [each.replace("*", "all") if each.startswith(("airflow.", "typing.")) else "*" for each in wholes]
        for whole in wholes:
            is_base = whole.startswith("airflow.") and node in getattr(above, "bases", ())
            is_steady = f"{whole}.".startswith(_STEADY_PREFIXES) or _STEADY_OF_AIRFLOW.match(whole)
            if not (is_base or is_steady or attributes & _CLOCK):
                return "imports * from a library" if whole == "*" else f"uses {whole}"
        return None

    @cached_property
    def influence(self) -> str | None:
        if self._unread:
            return f"runs {self._unread[0].name}, which Dagwright cannot read,"
        if not all(map(self.feeds_only_a_start, self.clocks)):
            return "reads the clock"
        return next(filter(None, map(self._influence_of, self._parents)), None)


_code = cache(_Code)


def _code_of(source: Source) -> _Code:
    ran = ((file, None if lines is None else tuple(lines)) for file, lines in sorted(source.read["ran"].items()))
    return _code(tuple(ran), tuple(source.read["packages"]))


def _without_functions(value: Any) -> Any:
    if isinstance(value, dict):
        return [] if marked(value, "function") else [[key, _without_functions(each)] for key, each in value.items()]
    return [*map(_without_functions, value)] if isinstance(value, list) else value


def _argument_texts(source: Source) -> Iterator[str]:
    """Yields the texts in the DAG's params and in its tasks' own arguments, with the keys of their maps."""
    yield from texts_in(_without_functions(source.dag["params"]))
    for task in source.dag["tasks"]:
        own = [task["fields"].get(name) for name in task["given"] if name not in task["common"]]
        yield from texts_in(_without_functions([own, task["params"], task["expand"]]))


def _recorded(source: Source) -> str | None:
    read = source.read
    kinds = {"variables": "the variable", "connections": "the connection", "environment": "the environment's"}
    if found := next((f"reads {what} {min(read[kind])}" for kind, what in kinds.items() if read[kind]), None):
        return found
    if read["outside"]:
        return f"reads {Path(read['outside'][0]).name}, which is outside the project,"
    names = (Path(file).name for file in read["files"] if not file.endswith((".py", ".pyc")))
    private = (name for name in names if name.startswith(".") or "credential" in name or is_sensitive(name))
    return next((f"reads {name}, which may hold secrets," for name in private if name != ".airflowignore"), None)


def _in_the_values(source: Source) -> str | None:
    texts = "\n".join(_argument_texts(source))
    if (
        f"{source.layout.base}/" in texts
        or texts.endswith(str(source.layout.base))
        or f"{source.layout.base}\n" in texts
    ):
        return "takes the project's own path"
    # A start date may reach an argument inside a map, where no name shows it.
    year = datetime.fromisoformat(source.dag["loaded_at"]).year
    return "reads the clock" if _code_of(source).clocks and re.search(f"{_START}|{year}|{year - 1}", texts) else None


@cache
def _private_file(files: tuple[str, ...], layout: Layout) -> str | None:
    """What such a file holds is not in Git, so none of it may get there through an argument."""
    inside = (
        Path(each).relative_to(layout.base)
        for each in files
        if "__pycache__" not in each and ".airflowignore" not in each
    )
    paths = {layout.base / part for each in inside for part in (each, *each.parents[:-1])}
    refused = Sieve(layout.base, layout.folders[0]).refusals(each for each in paths if each.exists())
    return next((f"reads {layout.name_of(path)}, which {why}," for path, why in sorted(refused.items())), None)


def influence_on(source: Source) -> str | None:
    """Returns why the DAG's values may differ at another time or on another machine, or None if they cannot."""
    found = (
        _recorded(source)
        or _private_file(tuple(source.read["files"]), source.layout)
        or _code_of(source).influence
        or _in_the_values(source)
    )
    return found and f"its DAG {found} while it loads"


def starts_by_the_clock(source: Source) -> bool:
    """Returns whether the DAG's start date may have been computed from the time at which it was loaded."""
    code = _code_of(source)
    return any(map(code.feeds_only_a_start, code.clocks))
