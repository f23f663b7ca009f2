"""Gives Airflow 2 real runs and task instances, in a database that is only in memory."""

from __future__ import annotations

import importlib
import json
import sqlite3
from typing import Any

from dagwright.airflow.forking import Json
from dagwright.runner.airflow.setup import find
from dagwright.runner.airflow.xcoms import RETURN_VALUE


class Airflow2:
    def __init__(self, variables: dict[str, str], connections: dict[str, Json]) -> None:
        settings: Any = importlib.import_module("airflow.settings")
        self._models = models = importlib.import_module("airflow.models")
        self.instance_class = models.TaskInstance
        models.import_all_models()
        # Each fork gets its own copy of this database.
        memory, tables = sqlite3.connect(":memory:", check_same_thread=False), models.Base.metadata
        options = {"schema_translate_map": {tables.schema: None}} if tables.schema else {}
        engine = find("sqlalchemy:create_engine")(
            "sqlite://", creator=lambda: memory, poolclass=find("sqlalchemy.pool:StaticPool"), execution_options=options
        )
        settings.Session.remove()
        settings.Session.configure(bind=engine)
        settings.engine = engine
        for table in tables.tables.values():
            engine.execute(find("sqlalchemy.schema:CreateTable")(table, include_foreign_key_constraints=[]))
        self._save(
            find("airflow.models.tasklog:LogTemplate")(filename="", elasticsearch_id=""),
            *(models.Variable(key, value) for key, value in variables.items()),
            *(models.Connection(conn_id, **fields) for conn_id, fields in connections.items()),
        )
        self._run: Any = None
        self._end: Any = None

    def _save(self, *rows: Any) -> None:
        with find("airflow.utils.session:create_session")() as session:
            session.add_all(rows)

    def start(self, dag: Any, kind: str, date: Any, interval: Any, times: tuple[Any, Any]) -> None:
        """Lets the run before succeed, and starts the next. `times` are when that starts and will end."""
        if self._run is not None:
            self._run._state, self._run.end_date = "success", self._end
            self._save(self._run)
        run_id = dag.timetable.generate_run_id(
            run_type=find("airflow.utils.types:DagRunType")(kind), logical_date=date, data_interval=interval
        )
        self._run, self._end = self._models.DagRun(dag.dag_id, run_id, execution_date=date, conf={}), times[1]
        self._run.run_type, self._run.external_trigger, self._run._state = kind, kind == "manual", "running"
        self._run.data_interval_start, self._run.data_interval_end = interval
        self._run.start_date, self._run.dag = times[0], dag
        self._save(self._run)

    def keep(self, xcoms: dict[str, dict[int, Json]]) -> None:
        """Makes these the only XComs."""
        xcom, lengths, run = self._models.XCom, find("airflow.models.taskmap:TaskMap"), self._run
        with find("airflow.utils.session:create_session")() as session:
            session.query(xcom).delete()
            session.query(lengths).delete()
            for task_id, index, pushed in ((name, *each) for name in xcoms for each in xcoms[name].items()):
                place = {"dag_id": run.dag_id, "task_id": task_id, "run_id": run.run_id, "map_index": index}
                for key, value in pushed.items():
                    session.add(xcom(dag_run_id=run.id, key=key, value=json.dumps(value).encode(), **place))
                if isinstance(result := pushed.get(RETURN_VALUE), (list, dict)):
                    session.add(lengths(length=len(result), keys=None, **place))

    def instance(self, task: Any, index: int, count: int) -> tuple[Any, Any]:
        """Returns a task instance and its context."""
        instance = self.instance_class(task, run_id=self._run.run_id, map_index=index, state="running")
        find("sqlalchemy.orm.attributes:set_committed_value")(instance, "dag_run", self._run)
        instance.try_number = 1
        instance.start_date = find("airflow.utils.timezone:utcnow")()
        return instance, instance.get_template_context(ignore_param_exceptions=False)
