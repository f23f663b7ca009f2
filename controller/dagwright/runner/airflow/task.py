"""Runs one task of an Airflow DAG as its own class.

`import-airflow` writes calls of `run` into Pipelines, so its arguments must stay compatible.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dagwright.runner.airflow import callbacks, execution, lookups
from dagwright.runner.airflow.classes import exception
from dagwright.runner.airflow.context import context_of
from dagwright.runner.airflow.dag_run import DagRun, Facts, moment, state_of
from dagwright.runner.airflow.expansion import Expansion, expansion_of
from dagwright.runner.airflow.fields import rendered_fields
from dagwright.runner.airflow.instance import TaskInstance
from dagwright.runner.airflow.names import COUNT
from dagwright.runner.airflow.project import restore_secrets, unpack
from dagwright.runner.airflow.records import Record
from dagwright.runner.airflow.setup import cause_in, configure, find, load_bag, shape_of, skip_queries_while_loading
from dagwright.runner.airflow.subprocesses import pass_on_lookups
from dagwright.runner.airflow.xcoms import as_output, keep, with_outputs_by_key, wrapped
from dagwright.runner.protocol import Deferred, Fail, Leaves, Skip, TaskError, collect_seldom


def set_up(paths: Sequence[str], project: Sequence[str] | None) -> None:
    """Gets the project's files and loads Airflow, in the task's folder. It runs no DAG."""
    unpack(project or ())
    configure(list(paths))
    if importlib.util.find_spec("airflow") is None:
        raise TaskError("Airflow is not installed here; give the task your Airflow image, or dagwright run --python")
    lookups.leave_out_the_database()
    skip_queries_while_loading()
    if project is not None:
        lookups.read_from_the_namespace()
        lookups.write_to_the_namespace()
        pass_on_lookups()


def load_file(file: str) -> Any:
    return load_bag(os.path.abspath(file), safe_mode=False)


def dag_in(bag: Any, file: str, dag: str, shape: str | None) -> Any:
    if dag not in bag.dags:
        print(*bag.import_errors.values(), file=sys.stderr)
        cause = cause_in("".join(bag.import_errors.values()))
        raise TaskError(f"{file} did not make the DAG {dag}{cause and ': '}{cause}")
    if shape and shape_of(bag.dags[dag]) != shape:
        raise Fail(f"the DAG {dag} has other tasks, edges or another schedule than at its import; import it again")
    return bag.dags[dag]


@contextlib.contextmanager
def _instance(
    dag: Any, task: str, run: Mapping[str, Any], facts: Facts, outputs: Mapping[str, Any] | None, index: int
) -> Iterator[TaskInstance]:
    """Yields the task instance, with its context as the current one."""
    name = task if task in dag.task_dict else task.removesuffix(COUNT)
    dag_run = DagRun(dag, {**facts, "airflowId": run.get("id") or facts["airflowId"]})
    ti = TaskInstance(
        dag.task_dict.get(name) or dag.leaves[-1], dag_run, {**facts["unlisted"], **(outputs or {})}, index, run["url"]
    )
    ti.context = context_of(ti, run["params"])
    execution.resolve_references(ti)
    current = find(
        "airflow.sdk.execution_time.context:set_current_context", "airflow.models.taskinstance:set_current_context"
    )
    with current(ti.context):
        yield ti


def _count(ti: TaskInstance) -> list[int]:
    try:
        return len(Expansion(expansion_of(ti.task), ti.context)) * [0]
    except Skip:
        # What it is mapped over is missing, so it fails if that has.
        execution.check_succeeded(ti, [each.task_id for each in ti.task.upstream_list], "the upstream task")
        raise


def fields_of(dag: Any, task: str, run: Mapping[str, Any], facts: Facts, **more: Any) -> Any:
    """Takes the arguments of `run`, and returns the task's rendered fields without executing it."""
    with _instance(dag, task, run, facts, more.get("xcoms"), more.get("index", -1)) as ti:
        return _count(ti) if more.get("gives") == "count" else rendered_fields(execution.rendered(ti))


