"""Lets TriggerDagRunOperator create a PipelineRun, and wait for it with no pod."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from dagwright.runner.airflow.classes import exception
from dagwright.runner.airflow.names import CONF, GROUP, RUN_ID
from dagwright.runner.airflow.namespace import Json, Refused, namespace
from dagwright.runner.airflow.other_runs import (
    PIPELINE,
    annotation,
    date_of,
    from_manifest,
    pipeline_of,
    runs_for,
    runs_of,
    to_the_second,
)
from dagwright.runner.airflow.pauses import SHORT_SECONDS, UNBROKEN, Poller, tell
from dagwright.runner.airflow.setup import is_airflow_2
from dagwright.runner.naming import digest, label_value, slug
from dagwright.runner.protocol import Fail, TaskError

# This annotation tells which try of which task made a run, so that the same try never makes a second one.
_MADE_BY = f"{GROUP}/triggered-by"


def params_for(conf: Mapping[str, Any], declared: Mapping[str, Any]) -> tuple[Json, list[str]]:
    """Returns a run's parameters for this conf, and the keys that the Pipeline has no place for."""
    has_conf = declared.get(CONF, {}).get("default") == {}
    own = {name: value for name, value in conf.items() if name in declared and not (has_conf and name == CONF)}
    rest = {name: value for name, value in conf.items() if name not in own}
    return (own | {CONF: rest}, []) if has_conf and rest else (own, sorted(rest))


