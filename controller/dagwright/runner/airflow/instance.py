"""Stands in for Airflow's TaskInstance, which is a row in the database."""

from __future__ import annotations

import logging
import socket
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dagwright.runner.airflow import xcoms
from dagwright.runner.airflow.dag_run import DagRun, moment, state_of
from dagwright.runner.airflow.expansion import expansion_of
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.airflow.xcoms import RETURN_VALUE, Found, value_of
from dagwright.runner.masking import holds_secret
from dagwright.runner.protocol import TaskError

_UNSET: Any = object()


class TaskInstance:
    holds_secret = staticmethod(holds_secret)

    def __init__(self, task: Any, dag_run: DagRun, outputs: Mapping[str, Any], index: int, url: str) -> None:
        """`outputs` are those of the other tasks that this one may pull from."""
        import pendulum

        facts, left = dag_run.facts, dag_run.facts.get("resume") or {}
        self.task, self.task_id, self.dag_id, self.map_index = task, task.task_id, task.dag_id, index
        self.dag_run, dag_run.own, self.run_id = dag_run, self, dag_run.run_id
        self.run_name, self.pipeline = facts["name"], facts["pipeline"]
        self.logical_date = self.execution_date = dag_run.logical_date
        self.try_number, self.max_tries, self.log_url, self.mark_success_url = facts["try"], task.retries, url, url
        self.state, self.hostname, self.operator = state_of("Running"), socket.gethostname(), task.task_type
        self.pool, self.queue, self.priority_weight = task.pool, task.queue, task.priority_weight
        self.start_date = moment(left.get("startDate")) or pendulum.now("UTC")
        self.queued_dttm, self.prev_attempted_tries = self.start_date, self.try_number
        self.operator_name, self.task_display_name = (
            task.operator_name,
            getattr(task, "task_display_name", task.task_id),
        )
        self.id = self.rendered_map_index = self.next_method = None
        self.end_date: Any = None
        self.duration: float | None = None
        self.log, self._outputs, self.test_mode = logging.getLogger("airflow.task"), outputs, False
        self.pushed: xcoms.Pushed = xcoms.pushed_in(left or None)
        # A task that defers finds here what it has left for its next pod.
        self.resume: dict[str, Any] = left.get("resume", {})
        self.context: Any = {}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a task instance has no {name} in Dagwright, which has no Airflow database")

    def __repr__(self) -> str:
        index = f"map_index={self.map_index} " * (self.map_index >= 0)
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} {index}[{self.state.value}]>"

    @property
    def key(self) -> Any:
        kind = find("airflow.models.taskinstancekey:TaskInstanceKey", "airflow.models.taskinstance:TaskInstanceKey")
        return kind(self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index)

    def get_template_context(self, *_: Any, **__: Any) -> Any:
        return self.context

    def get_dagrun(self, *_: Any, **__: Any) -> DagRun:
        return self.dag_run

    def get_previous_dagrun(self, state: Any = None, *_: Any, **__: Any) -> DagRun | None:
        return self.dag_run.get_previous_dagrun(state)

    def get_previous_execution_date(self, state: Any = None, *_: Any, **__: Any) -> Any:
        return (run := self.get_previous_dagrun(state)) and run.logical_date

    def get_previous_start_date(self, state: Any = None, *_: Any, **__: Any) -> Any:
        """Returns when the earlier run started, which is no later than when this task did in it."""
        return (run := self.get_previous_dagrun(state)) and run.start_date

    def current_state(self, *_: Any, **__: Any) -> Any:
        return self.state

    def is_eligible_to_retry(self) -> bool:
        return bool(self.dag_run.facts["willRetry"])

    def render_templates(self, *_: Any, **__: Any) -> None:
        self.task.render_template_fields(self.context)

    def xcom_push(self, key: str, value: Any, *_: Any, **__: Any) -> None:
        self.pushed[key] = xcoms.serialised(value)

    def _in_this_run(self, names: Iterable[str], key: str | None) -> Iterator[Found]:
        for name in names:
            if name == self.task_id and (self.state == "running" or name not in self._outputs):
                instances = [(self.map_index, xcoms.with_outputs_by_key(self.pushed, self.task))]
            elif name in self._outputs:
                instances = list(xcoms.in_output(self.task.dag.get_task(name), self._outputs[name]))
            else:
                continue
            for index, pushed in instances:
                yield from (Found(name, index, self.run_id, value) for value in xcoms.under(key, pushed))

    def _find(self, names: list[str] | None, key: str | None, dag: str, run: str, *, with_earlier: bool) -> list[Found]:
        """Returns the XComs under this key, newest first."""
        found, is_own = list[Found](), (dag, run) == (self.dag_id, self.run_id)
        if is_own:
            unseen = set(names or ()) & set(self.task.dag.task_dict) - set(self._outputs) - {self.task_id}
            if unseen and (facts := self.dag_run.facts)["hasUpstream"]:
                unseen -= self.task.get_flat_relative_ids(upstream=True) - set(facts["inStore"])
            for name in sorted(unseen - self.task.get_flat_relative_ids(upstream=False)) if unseen else ():
                raise TaskError(
                    f"the import did not see that this task pulls from {name}; add it to kwargs.xcoms if it is "
                    "upstream, and to kwargs.beside if not"
                )
            latest_first = (self.task_id, *(each.task_id for each in reversed(self.task.dag.topological_sort())))
            found += self._in_this_run(dict.fromkeys(latest_first if names is None else names), key)
        if dag != self.dag_id:
            xcoms.check_has_moved(dag)
        if with_earlier or not is_own:
            kept = xcoms.in_records(dag, key, run, self.logical_date if with_earlier else None)
            found += (
                each for each in kept if (names is None or each.task in names) and not (is_own and each.run == run)
            )
        return found

    def resolve(self, task: Any, key: str) -> Any:
        """Returns the value of an argument that refers to another task."""
        found = self._find([task.task_id], key, self.dag_id, self.run_id, with_earlier=False)
        group = None if hasattr(task, "partial_kwargs") else task.get_closest_mapped_task_group()
        if group and group is self.task.get_closest_mapped_task_group():
            found = [each for each in found if each.map_index == self.map_index]
        elif expansion_of(task) is not None and (found or not is_airflow_2()):
            return [*map(value_of, found)]
        if not (found or key == RETURN_VALUE or getattr(task, "multiple_outputs", False)):
            raise TaskError(f"the task {task.task_id} has no XCom with the key {key}")
        return value_of(found[0]) if found else None

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_VALUE,
        include_prior_dates: bool = False,
        *_: Any,
        map_indexes: Any = _UNSET,
        default: Any = None,
        run_id: str | None = None,
        **__: Any,
    ) -> Any:
        is_one = task_ids is None or isinstance(task_ids, str)
        # With no task named, Airflow 2 takes the latest XCom of any task, and Airflow 3 the task's own.
        names = None if task_ids is None else [task_ids] if isinstance(task_ids, str) else list(task_ids)
        names = [self.task_id] if names is None and not is_airflow_2() else names
        # In Airflow 2, no key stands for any key.
        where = key or (None if is_airflow_2() else RETURN_VALUE), dag_id or self.dag_id, run_id or self.run_id
        found = self._find(names, *where, with_earlier=include_prior_dates)
        if is_airflow_2():
            return _pulled_in_2(found, names, None if map_indexes is _UNSET else map_indexes, default, is_one=is_one)
        return _pulled_in_3(found, names or [], map_indexes, default, is_one=is_one)


