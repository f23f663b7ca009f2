"""Translates Python callables that need nothing of Airflow into `python` tasks."""

import ast
import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dagwright.airflow.dag_file import DagFile, Function
from dagwright.airflow.modules import Module
from dagwright.airflow.returns import is_boolean, results_of, returns_plain_data
from dagwright.airflow.source import NotNative, Source, marked
from dagwright.airflow.templates import Templates
from dagwright.api.fields import Json
from dagwright.authoring.imports import imports_in

_TEXTS = ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz")
_CONTEXT = (
    "conf conn dag dag_run data_interval_end data_interval_start execution_date expanded_ti_count inlet_events inlets "
    "logical_date macros map_index_template next_ds next_ds_nodash next_execution_date outlet_events outlets params "
    "prev_data_interval_end_success prev_data_interval_start_success prev_ds prev_ds_nodash prev_end_date_success "
    "prev_execution_date prev_execution_date_success prev_start_date_success task task_instance task_instance_key_str "
    "task_reschedule_count task_state_store asset_state_store templates_dict test_mode ti tomorrow_ds "
    "tomorrow_ds_nodash triggering_asset_events triggering_dataset_events var yesterday_ds yesterday_ds_nodash "
    "run_id try_number start_date exception reason partition_key partition_date"
)
# A function that uses these may start programs that only the user's image has.
_NEED_THE_IMAGE = {"subprocess"}


def _from_context(function: Function, args: list[object], kwargs: Json, templates: Templates) -> Json:
    """Returns the arguments that Airflow would fill in from the context by their names."""
    signature, names = function.args, {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    if signature.kwarg and signature.kwarg.arg in names:
        raise NotNative("its callable uses the context")
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    named = [*positional[len(args) :], *(each.arg for each in signature.kwonlyargs)]
    if not signature.kwarg and (extra := kwargs.keys() - named):
        raise NotNative(f"its callable does not take {min(extra)}")
    optional = positional[len(positional) - len(signature.defaults) :]
    optional += (each.arg for each, given in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if given)
    unfilled = [name for name in named if name not in kwargs]
    if wanted := [name for name in unfilled if name in _CONTEXT.split() or name not in (*optional, *_TEXTS)]:
        raise NotNative(f"its callable takes {wanted[0]} from the context")
    return {name: templates.text(f"{{{{ {name} }}}}") for name in unfilled if name in _TEXTS}


def _check_results(function: Function, needed: list[ast.stmt], fields: Json) -> None:
    if isinstance(function, ast.AsyncFunctionDef) or not returns_plain_data(function, needed):
        raise NotNative("its callable may return what JSON would change, such as a tuple or a date")
    if fields.get("multiple_outputs") and not all(isinstance(each, ast.Dict) for each in results_of(function)):
        raise NotNative("it has multiple_outputs, and may return what is not a dict")


@dataclass
class Functions:
    """Collects the Python functions of one DAG, and the files that they need."""

    source: Source
    _taken: dict[str, Function] = field(default_factory=dict)

    def _is_local(self, module: str) -> bool:
        top = module.partition(".")[0]
        is_there = (
            each.exists() for folder in self.source.layout.folders for each in (folder / top, folder / f"{top}.py")
        )
        return not top or (top not in (*sys.stdlib_module_names, "airflow") and any(is_there))

    @cached_property
    def _module(self) -> Module:
        return Module(DagFile(self.source.file, self._is_local))

    @cached_property
    def _effect_of_imports(self) -> str | None:
        others = (file for file in map(Path, self.source.read["ran"]) if file != self.source.file and file.is_file())
        return next(filter(None, (DagFile(file, self._is_local).effect_as_a_module() for file in others)), None)

    @property
    def files(self) -> dict[str, str]:
        return {f"{self._module.name}.py": self._module.text()} if self._taken else {}

    def gives_a_list(self, name: str) -> bool:
        """Returns whether the task clearly outputs a list. Airflow also maps over a dict, but `forEach` does not."""
        task = self.source.tasks[name]
        if task["expand"] is not None or (function := self._taken.get(name)) is None:
            return task["expand"] is not None
        is_list = [
            isinstance(each, ast.List | ast.ListComp)
            or (isinstance(each, ast.Call) and ast.unparse(each.func) in ("list", "sorted"))
            for each in results_of(function)
        ]
        return bool(is_list) and all(is_list)

    def call(self, fields: Json, mapped: Json, templates: Templates, *, decides: bool) -> tuple[Json, bool]:
        """Returns the body of a `python` task, and whether it needs the user's image. Raises NotNative."""
        target = fields.get("python_callable", {})
        if not marked(target, "function") or Path(target["file"]) != self.source.file:
            raise NotNative("its callable is not a plain function of the DAG's file")
        if target["is_closure"]:
            raise NotNative("its callable uses a variable of the function around it")
        if effect := self._effect_of_imports:
            raise NotNative(f"a module beside the DAG uses {effect}, which may change what the callable does")
        function = self._module.dag_file.function(target["line"], target["name"])
        needed = self._module.dag_file.needs(function)
        packages = {name.partition(".")[0] for node in (function, *needed) for name in imports_in(node)}
        code = "\n".join(map(ast.unparse, (function, *needed)))
        if found := re.search(r"AIRFLOW_\w*|\bairflow\b|\bdags/|\b(_?exit|SystemExit)\b", code):
            raise NotNative(f"its callable uses {found[0]}, which means something else outside Airflow")
        _check_results(function, needed, fields)
        # Dagwright takes texts such as "0" for false, and Airflow for true.
        if decides and not all(map(is_boolean, results_of(function))):
            raise NotNative("its callable may return more than true or false")
        templates.refuse_secrets(code)
        given, named = fields.get("op_args") or [], fields.get("op_kwargs") or {}
        if not isinstance(given, list) or not isinstance(named, dict) or "$" in named:
            raise NotNative("its op_args are not a list, or its op_kwargs not a map")
        args, kwargs = templates.value(given), {name: templates.value(each) for name, each in named.items()} | mapped
        kwargs |= _from_context(function, args, kwargs, templates)
        self._taken[templates.task["id"]] = function
        body = {"callable": f"{self._module.name}:{self._module.add(function, needed)}", "args": args, "kwargs": kwargs}
        return {key: value for key, value in body.items() if value}, bool(
            packages - (sys.stdlib_module_names - _NEED_THE_IMAGE)
        )
