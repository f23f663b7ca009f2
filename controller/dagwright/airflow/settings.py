"""Translates the settings that every operator has: retries, timeouts, pools, callbacks and the like."""

from collections.abc import Callable
from inspect import cleandoc

from dagwright.airflow.assets import produces_of
from dagwright.airflow.batch import object_name
from dagwright.airflow.general import General
from dagwright.airflow.natives import duration, mail_connection, recipients
from dagwright.airflow.report import Notes
from dagwright.airflow.source import Source, seconds
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import ENVIRONMENT

_RULES = {"dummy": "always", "none_failed_or_skipped": "none_failed_min_one_success"}
# These arguments of every operator are translated, are left to Airflow's own class, or change nothing that runs.
_HANDLED = (
    "task_id owner email email_on_retry email_on_failure retries retry_delay retry_exponential_backoff max_retry_delay "
    "start_date end_date depends_on_past ignore_first_depends_on_past wait_for_downstream priority_weight weight_rule "
    "queue executor pool pool_slots sla execution_timeout on_execute_callback on_failure_callback on_success_callback "
    "on_retry_callback on_skipped_callback pre_execute post_execute trigger_rule do_xcom_push multiple_outputs inlets "
    "outlets doc doc_md doc_json doc_yaml doc_rst task_display_name map_index_template max_active_tis_per_dag "
    "max_active_tis_per_dagrun task_concurrency logger_name allow_nested_operators render_template_as_native_obj"
)
_REMEDIES = {
    "executor_config": "; give the task resources or a podTemplate",
    "retry_policy": "; every failure is retried",
    "resources": "; give the task Kubernetes' own",
}
# Airflow's own timer stops a task that runs as its class. Dagwright's is this much later, for one that hangs.
_BACKSTOP_SECONDS = 120
_OF_A_DAG = {
    "sla_miss_callback": "sla_miss_callback; add a `late` callback",
    "deadline": "its deadline alert; set lateAfter and a `late` callback",
    "access_control": "access_control; use Kubernetes' RBAC",
    "fail_stop": "fail_stop; other tasks go on after a failure",
    "fail_fast": "fail_fast; other tasks go on after a failure",
    "max_consecutive_failed_dag_runs": "max_consecutive_failed_dag_runs; it is never paused by itself",
}


def mailed_events(task: Json) -> list[str]:
    fields = task["fields"]
    events = ("failure", "retry") if fields.get("retries") else ("failure",)
    return [event for event in events if fields.get("email") and fields.get(f"email_on_{event}")]


def _callbacks(task: Json, notes: Notes, general: General) -> Json:
    """A task that runs as its class calls back in its own pod, so it needs these only for a pod that is lost."""
    fields, mailed = task["fields"], mailed_events(task)
    if task["id"] in notes.in_airflow:
        if mailed:
            notes.needs[f"ConfigMap or Secret {ENVIRONMENT}, unless the image sets them"].add("the settings for mail")
        events = (e for e in ("failure", "retry") if e in mailed or fields.get(f"on_{e}_callback"))
        wanted = (event for event in events if event == "failure" or fields.get("retries"))
        return {event: general.callback(f"on_{event}_callback", task) for event in wanted}

    def mail(event: str) -> Json:
        title = f"{{{{ pipeline }}}}: {event} of {{{{ task }}}} for {{{{ ds }}}}"
        text = {"title": title, "message": "{{ error }}\n{{ run_url }}"}
        return {"notify": {"connection": mail_connection(notes), "to": recipients(fields["email"])} | text}

    return {event: mail(event) for event in mailed}


def _teardown(source: Source, task: Json, notes: Notes) -> Json:
    """Returns the settings of a teardown, which take the place of its trigger rule."""
    fields = task["fields"]
    # An allowed failure would look like a success to the tasks after it.
    is_last = all(source.tasks[each]["fields"].get("is_teardown") for each in source.children[task["id"]])
    found: Json = {"allowFailure": True} if is_last and not fields.get("on_failure_fail_dagrun") else {}
    set_ups = [each for each in task["upstream"] if source.tasks[each]["fields"].get("is_setup")]
    if task["expand"] is None and task["upstream"] and not fields.get("depends_on_past"):
        return found | {"teardown": {"of": set_ups, "needsSuccess": True} if set_ups else {}}
    notes.lost += [(task["id"], "this teardown runs even if its setup did not succeed")] * bool(set_ups)
    return found | {"triggerRule": "all_done"}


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


def settings_of(source: Source, task: Json, notes: Notes, general: General) -> Json:
    name, fields = task["id"], task["fields"]
    notes.lost += [(name, each + _REMEDIES.get(each, "")) for each in task["common"] if each not in _HANDLED.split()]
    if fields.get("pool_slots", 1) != 1:
        notes.lost.append((name, "pool_slots; it takes one slot"))
    if (
        task["expand"] is None
        and fields.get("max_active_tis_per_dag")
        and source.dag["fields"].get("max_active_runs") != 1
    ):
        notes.lost.append((name, "max_active_tis_per_dag; give the task a Pool of its own"))
    if fields.get("queue", "default") != "default":
        notes.remarks.append((name, "there are no queues; a podTemplate can choose nodes"))
    if pool := fields.get("pool", "default_pool").replace("default_pool", ""):
        notes.needs[f"Pool {object_name(pool)}"].add(f"as many slots as {pool} has")
    rule = _RULES.get(rule := fields.get("trigger_rule", "all_success"), rule)
    timeout = seconds(fields.get("execution_timeout"))
    found = {
        "triggerRule": rule != "all_success" and not fields.get("is_teardown") and rule,
        **_retries(fields),
        "timeout": timeout and duration(timeout + _BACKSTOP_SECONDS * (name in notes.in_airflow)),
        "lateAfter": fields.get("sla") and duration(fields["sla"]),
        "dependsOnPast": fields.get("depends_on_past"),
        "waitForDownstream": fields.get("wait_for_downstream"),
        "pool": pool and object_name(pool),
        "priority": source.has_weights and _priority(source, name),
        "produces": produces_of(task, notes),
        "callbacks": _callbacks(task, notes, general),
    }
    teardown = _teardown(source, task, notes) if fields.get("is_teardown") else {}
    return {key: value for key, value in found.items() if value} | teardown


def dag_settings(source: Source, notes: Notes, general: General, may_show: Callable[[str], bool]) -> Json:
    fields = source.dag["fields"]
    notes.lost += [("", reason) for field, reason in _OF_A_DAG.items() if fields.get(field)]
    documented = (
        (name, task["fields"].get("doc_md") or task["fields"].get("doc")) for name, task in source.tasks.items()
    )
    docs = [
        *(doc for doc in (fields.get("description"), fields.get("doc_md")) if doc and may_show(doc)),
        *(
            f"### {name}\n\n{cleandoc(doc)}"
            for name, doc in documented
            if isinstance(doc, str) and doc and may_show(doc)
        ),
    ]
    found = {
        "description": "\n\n".join(cleandoc(doc) for doc in docs if doc),
        "maxActiveRuns": fields.get("max_active_runs", 16) != 16 and fields["max_active_runs"],
        "maxActiveTasks": fields.get("max_active_tasks", 16) != 16 and fields["max_active_tasks"],
        "timeout": fields.get("dagrun_timeout") and duration(fields["dagrun_timeout"]),
        "callbacks": {
            e: general.callback(f"dag.on_{e}_callback")
            for e in ("failure", "success")
            if fields.get(f"on_{e}_callback")
        },
    }
    return {key: value for key, value in found.items() if value}
