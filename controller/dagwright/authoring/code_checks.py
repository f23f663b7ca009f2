"""Finds the mistakes that show in a pipeline's Python files without running them."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from dagwright.api.problems import Problem, suggestion
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition
from dagwright.kinds.python import Python

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Module:
    """Holds what the checks of many tasks ask about one file."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self.functions = {node.name: node for node in tree.body if isinstance(node, _Function)}

    @cached_property
    def words(self) -> set[str]:
        """Returns every name and text in the file."""
        fields = (value for node in _walk(self._tree) for _, value in ast.iter_fields(node))
        parts = (part for value in fields for part in (value if isinstance(value, list) else [value]))
        return {part for part in parts if isinstance(part, str)}


def _walk(tree: ast.AST) -> list[ast.AST]:
    effort.spend(len(found := list(ast.walk(tree))))
    return found


def call_problem(call: Python, module: Module) -> str | None:
    if "@" in (name := call.callable.partition(":")[2]):
        return None
    if (function := module.functions.get(name)) is None:
        # It may be imported or assigned, so only a name that the file never mentions is certain to be missing.
        unknown = "{{" not in name and module.words.isdisjoint((name.split(".")[0], "*"))
        return f"the file defines no {name!r}{suggestion(name, module.functions)}" if unknown else None
    effort.spend(3 + (len(function.args.posonlyargs) + len(function.args.args)) // 8)
    positional = [*function.args.posonlyargs, *function.args.args]
    required = positional[len(call.args) : len(positional) - len(function.args.defaults)]
    missing = [argument.arg for argument in required if argument.arg not in call.kwargs]
    if missing and not function.decorator_list:
        return f"{name} takes {', '.join(missing)}, and a function gets only what args and kwargs give it"
    return None


def _late_bindings(module: ast.Module) -> Iterator[str]:
    """Finds task functions that read the variable of a loop that uses them, which has its last value when they run."""
    nodes = _walk(module)
    functions = [
        node
        for node in nodes
        if isinstance(node, _Function)
        and any(re.match(r"(dagwright\.)?task\b", ast.unparse(each)) for each in node.decorator_list)
    ]
    named: dict[str, list[_Function]] = {}
    for function in functions:
        named.setdefault(function.name, []).append(function)
    reads, top_level = {function: _read_from_outside(function) for function in functions}, set(module.body)
    for loop in (node for node in nodes if functions and isinstance(node, ast.For)):
        within = [node for node in _walk(loop) if isinstance(node, _Function) and node in reads]
        used = [each for name in (_names(loop) if loop in top_level else ()) for each in named.get(name, ())]
        targets = _names(loop.target)
        effort.spend(len(used) * (1 + len(targets) // 16))
        for function in sorted({*within, *used}, key=lambda each: each.lineno):
            for name in sorted(targets & reads[function]):
                yield (
                    f"line {function.lineno}: {function.name} uses {name}, which the loop on line {loop.lineno} sets, "
                    "so every task sees its last value; pass it as an argument"
                )


def _read_from_outside(function: _Function) -> set[str]:
    own = {node.arg for node in _walk(function) if isinstance(node, ast.arg)} | _names(function, ast.Store)
    return set().union(*map(_names, function.body)) - own


def _names(tree: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> set[str]:
    return {node.id for node in _walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def code_warnings(definition: Definition) -> Iterator[Problem]:
    """Yields the mistakes in the Python files, only as warnings, since the task's image may have a newer Python."""
    modules: dict[str, Module] = {}
    for path, text in definition.spec.files.items():
        if path.endswith(".py"):
            try:
                effort.spend(20 + len(text))
                modules[path.removesuffix(".py").replace("/", ".")] = Module(tree := ast.parse(text.encode()))
                for message in _late_bindings(tree) if "dagwright" in text else ():
                    yield Problem(("spec", "files", path), message, warning=True)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                message = f"line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else "is not Python"
                near = (getattr(error, "text", None) or "").strip()
                yield Problem(("spec", "files", path), message, warning=True, near=near)
    for node in definition.nodes.values():
        task = node.task
        module = modules.get(task.python.callable.partition(":")[0]) if task.python else None
        if task.python and module and (problem := call_problem(task.python, module)):
            yield Problem((*node.field_path, "python", "callable"), problem, warning=True)
