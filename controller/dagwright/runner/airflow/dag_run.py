"""Stands in for Airflow's DagRun, which is a row in the database."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from dagwright.runner.airflow.names import CONF
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.protocol import TaskError

# These are a run's facts, as `tasks/airflow_facts.py` gives them.
Facts = Mapping[str, Any]
_STATES = {
    "Succeeded": "success",
    "Failed": "failed",
    "Cancelled": "failed",
    "Skipped": "skipped",
    "UpstreamFailed": "upstream_failed",
    "Running": "running",
    "Pending": "running",
}
_RUN_TYPES = {"Schedule": "scheduled", "Backfill": "backfill", "Stale": "backfill"}


def moment(text: str | None) -> Any:
    import pendulum

    return text and pendulum.parser.parse(text).in_tz("UTC")  # type: ignore[union-attr]


def dag_timetable(dag: Any) -> Any:
    """In later versions of Airflow 3, a DAG has only a description of its timetable."""
    convert = not is_airflow_2() and find("airflow.serialization.encoders:coerce_to_core_timetable")
    return convert(dag.timetable) if convert else dag.timetable


def _interval_from(dag: Any, date: Any) -> Any:
    return dag.infer_automated_data_interval(date) if dag.timetable.periodic else (date, date)


def state_of(phase: str) -> Any:
    return find("airflow.utils.state:TaskInstanceState")(_STATES[phase]) if phase in _STATES else None


def positions_in(ranges: str) -> Iterator[int]:
    """Yields the positions in text such as `0-99,101`."""
    for first, _, last in (each.partition("-") for each in ranges.split(",") if each):
        yield from range(int(first), int(last or first) + 1)


def instances_in(entry: Mapping[str, Any]) -> Iterator[tuple[int, Any]]:
    """Yields the index and the state of each instance of a task."""
    fan = entry.get("forEach", {})
    ended = {n: phase for phase in ("Succeeded", "Skipped", "Failed") for n in positions_in(fan.get(phase.lower(), ""))}
    for index in range(fan["count"]) if fan.get("count") else [-1]:
        yield index, state_of(ended.get(index, entry["phase"]))


class DagRun:
    def __init__(self, dag: Any, facts: Facts) -> None:
        """`facts` may be those of an earlier run, which has only its dates and its ending."""
        self.dag, self.dag_id, self.facts = dag, dag.dag_id, facts
        by_asset = "dataset_triggered" if is_airflow_2() else "asset_triggered"
        kind = {**_RUN_TYPES, "Dataset": by_asset}.get(facts["trigger"], "manual")
        self.run_type = find("airflow.utils.types:DagRunType")(kind)
        # A run that was triggered for a date of the schedule is that date's run, as under `dag.test()`.
        has_schedule = type(dag.timetable).__name__ != "NullTimetable"
        self.external_trigger = kind == "manual" and not (facts.get("standsUntil") and has_schedule)
        self.logical_date = self.execution_date = moment(facts["logicalDate"])
        self.data_interval_start, self.data_interval_end = (moment(facts["dataInterval"][k]) for k in ("start", "end"))
        if getattr(dag, "parent_dag", None):
            # A sub-DAG runs for the interval of the run that it is a part of.
            self.external_trigger, kind = True, "scheduled"
            self.data_interval_start, self.data_interval_end = _interval_from(dag, self.logical_date)
        elif facts["trigger"] == "Pipeline":
            # Airflow gives a run that a task has triggered the interval of a manual one.
            self.external_trigger = True
            self.data_interval_start, self.data_interval_end = dag_timetable(dag).infer_manual_data_interval(
                run_after=self.logical_date
            )
        self.queued_at = moment(facts.get("createdAt") or facts["startedAt"])
        self.start_date, self.end_date = moment(facts.get("startedAt")), moment(facts.get("finishedAt"))
        self.run_after = self.data_interval_end if kind in ("scheduled", "backfill") else self.queued_at
        self.state = find("airflow.utils.state:DagRunState")(_STATES.get(facts["phase"], "running"))
        stamp = (self.logical_date if is_airflow_2() else self.run_after).isoformat()
        carried_over = facts["name"] if "__" in facts["name"] else None
        self.run_id = facts.get("airflowId") or carried_over or f"{kind}__{stamp}"
        self.conf = dict(facts.get("conf", {}))
        self.conf |= {} if CONF in dag.params else self.conf.pop(CONF, {})
        self.partition_key = self.partition_date = self.triggering_user_name = self.note = None
        # The task instance sets this, so that the others can give their XComs.
        self.own: Any = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a DAG run has no {name} in Dagwright, which has no Airflow database")

    def __getstate__(self) -> dict[str, Any]:
        """A virtualenv's operator pickles the run, which must not take the whole context along."""
        return vars(self) | {"own": None}

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state.value}>"

    @property
    def is_backfill(self) -> bool:
        return bool(self.run_type == "backfill")

    def last_run(self, session: Any = None, include_externally_triggered: bool = False) -> DagRun | None:
        """Stands in for `dag.get_last_dagrun`. This run is the latest that its tasks know of."""
        return self if include_externally_triggered or not self.external_trigger else self.get_previous_dagrun()

    def get_dag(self) -> Any:
        return self.dag

    def get_state(self) -> Any:
        return self.state

    def get_previous_dagrun(self, state: Any = None, *more: Any, **named: Any) -> DagRun | None:
        # Airflow 2.8 and later take the run itself first.
        state = (more[0] if more else named.get("state")) if isinstance(state, DagRun) else state
        if "pastRuns" not in self.facts or state not in (None, "success"):
            raise TaskError("Dagwright knows only the run before this one, and the latest that succeeded")
        runs = (DagRun(self.dag, each) for each in self.facts["pastRuns"])
        found = next((each for each in runs if state in (None, each.state)), None)
        if found or not (state and (interval := self.facts.get("previousSuccess"))):
            return found
        # Of a run that is long past, only the interval is known. It cannot have started before that had ended.
        dates = {"logicalDate": interval["start"], "startedAt": interval["end"], "finishedAt": interval["end"]}
        return DagRun(
            self.dag, {"name": "", "trigger": "Schedule", "phase": "Succeeded", "dataInterval": interval, **dates}
        )

    def get_task_instances(self, state: Any = None, *_: Any, **__: Any) -> list[Any]:
        if not self.facts.get("states"):
            raise TaskError("the states of that run's tasks are not known; for this run, add states: true to kwargs")
        every = [
            self._instance(name, entry, index, each)
            for name, entry in sorted(self.facts["states"].items())
            if name in self.dag.task_dict
            for index, each in instances_in(entry)
        ]
        wanted = [state] if isinstance(state, str) else state
        return [each for each in every if not wanted or each.state in wanted]

    def get_task_instance(self, task_id: str, *_: Any, map_index: int = -1, **__: Any) -> Any:
        return next((e for e in self.get_task_instances() if (e.task_id, e.map_index) == (task_id, map_index)), None)

    def _instance(self, name: str, entry: Mapping[str, Any], index: int, state: Any) -> Any:
        if (name, index) == (self.own.task_id, self.own.map_index) and self.own.state == "running":
            return self.own
        state = state_of("UpstreamFailed") if f"{index}/{name}" in self.facts["couldNotRun"] else state
        task, start, end = self.dag.get_task(name), moment(entry.get("startedAt")), moment(entry.get("finishedAt"))
        return SimpleNamespace(
            **{field: getattr(self.own, field) for field in ("dag_id", "run_id", "log_url", "xcom_pull")},
            task=task,
            task_id=name,
            map_index=index,
            state=state,
            current_state=lambda *_, **__: state,
            try_number=entry.get("attempt", 0) - entry.get("deferrals", 0),
            operator=task.task_type,
            execution_date=self.logical_date,
            start_date=start,
            end_date=end,
            duration=start and end and (end - start).total_seconds(),
        )
