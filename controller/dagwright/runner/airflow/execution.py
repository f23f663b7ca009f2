"""Renders and executes an operator as Airflow's worker does, and says how it has ended."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from dagwright.runner.airflow import asset_functions, callbacks, deferring, docker, other_dags, pods, subprocesses
from dagwright.runner.airflow.classes import exception
from dagwright.runner.airflow.expansion import Expansion, expansion_of
from dagwright.runner.airflow.instance import TaskInstance
from dagwright.runner.airflow.lookups import LookupFailed
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.airflow.xcoms import RETURN_VALUE
from dagwright.runner.calling import print_error
from dagwright.runner.protocol import Fail, Leaves, Skip, TaskError

# A branch in a mapped group pushes the tasks that it skips under this key, as each instance decides by itself.
_SKIPPED = "skipmixin_key"


def resolve_references(ti: TaskInstance) -> None:
    """Resolves XCom and mapped arguments from the run's outputs, where Airflow would use its database."""

    def xcom(argument: Any, *_: Any, **__: Any) -> Any:
        return ti.resolve(argument.operator, argument.key)

    def of_group(argument: Any, context: Any, *_: Any, **__: Any) -> Any:
        return Expansion(argument._input, context).at(ti.map_index)[argument._key]

    home = "airflow.models" if is_airflow_2() else "airflow.sdk.definitions"
    find(f"{home}.xcom_arg:PlainXComArg").resolve = xcom
    find(f"{home}._internal.expandinput:MappedArgument", f"{home}.expandinput:MappedArgument").resolve = of_group
    if is_airflow_2():
        # A command that a function has returned is rendered in its turn.
        find("airflow.operators.bash:BashOperator").refresh_bash_command = staticmethod(TaskInstance.render_templates)


def rendered(ti: TaskInstance) -> Any:
    task, data_ids = ti.task, set[int]()
    if hasattr(task, "partial_kwargs"):
        arguments = (expansion := Expansion(expansion_of(task), ti.context)).at(ti.map_index)
        data_ids, is_decorated = expansion.data_ids, hasattr(task, "op_kwargs_expand_input")
        ti.task = ti.context["task"] = task = task.unmap({"op_kwargs": arguments} if is_decorated else arguments)
    # Without the lock, setting a field would look for new edges in its value, which may be the whole context.
    task._lock_for_execution = True
    if is_airflow_2() and ti.map_index >= 0:
        ti.context["expanded_ti_count"] = ti.dag_run.facts["items"]
    if data_ids:
        task._do_render_template_fields(task, task.template_fields, ti.context, task.get_template_env(), data_ids)
    else:
        task.render_template_fields(ti.context)
    return task


class Skips:
    """Records which tasks a branch or a short circuit decides to skip."""

    def __init__(self, task: Any) -> None:
        self._task, self.followed = task, set(task.downstream_task_ids)
        self.skipped: set[str] = set()
        self.has_skipped = False
        if hasattr(task, "skip_all_except"):
            vars(task).update(skip=self._skip, skip_all_except=self._skip_all_except)

    def _skip(self, *args: Any, **kwargs: Any) -> None:
        tasks = kwargs["tasks"] if "tasks" in kwargs else next(e for e in reversed(args) if not isinstance(e, int))
        self.skipped |= {task.task_id for task in tasks}
        self.followed -= self.skipped
        self.has_skipped = True

    def _skip_all_except(self, ti: Any, branch_task_ids: Any) -> None:
        dag, chosen = (
            self._task.dag,
            {branch_task_ids} if isinstance(branch_task_ids, str) else set(branch_task_ids or ()),
        )
        if unknown := chosen - set(dag.task_ids):
            raise TaskError(f"the branch chose {unknown.pop()!r}, which is not a task of the DAG")
        self.followed = chosen & set(self._task.get_flat_relative_ids(upstream=False))
        after = (dag.get_task(each).get_flat_relative_ids(upstream=False) for each in chosen)
        self.skipped = set(self._task.downstream_task_ids).difference(chosen, *after)


def check_succeeded(ti: TaskInstance, names: Sequence[str], what: str) -> None:
    """Fails or skips the task if one of these tasks has, as Airflow's scheduler would. No callback runs for that."""
    phases = {name: ti.dag_run.facts["states"].get(name, {}).get("phase") for name in names}
    for endings, ending in ((("Failed", "UpstreamFailed"), Fail), (("Skipped",), Skip)):
        for name in (name for name, phase in phases.items() if phase in endings):
            raise Leaves(ending(f"{what} {name} did not succeed"), None)


