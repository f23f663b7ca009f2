from datetime import timedelta

import airflow
import pendulum
from airflow import DAG, Dataset
from airflow.operators.empty import EmptyOperator
from airflow.timetables.interval import DeltaDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable

if airflow.__version__.startswith("2."):
    from airflow.datasets import DatasetAlias as Alias
    from airflow.timetables.datasets import DatasetOrTimeSchedule as OrTime
else:
    from airflow.sdk import AssetAlias as Alias
    from airflow.sdk import MultipleCronTriggerTimetable
    from airflow.timetables.assets import AssetOrTimeSchedule as OrTime

orders, rates, stock = Dataset("file:///data/orders"), Dataset("rates"), Dataset("stock")
key = "datasets" if airflow.__version__.startswith("2.") else "assets"
schedules = {
    "one_hour": "0 9-9 * * *",
    "either_day": "0 0 13 * */1",
    "usual_forms": "*/20 9-17 * * MON-FRI",
    "from_1970": DeltaDataIntervalTimetable(timedelta(hours=6)),
    "on_orders": [orders],
    "on_both": orders & rates,
    "on_either": orders | rates,
    "on_a_mix": orders | (rates & stock),
    "on_an_alias": [Alias("later")],
    "or_time": OrTime(timetable=CronTriggerTimetable("0 1 * * *", timezone="Asia/Tokyo"), **{key: [rates]}),
}
if key == "assets":
    schedules["several"] = MultipleCronTriggerTimetable("0 9 * * *", "30 17 * * 1-5", timezone="Europe/London")
for name, schedule in schedules.items():
    with DAG(name, schedule=schedule, start_date=pendulum.datetime(2025, 1, 1, 1), catchup=False):
        EmptyOperator(task_id="a")

with DAG("producer", schedule=None, start_date=pendulum.datetime(2025, 1, 1)):
    EmptyOperator(task_id="a", outlets=[orders])
