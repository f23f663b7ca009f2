"""Translates operators that mean the same as one of Dagwright's own kinds.

Each translator returns a task's body, or raises NotNative.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Any

import pendulum

from dagwright.airflow.batch import Batch, object_name
from dagwright.airflow.functions import Functions
from dagwright.airflow.report import Notes
from dagwright.airflow.source import NotNative, Source, marked, seconds
from dagwright.airflow.templates import Templates
from dagwright.api.fields import Json, format_duration

# This wrapper outputs the last line that a script prints, which is a bash task's XCom in Airflow.
_LAST_LINE = """\
(
{}
) 2>&1 | tee "$DAGWRIGHT_OUTPUT.log"
code=${{PIPESTATUS[0]}}
echo "$(tail -n 1 "$DAGWRIGHT_OUTPUT.log" | sed 's/[[:space:]]*$//')" > "$DAGWRIGHT_OUTPUT"
exit "$code"
"""
_FIND_FILE = """\
shopt -s globstar; cd /
compgen -G "$FILE" | while read -r path; do find "$path" -type f; done | grep -m 1 .
"""


def duration(value: Any) -> str:
    return format_duration(timedelta(seconds=seconds(value)))


@dataclass
class Operator:
    source: Source
    task: Json
    fields: Json
    # These are the arguments that a TaskFlow function is mapped over, as templates.
    mapped: Json
    templates: Templates
    functions: Functions
    batch: Batch
    notes: Notes

    def refuse(self, *names: str) -> None:
        if given := [name for name in names if self.fields.get(name)]:
            raise NotNative(f"it sets {given[0]}")

    def refuse_if_read(self) -> None:
        if self.task["id"] in self.source.read_by_others:
            raise NotNative("its XCom is read, and has another shape than our output")

    def connection(self, *names: str, keys: str) -> str:
        conn_id = next((self.fields[name] for name in names if self.fields.get(name)), None)
        if not isinstance(conn_id, str) or "{{" in conn_id:
            raise NotNative("its connection is not a plain name")
        self.notes.needs[f"Secret {(secret := object_name(conn_id))} (the connection {conn_id})"].add(keys)
        return secret

    def lose(self, reason: str) -> None:
        self.notes.lost.append((self.task["id"], reason))

    @property
    def image(self) -> Json:
        return {"extends": "image"} if self.batch.image else {}


Native = Callable[[Operator], Json]
NATIVES: dict[str, Native] = {}


def native(classes: str) -> Callable[[Native], Native]:
    def register(function: Native) -> Native:
        NATIVES.update(dict.fromkeys(classes.split(), function))
        return function

    return register


def sensor(op: Operator) -> Json:
    fields = op.fields
    found = {"interval": duration(fields.get("poke_interval", 60)), "timeout": duration(fields.get("timeout", 604800))}
    if fields.get("exponential_backoff"):
        found |= {"backoff": 2, "maxInterval": duration(fields.get("max_wait") or 86400)}  # type: ignore[dict-item]
    return {"sensor": found | ({"skipOnTimeout": True} if fields.get("soft_fail") or fields.get("never_fail") else {})}


@native("EmptyOperator DummyOperator SmoothOperator")
def _empty(_: Operator) -> Json:
    return {"empty": {}}


@native("LatestOnlyOperator")
def _latest_only(_: Operator) -> Json:
    return {"latestOnly": {}}


@native("BashOperator")
def _bash(op: Operator) -> Json:
    fields, processor = op.fields, op.fields.get("output_processor")
    if fields.get("skip_on_exit_code", [99]) not in (99, [99]) or (
        processor and "/airflow/" not in processor.get("file", "").partition("-packages")[2]
    ):
        raise NotNative("it sets skip_on_exit_code or output_processor")
    if (
        not isinstance(command := fields.get("bash_command"), str)
        or "AIRFLOW_" in command
        or re.search(r"\bairflow \w", command)
    ):
        raise NotNative("its command is an XCom, or uses Airflow")
    if not isinstance(given := fields.get("env", {}), dict) or "$" in given:
        raise NotNative("its env is not a plain map")
    script, variables = op.templates.script(command)
    script = (f"cd {shlex.quote(op.templates.text(fields['cwd']))} || exit\n" if fields.get("cwd") else "") + script
    is_read = op.task["id"] in op.source.read_by_others and fields.get("do_xcom_push") is not False
    # Airflow's bash goes on after an error.
    lenient = "set +e\n" if is_read or re.search(r"[\n;]", script.strip()) else ""
    variables = {name: op.templates.text(value) for name, value in given.items()} | variables
    env = {"env": [{"name": name, "value": value} for name, value in variables.items()]} if variables else {}
    return (
        op.image | env | {"bash": {"script": lenient + (_LAST_LINE.format(script.strip("\n")) if is_read else script)}}
    )


@native("PythonOperator _PythonDecoratedOperator")
def _python(op: Operator) -> Json:
    op.refuse("templates_dict")
    call, needs_packages = op.functions.call(op.fields, op.mapped, op.templates)
    return ({"extends": "image"} if needs_packages else op.image) | {"python": call}


@native("BranchPythonOperator _BranchPythonDecoratedOperator")
def _branch(op: Operator) -> Json:
    children = [op.source.tasks[name] for name in op.source.children[op.task["id"]]]
    if any(child["group"] != op.task["group"] or child["expand"] is not None for child in children):
        raise NotNative("it may choose a task group or a mapped task")
    return {"branch": True} | _python(op)


@native("ShortCircuitOperator _ShortCircuitDecoratedOperator")
def _short_circuit(op: Operator) -> Json:
    if op.fields.get("ignore_downstream_trigger_rules") is False:
        raise NotNative("it leaves trigger rules downstream in force")
    return {"shortCircuit": True} | _python(op)


@native("PythonSensor DecoratedSensorOperator")
def _python_sensor(op: Operator) -> Json:
    op.refuse_if_read()
    return sensor(op) | _python(op)


@native("FileSensor")
def _file_sensor(op: Operator) -> Json:
    if op.fields.get("fs_conn_id", "fs_default") != "fs_default":
        raise NotNative("its folder is in a connection")
    op.notes.remarks.append((op.task["id"], "a pod sees the file only on a volume that its podTemplate mounts"))
    return sensor(op) | {
        "env": [{"name": "FILE", "value": op.templates.text(op.fields["filepath"])}],
        "bash": {"script": _FIND_FILE},
    }


@native("PostgresOperator MySqlOperator SQLExecuteQueryOperator SqlSensor")
def _sql(op: Operator) -> Json:
    op.refuse("parameters", "database", "runtime_parameters", "hook_params", "success", "failure", "fail_on_empty")
    op.refuse_if_read()
    kind, conn_id = op.task["class"], str(op.fields.get("conn_id"))
    if not re.search("(?i)postgres|mysql|maria", f"{kind} {conn_id}") or isinstance(sql := op.fields.get("sql"), dict):
        raise NotNative("its connection is not named as one to PostgreSQL or MySQL")
    statements = sql if isinstance(sql, list) else [sql]
    query = (
        op.templates.text(statements[0])
        if len(statements) == 1
        else "\n;\n".join(op.templates.text(each).rstrip("; \n") for each in statements)
    )
    body = {
        "connection": op.connection("conn_id", keys="url, or type, host, port, login, password and schema"),
        "query": query,
    }
    body |= {"transaction": False} if op.fields.get("autocommit") else {}  # type: ignore[dict-item]
    return (sensor(op) if kind == "SqlSensor" else {}) | {"sql": body}


@native("HttpOperator SimpleHttpOperator HttpSensor")
def _http(op: Operator) -> Json:
    op.refuse(
        "response_check",
        "response_filter",
        "pagination_function",
        "extra_options",
        "request_kwargs",
        "auth_type",
        "retry_args",
    )
    op.refuse_if_read()
    fields, data = op.fields, op.fields.get("data") or op.fields.get("request_params")
    method, endpoint = str(fields.get("method", "GET")).upper(), fields.get("endpoint") or ""
    if op.templates.script(endpoint)[1] or (method == "GET" and not isinstance(data or {}, dict)):
        raise NotNative("data would make up its URL")
    headers = op.templates.value(fields.get("headers") or {})
    if method != "GET" and isinstance(data, dict) and data:
        if any(name.lower() == "content-type" for name in headers):
            raise NotNative("it sends a form under another content type")
        headers |= {"Content-Type": "application/x-www-form-urlencoded"}
    body = {"connection": op.connection("http_conn_id", keys="url, and any username and password"), "method": method}
    more = {
        "url": op.templates.text(endpoint),
        "headers": headers,
        "query" if method == "GET" else "body": op.templates.value(data),
    }
    return (sensor(op) if op.task["class"] == "HttpSensor" else {}) | {
        "http": body | {k: v for k, v in more.items() if v}
    }


def recipients(given: Any) -> list[str]:
    return [each.strip() for each in re.split("[,;]", given)] if isinstance(given, str) else list(given)


def mail_connection(notes: Notes, conn_id: str = "smtp_default") -> str:
    notes.needs[f"Secret {(secret := object_name(conn_id))} (the connection {conn_id})"].add(
        "host, port, from, username and password"
    )
    return secret


@native("EmailOperator")
def _email(op: Operator) -> Json:
    op.refuse("files", "cc", "bcc", "custom_headers", "from_email")
    if not isinstance(content := op.fields.get("html_content"), str) or re.search(r"<[a-zA-Z/!]|&\w+;", content):
        raise NotNative("its message is HTML, and notify sends plain text")
    body = {"connection": mail_connection(op.notes, op.fields.get("conn_id") or "smtp_default")}
    text = {"title": op.templates.text(op.fields.get("subject", "")), "message": op.templates.text(content)}
    return {"notify": body | text | {"to": op.templates.value(recipients(op.fields["to"]))}}


@native("TimeSensor TimeSensorAsync")
def _time_sensor(op: Operator) -> Json:
    if marked(target := op.fields.get("target_time", {}), "time"):
        clock = time.fromisoformat(target["text"])
    else:  # Airflow 3 keeps only the target time on today's date.
        moment = datetime.fromisoformat(op.fields["target_datetime"]["text"])
        clock = pendulum.instance(moment).in_tz(op.source.dag["zone"]).time()
    hour, minute, second = clock.hour, clock.minute, clock.second
    return waiting(op, time=f"{{{{ data_interval_end.replace(hour={hour}, minute={minute}, second={second}) }}}}")


@native("TimeDeltaSensor TimeDeltaSensorAsync")
def _time_delta_sensor(op: Operator) -> Json:
    return waiting(op, time=f"{{{{ data_interval_end.add(seconds={seconds(op.fields['delta']):.0f}) }}}}")


@native("DateTimeSensor DateTimeSensorAsync")
def _date_time_sensor(op: Operator) -> Json:
    return waiting(op, time=op.templates.text(op.fields["target_time"]))


@native("WaitSensor")
def _wait_sensor(op: Operator) -> Json:
    return waiting(op, delay=duration(op.fields["time_to_wait"]))


def waiting(op: Operator, **until: Any) -> Json:
    if op.fields.get("soft_fail"):
        op.lose("soft_fail: a wait that times out fails, and is not skipped")
    return {"timeout": duration(op.fields.get("timeout") or 604800), "retries": 0, "waitFor": until}