class _Trigger:
    def __init__(self, task: Any, ti: Any) -> None:
        self._task, self._ti = task, ti
        self._defers = bool(getattr(task, "deferrable", False) or getattr(task, "_defer", False))
        # The run's status has this, so it must hold no conf.
        self._state: dict[str, Any] = ti.resume.setdefault("triggered", {})

    @cached_property
    def _token(self) -> str:
        ti = self._ti
        own = namespace().get("pipelineruns", ti.run_name) or {"metadata": {}}
        return digest(own["metadata"].get("uid"), ti.task_id, ti.map_index, ti.try_number, length=20)

    @cached_property
    def _account(self) -> str:
        """The chart's admission policy may demand a name on each run and request."""
        review = namespace().request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return str(review["status"]["userInfo"]["username"])

    def _pipeline(self, dag_id: str) -> Json:
        if (pipeline := pipeline_of(dag_id)) is None:
            raise TaskError(f"no Pipeline here was imported from the DAG {dag_id}")
        return pipeline

    def get_dag(self, dag_id: str) -> Any:
        pipeline = self._pipeline(dag_id)
        is_held = (annotation(pipeline, f"{GROUP}/paused") or "false").lower() != "false"
        return SimpleNamespace(dag_id=dag_id, is_paused=is_held or pipeline["spec"].get("paused") is True)

    def _create(self, pipeline: Json, run_id: str, date: datetime | None, conf: Any) -> Json:
        conf, target = (
            json.loads((conf if isinstance(conf, str) else json.dumps(conf)) or "{}") or {},
            pipeline["metadata"]["name"],
        )
        if self._ti.holds_secret(json.dumps(conf)):
            raise Fail("conf holds a secret, which would show in the run; have the other DAG read it instead")
        params, unread = params_for(conf, pipeline["spec"].get("params", {}))
        if unread:
            print(f"no task of {target} reads these keys of conf: {', '.join(unread)}", flush=True)
        name = f"{slug(target, 46)}-{digest(target, run_id, length=16)}"
        comment = getattr(self._task, "note", None) or f"{self._ti.task_id} of {self._ti.run_name} triggers it"
        spec = {"pipeline": target, "params": params, "by": self._account, "comment": comment[:300]}
        manifest = {
            "apiVersion": f"{GROUP}/v1alpha1",
            "kind": "PipelineRun",
            "metadata": {
                "name": name,
                "labels": {PIPELINE: label_value(target), f"{GROUP}/trigger": "pipeline"},
                "annotations": {RUN_ID: run_id, _MADE_BY: self._token},
            },
            "spec": spec | ({"logicalDate": date.isoformat()} if date else {}),
        }
        try:
            return namespace().request("POST", namespace().path("pipelineruns"), manifest)
        except Refused as refusal:
            if refusal.code != 409:
                raise
        return self._read(name)

    def _read(self, name: str) -> Json:
        if (run := namespace().get("pipelineruns", name)) is None:
            raise TaskError(f"the run {name} was deleted")
        return run

    def _clear(self, run: Json) -> None:
        name, request = run["metadata"]["name"], {"id": f"reset-{self._token}", "action": "Clear", "latest": True}
        while request["id"] not in [each["id"] for each in run["spec"].get("requests", ())]:
            requests = [*run["spec"].get("requests", ()), request | {"by": self._account}]
            version = {"resourceVersion": run["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "spec": {"requests": requests}}
            try:
                namespace().request(
                    "PATCH", namespace().path("pipelineruns", name), patch, "application/merge-patch+json"
                )
            except Refused as refusal:
                if refusal.code != 409:
                    raise
            run = self._read(name)
        print(f"clearing the run {name}", flush=True)
        while (answer := self._read(name).get("status", {}).get("requests", {}).get(request["id"])) is None:
            time.sleep(1)
        if answer.lower().startswith("refused"):
            raise TaskError(f"the clear of the run {name} was {answer}")

    def _already_exists(self, what: str) -> Exception:
        skips = getattr(self._task, "skip_when_already_exists", False)
        # Airflow 3 does not retry the task.
        kind = "AirflowSkipException" if skips else "AirflowException" if is_airflow_2() else "AirflowFailException"
        error: Exception = exception(kind)(f"{self._task.trigger_dag_id} already has {what}")
        return error

    def start(self, dag_id: str, run_id: str, conf: Any, execution_date: datetime | None, **_: Any) -> Any:
        """Stands in for Airflow's `trigger_dag`. A run that has this id or this date is not made again."""
        task, pipeline, resets = self._task, self._pipeline(dag_id), self._task.reset_dag_run
        is_dated = any(isinstance(vars(task).get(name), (str, datetime)) for name in ("logical_date", "execution_date"))
        date = to_the_second(execution_date) if is_dated and execution_date else None
        same = (run for run in runs_of(pipeline) if from_manifest(run).id == run_id or (date and date_of(run) == date))
        if (run := next(same, None)) is None:
            if date and not resets and any(runs_for(pipeline, [date])):
                raise self._already_exists(f"had a run for {date.isoformat()}")
            run = self._create(pipeline, run_id, date, conf)
        if annotation(run, _MADE_BY) != self._token:
            if not resets:
                raise self._already_exists(f"the run {run['metadata']['name']} with that id or date")
            self._clear(run)
        print(f"triggered the run {run['metadata']['name']}", flush=True)
        self._state.update(name=run["metadata"]["name"], since=time.time())
        date = date_of(run)
        return SimpleNamespace(dag_id=dag_id, run_id=from_manifest(run).id, logical_date=date, execution_date=date)

    def _current(self) -> tuple[str, str, datetime | None]:
        """Returns the id, the state and the date of the run that was started."""
        manifest = self._read(self._state["name"])
        run, status = from_manifest(manifest), manifest.get("status", {})
        why = f": {status['message']}" if status.get("phase") == "Queued" and "message" in status else ""
        tell(self._ti, f"{run.where} ({run.state}{why})")
        return run.id, run.state, date_of(manifest)

    def wait(self, context: Any, *, holds_pod: bool = False) -> Any:
        task, poller = self._task, Poller(self._ti, self._state["since"])
        self._ti.resume[UNBROKEN] = True
        while (now := self._current())[1] not in (*task.failed_states, *task.allowed_states):
            (time.sleep if holds_pod else poller.sleep)(
                min(task.poke_interval, SHORT_SECONDS) if holds_pod else task.poke_interval
            )
        run_id, state, date = now
        self._state["state"] = state
        if not self._defers:
            return self.judge()
        data = {"dag_id": task.trigger_dag_id, "run_ids": [run_id], "execution_dates": [date], run_id: state}
        return task.execute_complete(context, event=("DagStateTrigger", data))

    def judge(self, *_: Any, **__: Any) -> None:
        if (state := self._state["state"]) in self._task.failed_states:
            raise exception("AirflowException")(f"{self._task.trigger_dag_id} failed with failed state {state}")

    def adapt_to_2(self, base: Any) -> None:
        task, execute = self._task, base.execute
        # What a subclass does after the wait cannot be reached from a later pod.
        holds_pod = type(task).execute is not execute and not self._defers

        def trigger_and_wait(_: Any, context: Any) -> Any:
            waits, task.wait_for_completion = task.wait_for_completion, False
            execute(task, context)
            task.wait_for_completion = waits
            return self.wait(context, holds_pod=holds_pod) if waits else None

        vars(sys.modules[base.__module__])["trigger_dag"], base.execute = self.start, trigger_and_wait
        vars(sys.modules[base.__module__])["DagModel"] = SimpleNamespace(get_current=self.get_dag)

    def adapt_to_3(self) -> None:
        task, execute = self._task, self._task.execute

        def trigger_and_wait(context: Any) -> Any:
            try:
                return execute(context)
            except exception("DagRunTriggerException") as error:
                asked = error
            if (after := getattr(asked, "run_after", None)) and after.timestamp() > time.time():
                raise Fail("run_after: a run cannot be created to start later; put a DateTimeSensor before this task")
            self.start(asked.trigger_dag_id, asked.dag_run_id, asked.conf, asked.logical_date)
            self._ti.xcom_push("trigger_run_id", asked.dag_run_id)
            return self.wait(context) if asked.wait_for_completion else None

        vars(task).update(execute=trigger_and_wait, durable=False)
        self._ti.get_dag = self.get_dag


def adapt(task: Any, ti: Any, base: Any) -> None:
    if namespace().is_local:
        raise Fail("this task triggers another DAG, so it needs a cluster; stand in for it with --mock")
    trigger = _Trigger(task, ti)
    base.execute_complete = trigger.judge
    if ti.resume["triggered"]:
        vars(task)["execute"] = trigger.wait
    elif is_airflow_2():
        trigger.adapt_to_2(base)
    else:
        trigger.adapt_to_3()