def _call_back(ti: TaskInstance, name: str, error: str) -> None:
    """Runs a DAG's callback, or that of a task whose pod was lost before it could."""
    event, facts = name.split("_")[1], ti.dag_run.facts
    if name.startswith("dag."):
        ti.state = state_of(facts["states"][ti.task_id]["phase"])
        ti.context["reason"] = (
            "timed_out" if facts["reason"] == "RunTimeout" else "task_failure" if error else "success"
        )
        has_succeeded = callbacks.call_back(ti.task.dag, event, ti.context)
    else:
        ti.start_date = moment(facts["states"][ti.task_id].get("startedAt")) or ti.start_date
        has_succeeded = callbacks.end(ti, event, exception("AirflowException")(error) if error else None)
    if not has_succeeded:
        raise TaskError("a callback has raised an exception; see the log")


def _output(ti: TaskInstance, skips: execution.Skips, gives: str, counted: Sequence[str]) -> Any:
    output = as_output(ti.pushed)
    if gives == "branch":
        chosen = sorted(each + COUNT * (each in counted) for each in skips.followed)
        return output if [output] == chosen else wrapped(ti.pushed) | {"branch": chosen}
    if gives == "shortCircuit":
        # The value goes under a key, so that nothing that Airflow takes for true can look false.
        return False if skips.has_skipped else wrapped(ti.pushed)
    return output


def _work(ti: TaskInstance, *, calls_back: bool, keeps_xcoms: bool) -> execution.Skips:
    """Executes the task. However it ends, it leaves its XComs."""

    def end(event: str, error: BaseException | None = None) -> None:
        if keeps_xcoms:
            pushed = with_outputs_by_key(ti.pushed, ti.task)
            keep(ti.dag_id, Record(ti.task_id, ti.map_index, ti.run_id, ti.logical_date.isoformat(), pushed))
        if calls_back or event != "success":
            callbacks.end(ti, event, error)

    try:
        skips = execution.execute(ti)
    except Deferred as deferral:
        left = wrapped(ti.pushed) | {"resume": ti.resume, "startDate": ti.start_date.isoformat()}
        raise Leaves(deferral, left) from None
    except BaseException as raised:
        if isinstance(raised, SystemExit) and raised.code == 128 + signal.SIGTERM:
            raise
        if isinstance(error := execution.as_ours(raised), Skip):
            end("skipped")
        else:
            end("retry" if ti.is_eligible_to_retry() and not isinstance(error, Fail) else "failure", raised)
        raise Leaves(error, as_output(ti.pushed)) from None
    end("success")
    return skips


def run(
    file: str,
    dag: str,
    task: str,
    run: Mapping[str, Any],
    facts: Facts,
    paths: Sequence[str] = (".",),
    project: Sequence[str] | None = None,
    shape: str | None = None,
    variables: Mapping[str, str] | None = None,
    connections: Mapping[str, Mapping[str, str]] | None = None,
    xcoms: Mapping[str, Any] | None = None,
    keeps: bool = False,
    setups: Sequence[str] = (),
    index: int = -1,
    counted: Sequence[str] = (),
    gives: str = "xcoms",
    callback: str | None = None,
    error: str = "",
) -> Any:
    """Runs a task or a callback of the DAG, and returns its output.

    `project` names the ConfigMaps that hold the files. A Pipeline that leaves it out has the files itself, lists its
    `variables` and `connections`, and has callbacks of its own for success.
    `gives` is xcoms, count, branch or shortCircuit. `counted` lists the downstream tasks that are counted first.
    With `keeps`, the task's XComs are kept for other runs. It runs only if its `setups` have succeeded.
    """
    collect_seldom()
    if project is None:
        restore_secrets(lookups.use_the_environment(variables or {}, connections or {}))
    try:
        set_up(paths, project)
        loaded = dag_in(load_file(file), file, dag, None if callback else shape)
        if not (callback or {task, task.removesuffix(COUNT)} & set(loaded.task_dict)):
            raise TaskError(f"the DAG {dag} has no task {task} here, unlike where it was imported")
        with _instance(loaded, task, run, facts, xcoms, index) as ti:
            if callback:
                return _call_back(ti, callback, error)
            if gives == "count":
                return _count(ti)
            execution.check_succeeded(ti, setups, "its setup")
            execution.skip_if_not_chosen(ti)
            return _output(ti, _work(ti, calls_back=project is not None, keeps_xcoms=keeps), gives, counted)
    except lookups.LookupFailed as failure:
        raise TaskError(str(failure)) from None
