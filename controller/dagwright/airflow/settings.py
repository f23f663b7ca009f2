"""Translates the settings that every operator has: retries, timeouts, pools, callbacks and the like."""

from inspect import cleandoc

from dagwright.airflow.batch import object_name
from dagwright.airflow.natives import duration, mail_connection, recipients
from dagwright.airflow.report import Notes
from dagwright.airflow.source import Source
from dagwright.api.fields import Json

_RULES = {"dummy": "always", "none_failed_or_skipped": "none_failed_min_one_success"}
_NOT_KEPT = {
    "inlets": "its inlets, as there are no assets",
    "outlets": "its outlets, as there are no assets",
    "executor_config": "executor_config; give the task resources or a podTemplate",
    "run_as_user": "run_as_user",
    "retry_policy": "retry_policy; every failure is retried",
    "resources": "resources; give the task Kubernetes' own",
}
_OF_A_DAG = {
    "sla_miss_callback": "sla_miss_callback; add a `late` callback",
    "deadline": "its deadline alert; set lateAfter and a `late` callback",
    "access_control": "access_control; use Kubernetes' RBAC",
    "fail_stop": "fail_stop; other tasks go on after a failure",
    "fail_fast": "fail_fast; other tasks go on after a failure",
    "max_consecutive_failed_dag_runs": "max_consecutive_failed_dag_runs; it is never paused by itself",
}


def in_airflow(callback: str) -> Json:
    return {"extends": "airflow", "python": {"kwargs": {"callback": callback, "error": "{{ error }}"}}}


def _callbacks(task: Json, notes: Notes) -> Json:
    fields, found = task["fields"], {}
    for event in ("failure", "retry", "success"):
        mails = event != "success" and fields.get("email") and fields.get(f"email_on_{event}")
        mails = mails and (event == "failure" or fields.get("retries"))
        if fields.get(name := f"on_{event}_callback"):
            found[event] = in_airflow(name)
            notes.lost += [(task["id"], f"email_on_{event}, as {name} takes its place")] * bool(mails)
        elif mails:
            text = {
                "title": f"{{{{ pipeline }}}}: {event} of {{{{ task }}}} for {{{{ ds }}}}",
                "message": "{{ error }}\n{{ run_url }}",
            }
            found[event] = {"notify": {"connection": mail_connection(notes), "to": recipients(fields["email"])} | text}
    return found


def _retries(fields: Json) -> Json:
    if not fields.get("retries"):
        return {}
    found: Json = {"retries": fields["retries"], "retryDelay": duration(fields.get("retry_delay", 300))}
    if (factor := fields.get("retry_exponential_backoff")) and (factor is True or factor > 1):
        found["retryBackoff"] = 2 if factor is True else factor
        found |= {"maxRetryDelay": duration(fields["max_retry_delay"])} if fields.get("max_retry_delay") else {}
    return found


def _priority(source: Source, name: str) -> int:
    def weight(each: str) -> int:
        return int(source.tasks[each]["fields"].get("priority_weight", 1))

    rule = str(source.tasks[name]["fields"].get("weight_rule")).lower()
    others = (
        source.ancestors[name]
        if "upstream" in rule
        else [each for each, above in source.ancestors.items() if name in above]
    )
    return weight(name) + sum(map(weight, () if "absolute" in rule else others))


def settings_of(source: Source, task: Json, notes: Notes) -> Json:
    name, fields = task["id"], task["fields"]
    notes.lost += [(name, reason) for field, reason in _NOT_KEPT.items() if fields.get(field)]
    if fields.get("pool_slots", 1) != 1:
        notes.lost.append((name, "pool_slots; it takes one slot"))
    if (
        task["expand"] is None
        and fields.get("max_active_tis_per_dag")
        and source.dag["fields"].get("max_active_runs") != 1
    ):
        notes.lost.append((name, "max_active_tis_per_dag; give the task a Pool of its own"))
    if fields.get("is_teardown") and any(source.tasks[each]["fields"].get("is_setup") for each in task["upstream"]):
        notes.lost.append((name, "a teardown runs even if its setup did not succeed"))
    if fields.get("queue", "default") != "default":
        notes.remarks.append((name, "there are no queues; a podTemplate can choose nodes"))
    if pool := fields.get("pool", "default_pool").replace("default_pool", ""):
        notes.needs[f"Pool {object_name(pool)}"].add(f"as many slots as {pool} has")
    rule = _RULES.get(rule := fields.get("trigger_rule", "all_success"), rule)
    found = {
        "triggerRule": rule != "all_success" and rule,
        "allowFailure": fields.get("is_teardown") and not fields.get("on_failure_fail_dagrun"),
        **_retries(fields),
        "timeout": fields.get("execution_timeout") and duration(fields["execution_timeout"]),
        "lateAfter": fields.get("sla") and duration(fields["sla"]),
        "dependsOnPast": fields.get("depends_on_past"),
        "waitForDownstream": fields.get("wait_for_downstream"),
        "pool": pool and object_name(pool),
        "priority": source.has_weights and _priority(source, name),
        "callbacks": _callbacks(task, notes),
    }
    return {key: value for key, value in found.items() if value}


def dag_settings(source: Source, notes: Notes) -> Json:
    fields = source.dag["fields"]
    notes.lost += [("", reason) for field, reason in _OF_A_DAG.items() if fields.get(field)]
    documented = (
        (name, task["fields"].get("doc_md") or task["fields"].get("doc")) for name, task in source.tasks.items()
    )
    docs = [
        fields.get("description"),
        fields.get("doc_md"),
        *(f"### {name}\n\n{cleandoc(doc)}" for name, doc in documented if doc),
    ]
    found = {
        "description": "\n\n".join(cleandoc(doc) for doc in docs if doc),
        "maxActiveRuns": fields.get("max_active_runs", 16) != 16 and fields["max_active_runs"],
        "maxActiveTasks": fields.get("max_active_tasks", 16) != 16 and fields["max_active_tasks"],
        "timeout": fields.get("dagrun_timeout") and duration(fields["dagrun_timeout"]),
        "callbacks": {
            e: in_airflow(f"dag.on_{e}_callback") for e in ("failure", "success") if fields.get(f"on_{e}_callback")
        },
    }
    return {key: value for key, value in found.items() if value}
