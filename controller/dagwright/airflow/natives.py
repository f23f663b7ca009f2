"""Translates operators that mean the same as one of Dagwright's own kinds.

Each translator lists the arguments that it handles, and returns a task's body or raises NotNative. The HTTP, SQL and
mail operators have none, as what they do depends on a connection that the import does not see.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from dagwright.airflow.batch import Batch
from dagwright.airflow.functions import Functions
from dagwright.airflow.report import Notes
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import NotNative, Source, marked, seconds, texts_in
from dagwright.airflow.templates import Templates, literal
from dagwright.api.fields import Json, format_duration
from dagwright.runner.airflow.names import object_name

# This wrapper outputs the last line that a script prints, which is a bash task's XCom in Airflow.
_LAST_LINE = """\
(
{}
) 2>&1 | tee "$DAGWRIGHT_OUTPUT.log"
code=${{PIPESTATUS[0]}}
printf '%s\\n' "$(tail -n 1 "$DAGWRIGHT_OUTPUT.log" | sed 's/[[:space:]]*$//')" > "$DAGWRIGHT_OUTPUT"
exit "$code"
"""
_FIND_FILE = """\
compgen -G "$FILE" | while IFS= read -r path; do find -H "$path" ! -xtype d; done | grep -m 1 .
"""
# With these, a script may reach Airflow, its AIRFLOW_CTX variables or the project's files.
_NEAR_AIRFLOW = re.compile(r"AIRFLOW\w*|\bairflow\b|\bdags/|(?<![-/.\w])(python[\d.]*|env|printenv)\b|\.(sh|bash|py)\b")
_POKING = "poke_interval timeout mode"
_OF_PYTHON = "python_callable op_args op_kwargs kwargs_to_upstream show_return_value_in_logs multiple_outputs"
_USUAL_SKIP = [99]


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

    def refuse_inexact(self, *names: str) -> None:
        if found := set(names) & set(self.task["inexact"]):
            raise NotNative(f"its {min(found)} hold a tuple or the like, which JSON would change")

    def lose(self, reason: str) -> None:
        self.notes.lost.append((self.task["id"], reason))

    def remark(self, text: str) -> None:
        self.notes.remarks.append((self.task["id"], text))

    def image(self, *, is_needed: bool = False) -> Json:
        return {"extends": "image"} if is_needed or self.batch.image else {}

    def variables(self, given: Any) -> list[Json]:
        """Returns `env` for a map whose values Airflow renders."""
        if not isinstance(given, dict) or "$" in given:
            raise NotNative("its environment is not a plain map")
        if any(is_sensitive(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in given):
            raise NotNative("its environment has a secret, or a name that is not plain")
        return [{"name": name, "value": self.templates.text(value)} for name, value in given.items()]

    def exit_codes(self) -> Json:
        """Returns `exitCodes`, unless Airflow skips on the same code as Dagwright does."""
        codes = self.fields.get("skip_on_exit_code", [])
        if not isinstance(codes, list) or not all(type(each) is int and 0 < each < 256 for each in codes):
            raise NotNative("its skip_on_exit_code is not a list of failures")
        return {} if codes == _USUAL_SKIP else {"exitCodes": {"skip": codes}}


Native = Callable[[Operator], Json]
_NATIVES: dict[str, tuple[Native, set[str]]] = {}


def native(classes: str, handles: str = "") -> Callable[[Native], Native]:
    """Registers a translator with the arguments that it handles, beyond those that every operator has."""

    def register(function: Native) -> Native:
        _NATIVES.update(dict.fromkeys(classes.split(), (function, set(handles.split()))))
        return function

    return register


def translator_of(task: Json) -> Native:
    """Returns the translator for the task's class, if that handles all that the task sets. Raises NotNative."""
    kind = task["class"].rpartition(".")[2]
    if task["airflow_class"] not in _NATIVES:
        raise NotNative(f"{kind} has no kind of ours")
    if task["overrides"]:
        raise NotNative(f"{kind} overrides {task['overrides'][0]}")
    translator, handled = _NATIVES[task["airflow_class"]]
    if unknown := set(task["given"]) - set(task["common"]) - handled:
        raise NotNative(f"it sets {min(unknown)}")
    return translator


@native("EmptyOperator DummyOperator SmoothOperator")
def _empty(_: Operator) -> Json:
    return {"empty": {}}


@native("LatestOnlyOperator")
def _latest_only(op: Operator) -> Json:
    op.refuse_if_read()
    return {"latestOnly": {}}


