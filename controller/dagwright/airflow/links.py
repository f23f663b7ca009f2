"""Translates the operators that reach another DAG or a person."""

from typing import Any

from dagwright.airflow.natives import Operator, native
from dagwright.airflow.source import NotNative
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import CONF

# These cannot run as their own class, as only Airflow's scheduler or web server can end them.
NEED_THE_SCHEDULER = {"HITLOperator", "SubDagOperator"}


def _fits(value: Any, param: Json) -> bool:
    """Returns whether the param plainly takes the value as it is. Airflow asks for no type unless one is declared."""
    is_plain = param.keys() <= {"default", "description"} and "default" in param
    return is_plain and type(value) is type(param["default"]) and not (isinstance(value, dict) and "$" in value)


@native("TriggerDagRunOperator", "trigger_dag_id conf wait_for_completion poke_interval deferrable")
def _trigger(op: Operator) -> Json:
    op.refuse_if_read()
    op.refuse_inexact("conf")
    fields, target, conf = op.fields, op.fields.get("trigger_dag_id"), op.fields.get("conf", {})
    if not isinstance(target, str) or (declared := op.batch.params_of.get(target)) is None:
        raise NotNative("the DAG that it triggers is not in this import")
    if not isinstance(conf, dict) or "$" in conf or any("{{" in key for key in conf):
        raise NotNative("its conf is not a plain map")
    if waits := bool(fields.get("wait_for_completion")):
        # A retry would go on with the same run, and a timeout would cancel it.
        op.refuse("retries", "execution_timeout")
    if not all(_fits(value, declared[name]) for name, value in conf.items() if name in declared):
        raise NotNative("its conf may not fit the params of the DAG that it triggers")
    values = {name: op.templates.value(value) for name, value in conf.items()}
    params = {name: value for name, value in values.items() if name in declared}
    params |= {CONF: rest} if (rest := {name: value for name, value in values.items() if name not in declared}) else {}
    return {
        "runPipeline": {"pipeline": op.batch.name_of(target), "wait": waits} | ({"params": params} if params else {})
    }


@native("ExternalTaskMarker", "external_dag_id external_task_id execution_date logical_date recursion_depth")
def _marker(op: Operator) -> Json:
    op.lose("clearing it does not clear the task in the other DAG")
    return {"empty": {}}


@native("ApprovalOperator", "subject body options fail_on_reject")
def _approval(op: Operator) -> Json:
    op.refuse_if_read()
    op.refuse("execution_timeout")
    if not op.fields.get("fail_on_reject"):
        op.lose("a rejection fails it, where Airflow skips what follows")
    parts = (op.templates.text(op.fields[name]) for name in ("subject", "body") if op.fields.get(name))
    return {"approval": {"message": "\n\n".join(parts)}}
