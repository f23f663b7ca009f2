"""Tasks that defer, are rescheduled, or wait for another DAG."""

from datetime import UTC, datetime, timedelta

import watchers
from airflow import DAG
from airflow.exceptions import AirflowRescheduleException
from airflow.models import BaseOperator, Variable
from airflow.operators.empty import EmptyOperator
from airflow.operators.latest_only import LatestOnlyOperator
from airflow.sensors.base import BaseSensorOperator
from airflow.sensors.external_task import ExternalTaskSensor
from airflow.triggers.base import StartTriggerArgs
from airflow.triggers.temporal import TimeDeltaTrigger
from watchers import note, noted

DAY = datetime(2025, 1, 1, tzinfo=UTC)


class Defers(BaseOperator):
    def __init__(self, trigger, timeout=None, rounds=1, **kwargs):
        super().__init__(**kwargs)
        self.trigger, self.timeout, self.rounds = trigger, timeout and timedelta(seconds=timeout), rounds

    def execute(self, context):
        note("execute")
        context["ti"].xcom_push("job", 7)
        self.defer(trigger=self.trigger(), method_name="done", kwargs={"day": DAY, "turn": 1}, timeout=self.timeout)

    def done(self, context, event, day, turn):
        note("done")
        if turn < self.rounds:
            self.defer(trigger=self.trigger(), method_name="done", kwargs={"day": day, "turn": turn + 1})
        return [day == DAY, "moment" if isinstance(event, datetime) else event]


class StartsDeferred(Defers):
    start_from_trigger = True
    start_trigger_args = StartTriggerArgs("watchers.Polls", "done", {"looks": 2}, {"day": DAY, "turn": 1})


class Pokes(BaseSensorOperator):
    def poke(self, context):
        note("poke")
        return noted("poke") == 3


class Reschedules(BaseOperator):
    def execute(self, context):
        note("execute")
        if noted("execute") == 1:
            raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=3))


class Newest(LatestOnlyOperator):
    pass


class Waits(ExternalTaskSensor):
    def __init__(self, other="up", **kwargs):
        super().__init__(external_dag_id=other, **{"poke_interval": 600, **kwargs})


with DAG("waits", start_date=DAY, schedule="@daily"):
    Defers(trigger=lambda: watchers.Polls(looks=3), task_id="polls", pre_execute=lambda _: note("before"))
    Defers(trigger=lambda: watchers.Polls(looks=3, every=0.1), task_id="quick")
    Defers(trigger=lambda: TimeDeltaTrigger(timedelta(seconds=6)), task_id="twice", rounds=2)
    Defers(trigger=lambda: TimeDeltaTrigger(timedelta(seconds=7)), task_id="too_late", timeout=6)
    Defers(trigger=lambda: watchers.Polls(looks=9), task_id="times_out", timeout=7)
    Defers(trigger=lambda: watchers.Polls(looks=9), task_id="overdue", execution_timeout=timedelta(seconds=7))
    Defers(trigger=lambda: watchers.Polls(looks=2, api_token="hunter2"), task_id="named_secret")
    Defers(trigger=lambda: watchers.Polls(looks=2, text=Variable.get("db_password")), task_id="read_secret")
    Defers(trigger=lambda: TimeDeltaTrigger(timedelta(hours=1)), task_id="an_hour")
    Defers(trigger=lambda: watchers.SleepsFirst(seconds=3600), task_id="sleeps_an_hour")
    Defers(trigger=lambda: watchers.Remembers(seen=[]), task_id="remembers")
    for kind in (watchers.SleepsFirst, watchers.Compares, watchers.Counts, watchers.Breaks):
        Defers(trigger=kind, task_id=kind.__name__.lower())
    for how in ("success", "skipped", "failed"):
        Defers(trigger=lambda how=how: watchers.Ends(how=how), task_id=f"ends_{how}")
    StartsDeferred(trigger=None, task_id="starts_deferred")

    Pokes(task_id="pokes", mode="reschedule", poke_interval=5, execution_timeout=timedelta(seconds=9))
    Pokes(task_id="gives_up", mode="reschedule", poke_interval=5, timeout=4)
    Pokes(task_id="soft", mode="reschedule", poke_interval=5, timeout=4, soft_fail=True)
    Pokes(task_id="backs_off", mode="reschedule", poke_interval=1000, exponential_backoff=True)
    Reschedules(task_id="reschedules")
    Newest(task_id="newest") >> EmptyOperator(task_id="after")

    Waits(task_id="run")
    Waits(task_id="done", external_task_ids=["done", "packed"])
    Waits(task_id="one_running", external_task_ids=["done", "busy"])
    Waits(task_id="skip_waits", external_task_id="gone")
    Waits(task_id="skip_fails", external_task_id="gone", failed_states=["failed", "skipped"])
    Waits(task_id="skip_passes", external_task_id="gone", allowed_states=["success", "skipped"])
    Waits(task_id="skip_skips", external_task_id="gone", skipped_states=["skipped"])
    Waits(task_id="mapped", external_task_id="each")
    Waits(task_id="item_failed", external_task_id="some", failed_states=["failed"])
    Waits(task_id="group", external_task_group_id="load")
    Waits(task_id="listed_group", external_task_group_id="loose")
    Waits(task_id="pruned", external_task_id="done", execution_date_fn=lambda d: [d - timedelta(n) for n in (0, 2, 3)])
    Waits(task_id="between_ticks", execution_delta=timedelta(hours=60))
    Waits(task_id="no_task", external_task_id="typo", check_existence=True)
    Waits(task_id="deferred", external_task_id="done", deferrable=True)
    Waits(task_id="deferred_waits", external_task_id="busy", deferrable=True)
    Waits(task_id="waits_too_long", poke_interval=5, timeout=4)
    Waits(task_id="waits_overdue", execution_timeout=timedelta(seconds=4))
    for version in ("v1", "v2", "down", "refuses"):
        Waits(other="old", task_id=f"old_{version}", external_task_ids=["done", "each"])
    Waits(other="old", task_id="old_none")
