"""Finds the mistakes that show in a pipeline's Python files without running them."""

import ast
from collections.abc import Iterator

from dagwright.api.problems import Problem, suggestion
from dagwright.engine.definition.compile import Definition
from dagwright.kinds.python import Python


def _call_problem(call: Python, module: ast.Module) -> str | None:
    name = call.callable.partition(":")[2]
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if (function := functions.get(name)) is None:
        # It may be imported or assigned, so only a name that the file never mentions is certain to be missing.
        unknown = "{{" not in name and not any(word in ast.dump(module) for word in (repr(name.split(".")[0]), "'*'"))
        return f"the file defines no {name!r}{suggestion(name, functions)}" if unknown else None
    positional = [*function.args.posonlyargs, *function.args.args]
    required = positional[len(call.args) : len(positional) - len(function.args.defaults)]
    missing = [argument.arg for argument in required if argument.arg not in call.kwargs]
    if missing and not function.decorator_list:
        return f"{name} takes {', '.join(missing)}, and a function gets only what args and kwargs give it"
    return None


def code_warnings(definition: Definition) -> Iterator[Problem]:
    """Yields the mistakes in the Python files, only as warnings, since the task's image may have a newer Python."""
    modules: dict[str, ast.Module] = {}
    for path, text in definition.spec.files.items():
        if path.endswith(".py"):
            try:
                modules[path.removesuffix(".py").replace("/", ".")] = ast.parse(text.encode())
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                message = f"line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else "is not Python"
                near = (getattr(error, "text", None) or "").strip()
                yield Problem(("spec", "files", path), message, warning=True, near=near)
    for node in definition.nodes.values():
        task = node.task
        module = modules.get(task.python.callable.partition(":")[0]) if task.python else None
        if task.python and module and (problem := _call_problem(task.python, module)):
            yield Problem((*node.field_path, "python", "callable"), problem, warning=True)
