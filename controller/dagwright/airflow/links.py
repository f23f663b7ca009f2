"""Translates operators that need Airflow's scheduler or database, and so can run only as native tasks."""

from dagwright.airflow.batch import CONF
from dagwright.airflow.natives import Operator, native, waiting
from dagwright.airflow.source import NotNative, marked, seconds
from dagwright.api.fields import Json

NEED_THE_SCHEDULER = {
    "TriggerDagRunOperator",
    "ExternalTaskSensor",
    "HITLOperator",
    "SubDagOperator",
    "LatestOnlyOperator",
}


@native("TriggerDagRunOperator")
def _trigger(op: Operator) -> Json:
    fields, target = op.fields, op.fields.get("trigger_dag_id")
    if (
        not isinstance(target, str)
        or "{{" in target
        or not isinstance(conf := fields.get("conf") or {}, dict)
        or "$" in conf
    ):
        raise NotNative("its DAG or its conf is not plain")
    declared = op.batch.params_of.get(target)
    if declared is None:
        op.notes.remarks.append((op.task["id"], f"import {target} too, and give it a parameter for each key of conf"))
    params = {name: value for name, value in conf.items() if declared is None or name in declared}
    if rest := {name: value for name, value in conf.items() if name not in params}:
        params[CONF] = rest
    date = fields.get("logical_date") or fields.get("execution_date", {})
    body: Json = {"pipeline": op.batch.name_of(target), "wait": bool(fields.get("wait_for_completion"))}
    body |= {"params": op.templates.value(params)} if params else {}
    if isinstance(date, str) or marked(date, "time"):
        body["logicalDate"] = op.templates.text(date) if isinstance(date, str) else date["text"]
    if body["wait"] and fields.get("allowed_states", ["success"]) != ["success"]:
        op.lose("allowed_states: it succeeds only if the run does")
    return {"runPipeline": body}


@native("ExternalTaskSensor ExternalTaskSensorAsync")
def _external_task(op: Operator) -> Json:
    op.refuse("execution_date_fn", "external_task_group_id")
    fields, target = op.fields, op.fields.get("external_dag_id")
    if not isinstance(target, str) or "{{" in target or "success" not in fields.get("allowed_states", ["success"]):
        raise NotNative("it waits for something other than the success of a named DAG")
    if set(fields.get("allowed_states", ())) - {"success", "skipped"}:
        op.lose("allowed_states: it waits for a success")
    until: Json = {"pipeline": op.batch.name_of(target)} | ({"ifFailed": "Fail"} if fields.get("failed_states") else {})
    if delta := seconds(fields.get("execution_delta")):
        until["logicalDate"] = f"{{{{ logical_date.subtract(seconds={delta:.0f}) }}}}"
    if len(tasks := fields.get("external_task_ids") or []) > 1:
        return {"forEach": tasks} | waiting(op, **until, task="{{ item }}")
    return waiting(op, **until, **({"task": tasks[0]} if tasks else {}))


@native("ExternalTaskMarker")
def _marker(op: Operator) -> Json:
    op.lose("clearing it does not clear the task in the other DAG")
    return {"empty": {}}


@native("ApprovalOperator")
def _approval(op: Operator) -> Json:
    op.refuse("defaults", "assigned_users", "notifiers")
    op.notes.remarks.append((op.task["id"], "a rejection fails it, where Airflow skips what follows"))
    return {"approval": {"message": op.templates.text(op.fields.get("subject", ""))}}
