"""Translates Python callables that need nothing of Airflow into `python` tasks."""

import ast
from dataclasses import dataclass, field
from pathlib import Path

from dagwright.airflow.source import NotNative, Source, marked
from dagwright.airflow.templates import Templates
from dagwright.api.fields import Json
from dagwright.authoring.slicing import Entangled, Function, Slice, imports_in, local_modules, source_of

_TEXTS = ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "run_id")
_CONTEXT = (
    "conf conn dag dag_run data_interval_end data_interval_start execution_date expanded_ti_count inlet_events inlets "
    "logical_date macros map_index_template next_ds next_ds_nodash next_execution_date outlet_events outlets params "
    "prev_data_interval_end_success prev_data_interval_start_success prev_ds prev_ds_nodash prev_end_date_success "
    "prev_execution_date prev_execution_date_success prev_start_date_success task task_instance task_instance_key_str "
    "task_reschedule_count task_state_store asset_state_store templates_dict test_mode ti tomorrow_ds "
    "tomorrow_ds_nodash triggering_asset_events triggering_dataset_events var yesterday_ds yesterday_ds_nodash"
)
# These names make values that Airflow accepts as an XCom but that are not JSON.
_RICH = {
    "datetime",
    "date",
    "timedelta",
    "pendulum",
    "Decimal",
    "set",
    "frozenset",
    "pd",
    "pandas",
    "np",
    "numpy",
    "Path",
}


def _may_return_rich(function: Function) -> bool:
    assigned = {
        target.id: node.value
        for node in ast.walk(function)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    returns = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
    for value in (waiting := [function.body] if isinstance(function, ast.Lambda) else returns):
        for node in ast.walk(value):
            has_odd_key = isinstance(node, ast.Dict) and any(
                isinstance(getattr(k, "value", ""), int) for k in node.keys
            )
            if has_odd_key or isinstance(node, ast.Set | ast.SetComp) or getattr(node, "id", None) in _RICH:
                return True
            waiting += [assigned.pop(node.id)] if isinstance(node, ast.Name) and node.id in assigned else []
    return False


def _from_context(function: Function, args: list[object], kwargs: Json, templates: Templates) -> Json:
    """Returns the arguments that Airflow would fill in from the context by their names."""
    signature, names = function.args, {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    if signature.kwarg and signature.kwarg.arg in names:
        raise NotNative("its callable uses the context")
    unfilled = [each.arg for each in (*signature.args[len(args) :], *signature.kwonlyargs) if each.arg not in kwargs]
    if wanted := set(unfilled) & set(_CONTEXT.split()):
        raise NotNative(f"its callable takes {min(wanted)} from the context")
    return {name: templates.text(f"{{{{ {name} }}}}") for name in unfilled if name in _TEXTS}


@dataclass
class Functions:
    """Collects the Python functions of one DAG, and the files that they need."""

    source: Source
    _slices: dict[Path, Slice] = field(default_factory=dict)
    _taken: dict[str, Function] = field(default_factory=dict)
    _modules: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, str]:
        return {f"{each.module}.py": each.text() for each in self._slices.values() if not each.is_empty} | self._modules

    def gives_a_list(self, name: str) -> bool:
        """Returns whether the task clearly outputs a list. Airflow also maps over a dict, but `forEach` does not."""
        task = self.source.tasks[name]
        if task["expand"] is not None or (function := self._taken.get(name)) is None:
            return task["expand"] is not None
        returns = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
        is_list = (
            isinstance(each, ast.List | ast.ListComp) or ast.unparse(each or function).startswith(("list(", "sorted("))
            for each in returns
        )
        return bool(returns) and all(is_list)

    def call(self, fields: Json, mapped: Json, templates: Templates) -> tuple[Json, bool]:
        """Returns the body of a `python` task, and whether it needs packages. Raises NotNative."""
        target, layout = fields.get("python_callable", {}), self.source.layout
        if not marked(target, "function") or not (file := Path(target["file"])).is_relative_to(layout.base):
            raise NotNative("its callable is not a plain function of the DAG folder")
        part = self._slices.setdefault(file, Slice(file, "airflow"))
        try:
            function, needed = part.examine(target["line"], target["name"])
        except Entangled as error:
            raise NotNative(str(error).partition(";")[0]) from None
        modules, packages = local_modules((name for node in needed for name in imports_in(node)), layout.folders)
        code = "\n".join([*map(ast.unparse, needed), *map(source_of, modules)])
        is_relative = any(getattr(node, "level", 0) for each in needed for node in ast.walk(each))
        if "airflow" in packages or "__file__" in code or "AIRFLOW_" in code or is_relative:
            raise NotNative("its callable uses Airflow, or files beside the DAG")
        if _may_return_rich(function):
            raise NotNative("its callable may return what is not JSON")
        templates.refuse_secrets(code)
        args, kwargs = (
            templates.value(fields.get("op_args") or []),
            templates.value(fields.get("op_kwargs") or {}) | mapped,
        )
        if not isinstance(args, list):
            raise NotNative("its op_args are not a list")
        kwargs |= _from_context(function, args, kwargs, templates)
        self._modules |= {file.relative_to(folder).as_posix(): source_of(file) for file, folder in modules.items()}
        self._taken[templates.task["id"]] = function
        body = {
            "callable": f"{part.module}:{part.take(target['line'], target['name'])}",
            "args": args,
            "kwargs": kwargs,
        }
        return {key: value for key, value in body.items() if value}, bool(packages)