@native("BashOperator", "bash_command env append_env cwd skip_on_exit_code")
def _bash(op: Operator) -> Json:
    fields = op.fields
    script = op.templates.script(fields.get("bash_command"))
    if found := _NEAR_AIRFLOW.search(fields["bash_command"]):
        raise NotNative(f"its command has {found[0]}, which may need Airflow or the project's files")
    if "env" in fields and not fields.get("append_env"):
        raise NotNative("its env replaces the whole environment")
    if "cwd" in fields:
        if not (isinstance(cwd := fields["cwd"], str) and cwd.startswith("/") and op.templates.text(cwd) == cwd):
            raise NotNative("its cwd is not a plain absolute path")
        script = f"cd {literal(shlex.quote(cwd))} || exit\n{script}"
    is_read = op.task["id"] in op.source.read_by_others
    if is_read and fields.get("do_xcom_push") is False:
        op.refuse_if_read()
    # Airflow's bash goes on after an error.
    lenient = "set +e\n" if is_read or re.search(r"[\n;]", script.strip()) else ""
    env = {"env": op.variables(fields["env"])} if fields.get("env") else {}
    script = lenient + (_LAST_LINE.format(script.strip("\n")) if is_read else script)
    return op.image() | env | op.exit_codes() | {"bash": {"script": script}}


def _function(op: Operator, *, decides: bool = False) -> Json:
    op.refuse_inexact("op_args", "op_kwargs", "expand")
    if op.fields.get("do_xcom_push") is False:
        op.refuse_if_read()
    if any("{" in each or op.templates.text(each) != each for each in texts_in(op.task["expand"])):
        raise NotNative("it is mapped over a template")
    call, needs_the_image = op.functions.call(op.fields, op.mapped, op.templates, decides=decides)
    return op.image(is_needed=needs_the_image) | {"python": call}


native("PythonOperator _PythonDecoratedOperator", _OF_PYTHON)(_function)


@native("BranchPythonOperator _BranchPythonDecoratedOperator", _OF_PYTHON)
def _branch(op: Operator) -> Json:
    children = [op.source.tasks[name] for name in op.source.children[op.task["id"]]]
    if any(child["group"] != op.task["group"] or child["expand"] is not None for child in children):
        raise NotNative("it may choose a task group or a mapped task")
    return {"branch": True} | _function(op)


@native("ShortCircuitOperator _ShortCircuitDecoratedOperator", _OF_PYTHON)
def _short_circuit(op: Operator) -> Json:
    return {"shortCircuit": True} | _function(op, decides=True)


@native("FileSensor", f"filepath soft_fail exponential_backoff max_wait {_POKING}")
def _file_sensor(op: Operator) -> Json:
    op.refuse("execution_timeout")
    fields, path = op.fields, op.templates.text(op.fields.get("filepath"))
    # The folder of a relative path is in a connection, and bash reads brackets and backslashes in its own way.
    if not path.startswith("/") or re.search(r"[\[\\]", path) or "params" in path or "outputs" in path:
        raise NotNative("its path is not a plain absolute one")
    op.remark("a pod sees the file only on a volume that its podTemplate mounts")
    sensor: Json = {"interval": duration(fields["poke_interval"]), "timeout": duration(fields["timeout"])}
    if fields.get("exponential_backoff"):
        sensor |= {"backoff": 2, "maxInterval": duration(fields.get("max_wait") or fields["timeout"])}
    sensor |= {"skipOnTimeout": True} if fields.get("soft_fail") else {}
    return {"sensor": sensor, "env": [{"name": "FILE", "value": path}], "bash": {"script": _FIND_FILE}}


def _until(op: Operator, time: str) -> Json:
    op.refuse("execution_timeout")
    # Airflow does not retry a sensor that has timed out.
    return {"timeout": duration(op.fields["timeout"]), "retries": 0, "waitFor": {"time": time}}


def _whole_seconds(value: Any) -> int:
    if not marked(value, "duration") or seconds(value) % 1:
        raise NotNative("its time is not a whole number of seconds")
    return int(seconds(value))


@native("TimeDeltaSensor", f"delta {_POKING}")
def _time_delta_sensor(op: Operator) -> Json:
    end = op.templates.date("data_interval_end").code
    return _until(op, f"{{{{ {end}.add(seconds={_whole_seconds(op.fields['delta'])}) }}}}")


@native("DateTimeSensor", f"target_time {_POKING}")
def _date_time_sensor(op: Operator) -> Json:
    try:
        target = datetime.fromisoformat(op.fields["target_time"])
    except (TypeError, ValueError):
        return _until(op, op.templates.moment(op.fields["target_time"]))
    if target.tzinfo is None:
        raise NotNative("its time is in the zone of Airflow's settings")
    return _until(op, target.isoformat())


@native("WaitSensor", f"time_to_wait {_POKING}")
def _wait_sensor(op: Operator) -> Json:
    return {"waitFor": {"delay": duration(_whole_seconds(op.fields["time_to_wait"]))}}


def recipients(given: Any) -> list[str]:
    return [each.strip() for each in re.split("[,;]", given)] if isinstance(given, str) else list(given)


def mail_connection(notes: Notes, conn_id: str = "smtp_default") -> str:
    notes.needs[f"Secret {(secret := object_name(conn_id))} (the connection {conn_id})"].add(
        "host, port, from, username and password"
    )
    return secret
