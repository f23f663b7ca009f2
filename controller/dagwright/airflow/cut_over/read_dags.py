"""Reads DAGs and their runs from Airflow's database, and pauses them. This runs in the user's Python."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from dagwright.airflow.cut_over.read_schedule import schedule_in

Json = dict[str, Any]
# This event in Airflow's audit log tells a DAG that was paused here from one that its owner has paused.
_PAUSED_HERE = "dagwright_cut_over"
_ENDED = ("success", "failed")
_MOST_RUNS = 1000
_RUNS_WITH_ALL_XCOMS = 32


def _asset_names(kind: str, text: str) -> list[str]:
    if kind.endswith("alias"):
        return [f"alias {text}"]
    # Airflow 3 gives an asset's name and URI as JSON, and a consumer may refer to either.
    return list(json.loads(text).values()) if kind == "asset" and text.startswith("{") else [text]


def _stamp(moment: Any) -> str | None:
    return None if moment is None else str(moment.isoformat())


class Dags:
    def __init__(self, session: Any) -> None:
        def model(module: str, name: str) -> Any:
            return getattr(import_module(f"airflow.models.{module}"), name)

        self._session, self._is_2 = session, import_module("airflow").__version__.startswith("2.")
        self._dag, self._run, self._log = model("dag", "DagModel"), model("dagrun", "DagRun"), model("log", "Log")
        self._task = model("taskinstance", "TaskInstance")
        self._serialized = model("serialized_dag", "SerializedDagModel")
        self._xcom = model("xcom", "BaseXCom" if self._is_2 else "XComModel")
        self._asset, self._event, self._queue = (
            model("dataset", f"Dataset{name}") if self._is_2 else model("asset", f"Asset{name}")
            for name in ("Model", "Event", "DagRunQueue")
        )
        self._func = import_module("sqlalchemy").func
        self._date = (
            self._run.execution_date if self._is_2 else self._func.coalesce(self._run.logical_date, self._run.run_after)
        )

    def _paused_here_at(self, dag: str) -> str | None:
        log, run, query = self._log, self._run, self._session.query
        at = query(self._func.max(log.dttm)).filter(log.dag_id == dag, log.event == _PAUSED_HERE).scalar()
        went_on = at and query(run.id).filter(run.dag_id == dag, run.state.in_(_ENDED), run.start_date > at).first()
        return None if went_on else _stamp(at)

    def _links(self, dag: str) -> Json:
        row = self._serialized.get(dag, session=self._session)
        data = row.data["dag"] if row else {}
        links: Json = {"waits_for": [], "triggers": [], "consumes": [], "produces": []}
        for link in data.get("dag_dependencies", ()):
            if (kind := link["dependency_type"]) == "sensor":
                links["waits_for"].append(str(link["source"]))
            elif kind == "trigger":
                links["triggers"].append(str(link["target"]))
            else:
                side = "produces" if link["source"] == dag else "consumes"
                links[side] += _asset_names(kind, link["dependency_id"])
        kind = (data.get("timetable") or {}).get("__type", "").rpartition(".")[2]
        return {**links, "timetable": kind, "schedule": schedule_in(data) if data else None}

    def survey(self) -> Json:
        """Describes each DAG that still has a file."""
        exists = self._dag.is_active if self._is_2 else ~self._dag.is_stale
        found = {
            row.dag_id: {
                "is_paused": bool(row.is_paused),
                "file": row.fileloc or "",
                "has_next_run": row.next_dagrun is not None,
                "paused_here_at": self._paused_here_at(row.dag_id) if row.is_paused else None,
                **self._links(row.dag_id),
            }
            for row in self._session.query(self._dag).filter(exists).all()
        }
        # Only the events tell which assets a task has updated through an alias.
        event, asset = self._event, self._asset
        updated = self._session.query(event.source_dag_id, asset.uri, asset.uri if self._is_2 else asset.name)
        link = asset.id == (event.dataset_id if self._is_2 else event.asset_id)
        for dag, *names in updated.select_from(event).join(asset, link).distinct():
            if dag in found:
                found[dag]["produces"] += names
        return found

    def _busy_with(self, dag: str, is_paused: bool) -> str | None:
        """Says what a pause would cut short. The newest scheduled runs do not count until a task of theirs begins."""
        run, task, query = self._run, self._task, self._session.query
        ended = query(self._date).filter(run.dag_id == dag, run.state.in_(_ENDED), run.run_type == "scheduled")
        latest = ended.order_by(self._date.desc()).first()
        live = query(run.run_id, run.run_type, self._date).filter(run.dag_id == dag, run.state.notin_(_ENDED))
        for run_id, kind, date in live.all():
            states = query(task.state).filter(task.dag_id == dag, task.run_id == run_id).distinct()
            # A task of a paused DAG never gets past "scheduled".
            has_begun = {state for (state,) in states} - {None, "scheduled" if is_paused else None}
            if has_begun or kind != "scheduled" or (latest and date < latest[0]):
                return f"its run {run_id} has not ended"
        return None

    def busy(self, dags: list[str]) -> dict[str, str]:
        paused = {dag for (dag,) in self._session.query(self._dag.dag_id).filter(self._dag.is_paused)}
        return {dag: reason for dag in dags if (reason := self._busy_with(dag, dag in paused))}

    def pause(self, dags: list[str]) -> bool:
        """Pauses all of these DAGs if none is busy, and else none. Airflow would leave a paused DAG's runs half done.

        The scheduler locks a DAG's row while it makes a run, so the update waits for any run that is being made.
        """
        session, model = self._session, self._dag
        active = [dag for (dag,) in session.query(model.dag_id).filter(model.dag_id.in_(dags), ~model.is_paused)]
        rows = session.query(model).filter(model.dag_id.in_(active))
        rows.update({"is_paused": True}, synchronize_session=False)
        if any(self._busy_with(dag, dag not in active) for dag in dags):
            session.rollback()
            return False
        session.add_all(entries := [self._log(_PAUSED_HERE, dag_id=dag) for dag in active])
        session.commit()
        # A task may have begun between that look and the commit. None can begin from now on.
        if any(self._busy_with(dag, False) for dag in active):
            rows.update({"is_paused": False}, synchronize_session=False)
            for entry in entries:
                session.delete(entry)
            session.commit()
            return False
        return True

    def _pending(self, dag: str) -> list[Json]:
        """Returns the assets whose updates have yet to start a run of the DAG."""
        asset, queue = self._asset, self._queue
        rows = self._session.query(asset.uri, asset.uri if self._is_2 else asset.name).select_from(queue)
        rows = rows.join(asset, asset.id == (queue.dataset_id if self._is_2 else queue.asset_id))
        return [{"uri": uri, "name": name} for uri, name in rows.filter(queue.target_dag_id == dag)]

    def history(self, dag: str) -> Json:
        """Returns the DAG's latest runs, oldest first, each with the states that the instances of each task have."""
        run, task, query = self._run, self._task, self._session.query
        newest = query(run, self._date).filter(run.dag_id == dag).order_by(self._date.desc(), run.id.desc())
        rows = newest.limit(_MOST_RUNS).all()
        is_cut_short = len(rows) == _MOST_RUNS
        # The schedule's place must be among them, however many other runs came later.
        placed = newest.filter(run.run_type.in_(("scheduled", "backfill")), run.state.in_(_ENDED)).first()
        rows += [placed] if placed and placed[0].id not in {row.id for row, _ in rows} else []
        states: Json = defaultdict(lambda: defaultdict(list))
        for first in range(0, len(rows), 500):
            ids = [row.run_id for row, _ in rows[first : first + 500]]
            instances = query(task.run_id, task.task_id, task.state).filter(task.dag_id == dag, task.run_id.in_(ids))
            for run_id, name, state in instances.distinct():
                states[run_id][name].append(state)
        runs = [
            {
                "id": row.run_id,
                "kind": row.run_type,
                "state": row.state,
                "date": _stamp(date),
                "is_dated": self._is_2 or row.logical_date is not None,
                "start": _stamp(row.data_interval_start),
                "end": _stamp(row.data_interval_end),
                "started_at": _stamp(row.start_date),
                "ended_at": _stamp(row.end_date),
                "tasks": states[row.run_id],
            }
            for row, date in reversed(rows)
        ]
        return {
            "runs": runs,
            "known_from": _stamp(rows[_MOST_RUNS - 1][1]) if is_cut_short else None,
            "paused_here_at": self._paused_here_at(dag),
            "pending": self._pending(dag),
        }

    def _values(self, dag: str, run_id: str, wanted: set[tuple[str, int]]) -> Iterator[Json]:
        xcom, found = self._xcom, defaultdict[tuple[str, int], Json](dict)
        rows = self._session.query(xcom.task_id, xcom.map_index, xcom.key, xcom.value)
        of_tasks = xcom.task_id.in_({task for task, _ in wanted})
        for task, index, key, value in rows.filter(xcom.dag_id == dag, xcom.run_id == run_id, of_tasks):
            if (task, index) in wanted:
                found[task, index][key] = value
        for (task, index), values in found.items():
            try:
                xcoms = {key: json.loads(raw or "null") for key, raw in values.items()} if self._is_2 else values
            except ValueError:
                # They were pickled.
                xcoms = None
            yield {"task": task, "map_index": index, "run": run_id, "xcoms": xcoms}

    def xcoms(self, dag: str) -> list[Json]:
        """Returns the XComs of the latest runs, and the latest value of each XCom however old it is."""
        xcom, run = self._xcom, self._run
        keys = self._session.query(xcom.run_id, self._date, xcom.task_id, xcom.map_index, xcom.key).select_from(xcom)
        keys = keys.join(run, run.id == xcom.dag_run_id).filter(xcom.dag_id == dag).order_by(self._date.desc())
        dates, wanted, seen = dict[str, Any](), defaultdict(set), set()
        for run_id, date, task, index, key in keys.all():
            dates[run_id] = date
            if len(dates) <= _RUNS_WITH_ALL_XCOMS or (task, index, key) not in seen:
                wanted[run_id].add((task, index))
            seen.add((task, index, key))
        return [
            {**record, "date": _stamp(dates[run_id])}
            for run_id, instances in wanted.items()
            for record in self._values(dag, run_id, instances)
        ]
