"""Answers what ExternalTaskSensor would ask Airflow's database. The sensor's own code decides what follows."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from datetime import datetime
from fractions import Fraction
from functools import cached_property
from typing import Any

from dagwright.runner.airflow.classes import exception
from dagwright.runner.airflow.names import OLD_AIRFLOW
from dagwright.runner.airflow.old_airflow import OldAirflow, Unreachable, old_airflow
from dagwright.runner.airflow.other_runs import Run, members, pipeline_of, runs_for
from dagwright.runner.airflow.pauses import UNBROKEN, tell
from dagwright.runner.airflow.setup import find, is_airflow_2


def share(run: Run, states: Collection[str]) -> Fraction:
    """Returns how much of a run's tasks is in these states. A mapped task weighs as much as any other."""
    matching = (
        Fraction(sum(state in states for state in each.values()), len(each) or 1) for each in run.tasks.values()
    )
    return sum(matching, Fraction()) / (len(run.tasks) or 1)


def _standing(run: Run, *, of_tasks: bool) -> str:
    states = {state or "not started" for each in run.tasks.values() for state in each.values() or ["missing"]}
    return f"{', '.join(sorted(states)) or 'missing' if of_tasks else run.state} in {run.where}"


class _Database:
    def __init__(self, task: Any, ti: Any) -> None:
        self._task, self._ti = task, ti

    @cached_property
    def _old(self) -> OldAirflow | None:
        return old_airflow()

    def _runs(
        self, dag_id: str, dates: Sequence[datetime], tasks: Sequence[str] | None, group: str | None
    ) -> list[Run]:
        """Returns the runs that there are for these dates, each with just the tasks that are asked for."""
        pipeline, found, notes = pipeline_of(dag_id), [], []

        def wanted(names: Collection[str]) -> list[str]:
            return list(tasks or (members(group, names, pipeline) if group else ()))

        for date, kept in zip(dates, runs_for(pipeline, dates) if pipeline else [None] * len(dates)):
            run, note = kept, "no run" if pipeline else "no Pipeline"
            # Of some past runs, only the outcome of the whole is remembered.
            if run is None or ((tasks or group) and not run.tasks and run.state == "success"):
                try:
                    run = self._old.run(dag_id, date, wanted) if self._old else run
                    note += (
                        f" here, no run in Airflow at {self._old.address}"
                        if self._old
                        else f" here, no connection {OLD_AIRFLOW}"
                    )
                except Unreachable as trouble:
                    note += f" here, and {trouble}"
            if run:
                found.append(run := run._replace(tasks={name: run.tasks.get(name, {}) for name in wanted(run.tasks)}))
            notes.append(f"{date.isoformat()} ({_standing(run, of_tasks=bool(tasks or group)) if run else note})")
        subject = f"{', '.join(tasks)} of " if tasks else f"the group {group} of " * bool(group)
        tell(self._ti, f"{subject}the DAG {dag_id} for {'; '.join(notes)}"[:600])
        return found

    def count(
        self,
        dttm_filter: Sequence[datetime],
        external_task_ids: Sequence[str] | None,
        external_task_group_id: str | None,
        external_dag_id: str,
        states: Collection[str],
        **_: Any,
    ) -> Fraction | int:
        runs = self._runs(external_dag_id, dttm_filter, external_task_ids, external_task_group_id)
        if external_task_ids or external_task_group_id:
            return sum(share(run, states) for run in runs)
        return sum(run.state in states for run in runs)

    def get_count(self, dttm_filter: Sequence[datetime], session: Any, states: Collection[str]) -> Fraction | int:
        task = self._task
        group = getattr(task, "external_task_group_id", None)
        return self.count(dttm_filter, task.external_task_ids, group, task.external_dag_id, states)

    def check_for_existence(self, *_: Any, **__: Any) -> None:
        task, error = self._task, exception("AirflowException")
        if pipeline := pipeline_of(dag_id := task.external_dag_id):
            names: list[str] | None = [each["name"] for each in pipeline["spec"]["tasks"]]
        else:
            names = self._old.task_ids(dag_id) if self._old else None
        if names is None:
            raise error(f"The external DAG {dag_id} does not exist.")
        for name in set(task.external_task_ids or ()) - set(names):
            raise error(f"The external task {name} in DAG {dag_id} does not exist.")
        if (group := getattr(task, "external_task_group_id", None)) and not members(group, names, pipeline):
            raise error(f"The external task group '{group}' in DAG '{dag_id}' does not exist.")
        task._has_checked_existence = True

    def get_dr_count(self, dag_id: str, logical_dates: Sequence[datetime], states: Collection[str], **_: Any) -> Any:
        return self.count(logical_dates, None, None, dag_id, states)

    def get_ti_count(
        self, dag_id: str, task_ids: Sequence[str], logical_dates: Sequence[datetime], states: Collection[str], **_: Any
    ) -> Any:
        """Airflow divides this by the number of tasks."""
        return self.count(logical_dates, task_ids, None, dag_id, states) * len(task_ids)

    def get_task_states(
        self,
        dag_id: str,
        logical_dates: Sequence[datetime],
        task_ids: Sequence[str] | None = None,
        task_group_id: str | None = None,
        **_: Any,
    ) -> dict[str, dict[str, str | None]]:
        runs = self._runs(dag_id, logical_dates, task_ids, task_group_id)
        return {
            run.id: {
                name if index < 0 else f"{name}_{index}": state
                for name, each in run.tasks.items()
                for index, state in each.items()
            }
            for run in runs
            if any(run.tasks.values()) or not (task_ids or task_group_id)
        }


def adapt(task: Any, ti: Any, base: Any) -> None:
    database = _Database(task, ti)
    triggers = sys.modules.get(base.__module__.replace(".sensors.", ".triggers."))
    if is_airflow_2():
        base.get_count, base._check_for_existence = database.get_count, database.check_for_existence
        if triggers and hasattr(triggers, "_get_count"):
            vars(triggers)["_get_count"] = database.count
        else:
            task.deferrable = False
    else:
        runtime = find("airflow.sdk.execution_time.task_runner:RuntimeTaskInstance") if task.deferrable else None
        for name in ("get_dr_count", "get_ti_count", "get_task_states"):
            setattr(ti, name, getattr(database, name))
            if runtime:
                setattr(runtime, name, getattr(database, name))
    if task.mode != "reschedule" and not task.deferrable:
        vars(task)["mode"], ti.resume[UNBROKEN] = "reschedule", True
