"""Gives a new Airflow database the DAGs of its folder, and the past that is described on standard input."""

import json
import sys
from datetime import datetime, timedelta

from airflow import __version__
from airflow.cli.cli_parser import get_parser
from airflow.models import Connection, DagModel, DagRun, Pool, TaskInstance, Variable, xcom
from airflow.utils.session import create_session

IS_2 = __version__.startswith("2.")
past = json.load(sys.stdin)
for words in (["db", "migrate"], ["dags", "reserialize"]):
    arguments = get_parser().parse_args(words)
    arguments.func(arguments)

with create_session() as session:
    session.add_all(Connection(conn_id=name, **fields) for name, fields in past["connections"].items())
    session.add_all(Variable(key=name, val=value) for name, value in past["variables"].items())
    session.add_all(Pool(pool=name, slots=slots, include_deferred=False) for name, slots in past["pools"].items())
    session.query(DagModel).filter(DagModel.dag_id != "resting").update({"is_paused": False}, synchronize_session=False)
    for number, (dag, day, state, tasks) in enumerate(past["runs"], 1):
        date = datetime.fromisoformat(day)
        end, ids = date + timedelta(days=1), {"dag_id": dag, "run_id": f"scheduled__{day}"}
        dates = {"execution_date": date} if IS_2 else {"logical_date": date, "run_after": end}
        dates |= {"data_interval_start": date, "data_interval_end": end, "start_date": end + timedelta(seconds=5)}
        dates |= {"end_date": end + timedelta(minutes=1)} if state in ("success", "failed") else {}
        session.execute(DagRun.__table__.insert().values(id=number, state=state, run_type="scheduled", **ids, **dates))
        for task, task_state in tasks.items():
            instance = {"task_id": task, "map_index": -1, **ids}
            session.execute(TaskInstance.__table__.insert().values(state=task_state, pool="default_pool", **instance))
            if task_state == "success":
                value = json.dumps({"day": day}).encode() if IS_2 else {"day": day}
                table = (xcom.BaseXCom if IS_2 else xcom.XComModel).__table__
                session.execute(table.insert().values(dag_run_id=number, key="return_value", value=value, **instance))