def skip_if_not_chosen(ti: TaskInstance) -> None:
    group = ti.task.get_closest_mapped_task_group()
    for other in ti.task.get_flat_relatives(upstream=True) if group else ():
        if hasattr(other, "skip_all_except") and other.get_closest_mapped_task_group() is group:
            decision = ti.xcom_pull(other.task_id, key=_SKIPPED, map_indexes=ti.map_index) or {}
            if ti.task_id in decision.get("skipped", ()):
                raise Skip(f"{other.task_id} skipped it")


def _watch_signals(task: Any) -> None:
    def killed(*_: Any) -> None:
        task.on_kill()
        sys.exit(128 + signal.SIGTERM)

    def overdue(*_: Any) -> None:
        task.on_kill()
        raise exception("AirflowTaskTimeout")(
            f"it ran for longer than its execution_timeout of {task.execution_timeout}"
        )

    signal.signal(signal.SIGTERM, killed)
    if task.execution_timeout:
        signal.signal(signal.SIGALRM, overdue)
        signal.setitimer(signal.ITIMER_REAL, task.execution_timeout.total_seconds())


def _check_result(task: Any, result: Any, *, is_mapped: bool) -> None:
    if getattr(task, "multiple_outputs", False) and result is not None:
        keys = result.keys() if hasattr(result, "keys") else [None]
        if not all(isinstance(key, str) for key in keys):
            raise TypeError("with multiple_outputs, a task must return a dictionary whose keys are strings")
    is_mapped_over = not is_mapped and next(task.iter_mapped_dependants(), None) is not None
    if is_mapped_over and (isinstance(result, (str, bytes)) or not hasattr(result, "__len__")):
        raise TypeError(f"other tasks are mapped over this one's result, which is a {type(result).__name__}")


def execute(ti: TaskInstance) -> Skips:
    task, context = rendered(ti), ti.context
    skips = Skips(task)
    for adapter in (other_dags, docker, pods, subprocesses, asset_functions):
        adapter.adapt(task, ti)
    to_variables = find(
        "airflow.sdk.execution_time.context:context_to_airflow_vars",
        "airflow.utils.operator_helpers:context_to_airflow_vars",
    )
    os.environ.update(to_variables(context, in_env_var_format=True))

    def before() -> None:
        # Airflow 3 calls the hooks beside the methods, and Airflow 2 inside them.
        for hook in filter(None, (None if is_airflow_2() else task._pre_execute_hook, task.pre_execute)):
            hook(context)
        callbacks.call_back(task, "execute", context)

    _watch_signals(task)
    try:
        result = deferring.execute(task, ti, before)
    except SystemExit as exit:
        if exit.code not in (0, None):
            raise
        result = None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if skips.skipped and ti.map_index < 0 and not is_airflow_2():
        # In Airflow 3, skipping other tasks ends the task at once, with no result.
        return skips
    _check_result(task, pushed := result if task.do_xcom_push else None, is_mapped=ti.map_index >= 0)
    # Airflow 2 pushes the result before the hooks, and Airflow 3 after them.
    if pushed is not None and is_airflow_2():
        ti.xcom_push(RETURN_VALUE, pushed)
    if skips.skipped and ti.map_index >= 0:
        ti.xcom_push(_SKIPPED, {"skipped": sorted(skips.skipped)})
    for hook in filter(None, (None if is_airflow_2() else task._post_execute_hook, task.post_execute)):
        hook(context, result)
    if pushed is not None and not is_airflow_2():
        ti.xcom_push(RETURN_VALUE, pushed)
    return skips


def as_ours(error: BaseException) -> Exception:
    """Returns the error that means to Dagwright what this one means to Airflow."""
    if isinstance(error, exception("AirflowSkipException")):
        return Skip(str(error))
    if isinstance(error, (exception("AirflowFailException"), exception("AirflowSensorTimeout"))):
        return Fail(print_error(error))
    if isinstance(error, LookupFailed):
        return TaskError(str(error))
    return error if isinstance(error, Exception) else TaskError(print_error(error))