def _pulled_in_2(found: list[Found], names: list[str] | None, indexes: Any, default: Any, *, is_one: bool) -> Any:
    wanted = None if indexes is None else [indexes] if isinstance(indexes, int) else list(indexes)
    found = [each for each in found if wanted is None or each.map_index in wanted]
    if is_one and not isinstance(indexes, Iterable):
        if not found:
            return default
        if indexes is not None or found[0].map_index < 0:
            return value_of(found[0])

    def place(each: Found) -> tuple[Any, int]:
        return names.index(each.task) if names else each.task, wanted.index(
            each.map_index
        ) if wanted else each.map_index

    return [*map(value_of, sorted(found, key=place))]


def _pulled_in_3(found: list[Found], names: list[str], indexes: Any, default: Any, *, is_one: bool) -> Any:
    if indexes is _UNSET:
        oldest_first = found[::-1]
        oldest_first.sort(key=lambda each: each.map_index)
        values = [v for name in names for v in [value_of(e) for e in oldest_first if e.task == name] or [None]]
        return values[0] if is_one and len(values) == 1 else values
    is_one_index = indexes is None or isinstance(indexes, int)
    values = []
    for name in names:
        for index in [-1 if indexes is None else indexes] if is_one_index else indexes:
            value = next((value_of(each) for each in found if (each.task, each.map_index) == (name, index)), None)
            values.append(default if value is None else value)
    return values[0] if is_one and is_one_index else values
