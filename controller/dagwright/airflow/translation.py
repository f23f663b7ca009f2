"""One DAG as a Pipeline: each task as a kind of ours if that means the same, and otherwise as its own Airflow class."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from itertools import product

from dagwright.airflow import containers, links  # noqa: F401
from dagwright.airflow.batch import CONF, Batch, object_name
from dagwright.airflow.functions import Functions
from dagwright.airflow.natives import NATIVES, Operator
from dagwright.airflow.params import declared_params
from dagwright.airflow.report import Notes
from dagwright.airflow.schedule import schedule_of
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.settings import dag_settings, settings_of
from dagwright.airflow.source import NotNative, Source, marked
from dagwright.airflow.templates import Templates
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, Named
from dagwright.api.task import POD_KINDS
from dagwright.authoring.python.values import key_of
from dagwright.engine.definition import define
from dagwright.runner.airflow_setup import PLACEHOLDER, SECRETS
from dagwright.runner.airflow_task import COUNT
from dagwright.runner.protocol import AIRFLOW_CALLABLE

VARIABLES = "airflow-variables"
_HOOKS = ("on_execute_callback", "on_skipped_callback", "_pre_execute_hook", "_post_execute_hook")
_DATES = (
    "logical_date",
    "data_interval_start",
    "data_interval_end",
    "prev_data_interval_start_success",
    "prev_data_interval_end_success",
)
_RUN = {"id": "{{ run_id }}", "attempt": "{{ attempt }}", "url": "{{ run_url }}", "params": "{{ params }}"}
_VERDICT = "verdict"
_SHARED = (
    "retries",
    "retryDelay",
    "retryBackoff",
    "maxRetryDelay",
    "timeout",
    "lateAfter",
    "dependsOnPast",
    "waitForDownstream",
    "pool",
    "callbacks",
)


def _literal_items(expand: object) -> list[Json] | None:
    """The arguments of each instance, if they are known now."""
    if isinstance(expand, dict) and "$" not in expand and all(isinstance(each, list) for each in expand.values()):
        return [dict(zip(expand, values, strict=True)) for values in product(*expand.values())]
    return expand if isinstance(expand, list) else None


class _Draft:
    def __init__(self, source: Source, batch: Batch, refused: Mapping[str, str]) -> None:
        self._source, self._batch, self._refused = source, batch, refused
        self.notes, self._functions = Notes(), Functions(source)
        self._params, self._undeclared = declared_params(source.dag)
        self._bodies: dict[str, Json] = {}
        self._native: set[str] = set()
        self.counted: set[str] = set()
        self._variables: set[str] = set()

    def _fan_out(self, task: Json, templates: Templates) -> tuple[Json, Json]:
        """The `forEach`, and each mapped argument as a template."""
        expand = task["expand"]
        if expand is None:
            return {}, {}
        if task["in_mapped_group"] or task["class"] != "_PythonDecoratedOperator":
            raise NotNative("it is mapped")
        if isinstance(expand, dict) and len(expand) == 1:
            [(name, values)] = expand.items()
            is_list = isinstance(values, list) or (
                marked(values, "xcom") and self._functions.gives_a_list(values["task"])
            )
            if is_list:
                return {"forEach": templates.value(values)}, {name: "{{ item }}"}
        if (items := _literal_items(expand)) and all(
            isinstance(item, dict) and set(item) == set(items[0]) for item in items
        ):
            return {"forEach": templates.value(items)}, {name: f"{{{{ item{key_of(name)} }}}}" for name in items[0]}
        raise NotNative("it is mapped over more than a plain list")

    def _as_native(self, task: Json) -> Json:
        name, source, kind = task["id"], self._source, task["class"]
        if name in self._refused or kind not in NATIVES:
            raise NotNative(self._refused.get(name) or f"{kind.rpartition('.')[2]} has no kind of ours")
        if hooks := [hook for hook in _HOOKS if task["fields"].get(hook)]:
            raise NotNative(f"it sets {hooks[0].strip('_')}")
        notes, templates = Notes(), Templates(source, task, self._native, self._params, self._batch.secrets)
        fan, mapped = self._fan_out(task, templates)
        body = NATIVES[kind](
            Operator(source, task, task["fields"], mapped, templates, self._functions, self._batch, notes)
        )
        if set(body) & set(POD_KINDS) and "container" not in body:
            if source.read["variables"] or source.read["connections"]:
                raise NotNative("its file reads variables or connections when it is loaded")
            templates.refuse_secrets(json.dumps(body).replace('\\"', '"'))
            if any(is_sensitive(each["name"]) for each in body.get("env", ())):
                raise NotNative("its env has a secret")
        elif "container" in body and (source.read["variables"] or source.read["connections"]):
            notes.lost.append((name, "variables that the file reads when it is loaded are fixed at today's values"))
        self.notes.take(notes)
        self._variables |= templates.variables
        return fan | body

    def _call(self, task: Json, **more: object) -> Json:
        source, name = self._source, task["id"]
        xcoms = {each: f"{{{{ outputs{key_of(each)} }}}}" for each in sorted(source.xcoms_for(name))}
        own = self._connections(source.connections(name) - source.connections(None))
        kwargs = {key: value for key, value in ({"xcoms": xcoms, "connections": own} | more).items() if value}
        secrets = {"connections": self._secrets_for(source.connections(name))} if own else {}
        return {"extends": "airflow"} | secrets | ({"python": {"kwargs": kwargs}} if kwargs else {})

    def _as_airflow(self, task: Json, reason: str) -> Json:
        name, bases, source = task["id"], set(task["bases"]), self._source
        needs_host = "DockerOperator" in bases
        if needs_host or bases & links.NEED_THE_SCHEDULER:
            what = "a Docker engine" if needs_host else "Airflow's scheduler"
            self.notes.lost.append((name, f"it needs {what}, and {reason}; an approval stands in for it"))
            return {"approval": {"message": f"Do what {task['class']} did here, and then approve."}}
        self.notes.in_airflow[name] = reason
        stops_all = (
            "ShortCircuitOperator" in bases and task["fields"].get("ignore_downstream_trigger_rules") is not False
        )
        decides = "SkipMixin" in bases and "BaseSensorOperator" not in bases
        gives = "shortCircuit" if stops_all else "branch" if decides else None
        if task["expand"] is None:
            counted = (
                [each for each, above in source.ancestors.items() if name in above and self._is_counted(each)]
                if gives
                else []
            )
            return ({gives: True} if gives else {}) | self._call(task, gives=gives, counted=counted)
        if gives:
            self.notes.lost.append((name, "a mapped task cannot branch or short-circuit, so all that follows it runs"))
        if task["in_mapped_group"]:
            self.notes.remarks.append((name, "each task of a mapped group waits for all instances of the one before"))
        if (items := _literal_items(task["expand"])) is None:
            self.counted.add(name)
        fan = f"{{{{ outputs{key_of(name + COUNT)} }}}}" if items is None else list(range(len(items)))
        return {"forEach": fan} | self._call(task, index="{{ item_index }}")

    def _is_counted(self, name: str) -> bool:
        expand = self._source.tasks[name]["expand"]
        return name in self._refused and expand is not None and _literal_items(expand) is None

    def _connections(self, ids: set[str]) -> Json:
        for conn_id in ids:
            keys = "url, or type, host, port, login, password, schema and extra"
            self.notes.needs[f"Secret {object_name(conn_id)} (the connection {conn_id})"].add(keys)
        kinds = {conn_id: self._source.read["connections"].get(conn_id, {}).get("type") for conn_id in sorted(ids)}
        return {
            conn_id: {"secret": object_name(conn_id)} | ({"type": kind} if kind else {})
            for conn_id, kind in kinds.items()
        }

    def _secrets_for(self, ids: set[str]) -> list[str]:
        has_more = any(map(is_sensitive, self._source.variables)) or any(
            PLACEHOLDER[:10] in text for text in self._files.values()
        )
        return sorted(map(object_name, ids)) + [SECRETS] * has_more

    @cached_property
    def _files(self) -> dict[str, str]:
        return {name: self._batch.secrets.taken_out(name, text) for name, text in self._source.files.items()}

    def _airflow_template(self) -> Json:
        source, layout, needs = self._source, self._source.layout, self.notes.needs
        for name in source.variables:
            if is_sensitive(name):
                needs[f"Secret {SECRETS}"].add(name)
            else:
                self._variables.add(name)
        for key, place in self._batch.secrets.taken.values():
            if any(PLACEHOLDER.format(key) in text for text in self._files.values()):
                needs[f"Secret {SECRETS}"].add(f"{key} (the secret at {place})")
        kwargs = {
            "file": layout.name_of(source.file),
            "dag": source.dag["id"],
            "task": "{{ task }}",
            "run": _RUN | {name: f"{{{{ {name} }}}}" for name in _DATES},
            "paths": len(layout.folders) > 1 and [*map(layout.name_of, layout.folders)],
            "variables": self._variables and "{{ vars }}",
            "connections": self._connections(source.connections(None)),
        }
        call = {"callable": AIRFLOW_CALLABLE, "kwargs": {key: value for key, value in kwargs.items() if value}}
        secrets = self._secrets_for(source.connections(None))
        return {"extends": "image"} | ({"connections": secrets} if secrets else {}) | {"python": call}

    def _tasks(self) -> list[Json]:
        source, tasks = self._source, list[Json]()
        for name in source.ancestors:
            try:
                self._bodies[name] = self._as_native(source.tasks[name])
                self._native.add(name)
            except NotNative as reason:
                self._bodies[name] = self._as_airflow(source.tasks[name], str(reason))
        for name, task in source.tasks.items():
            edges, settings = (
                {"dependsOn": task["upstream"]} if task["upstream"] else {},
                settings_of(source, task, self.notes),
            )
            if name in self.counted:
                rule = {"triggerRule": settings.pop("triggerRule")} if "triggerRule" in settings else {}
                tasks.append({"name": name + COUNT} | edges | rule | self._call(task, gives="count"))
                edges = {"dependsOn": [name + COUNT]}
            body, limit = (
                dict(self._bodies[name]),
                task["fields"].get("max_active_tis_per_dagrun") or task["fields"].get("max_active_tis_per_dag"),
            )
            if limit and "forEach" in body:
                body["forEach"] = {"items": body["forEach"], "maxActive": limit}
            tasks.append({"name": name} | edges | settings | body)
        return tasks + self._verdict()

    def _verdict(self) -> list[Json]:
        """Airflow looks past teardowns for the leaves that decide a run."""
        source = self._source
        ignored = {
            n
            for n, t in source.tasks.items()
            if t["fields"].get("is_teardown") and not t["fields"].get("on_failure_fail_dagrun")
        }
        hidden = [
            name
            for name, children in source.children.items()
            if name not in ignored and children and ignored >= set(children)
        ]
        name = _VERDICT + "_" * (_VERDICT in source.tasks)
        return [{"name": name, "dependsOn": hidden, "triggerRule": "none_failed", "empty": {}}] if hidden else []

    def _params_with_conf(self) -> Json:
        dag = self._source.dag
        for name in self._undeclared:
            self.notes.remarks.append(
                ("", f"the param {name} has no form here, so give it inside the parameter {CONF}")
            )
        is_wanted = (
            self._undeclared
            or dag["id"] in self._batch.given_conf
            or re.search(r"dag_run[\"'\]]*\.conf\b", self._source.code)
        )
        conf = {CONF: {"type": "object", "default": {}, "description": "What dag_run.conf holds beyond the params."}}
        return (conf if is_wanted else {}) | self._params

    def spec(self) -> Json:
        source, tasks = self._source, self._tasks()
        spec = dag_settings(source, self.notes) | {"paused": True, "verdict": "Leaves"}
        defaults, templates = _hoisted(tasks), {}
        bodies = json.dumps([tasks, defaults, spec.get("callbacks")])
        in_airflow = '"extends": "airflow"' in bodies
        if in_airflow or '"extends": "image"' in bodies:
            # Airflow's own image gives its files to group 0.
            group = {"podTemplate": {"spec": {"securityContext": {"runAsGroup": 0}}}}
            templates["image"] = {"image": self._batch.image or self._batch.default_image} | group
        templates |= {"airflow": self._airflow_template()} if in_airflow else {}
        self.notes.needs |= {f"ConfigMap {VARIABLES}": self._variables} if self._variables else {}
        for name, told in (source.read["variables"] | source.read["connections"]).items():
            if told.get("missing"):
                self.notes.remarks.append(
                    (
                        "",
                        f"{name} could not be read; if it shapes the DAG, set it and import again",
                    )
                )
        more = {
            "schedule": schedule_of(source, self.notes),
            "params": self._params_with_conf(),
            "varsFrom": [VARIABLES] * bool(self._variables),
            "defaults": defaults,
            "templates": templates,
            "tasks": tasks,
            "files": self._functions.files | (self._files if in_airflow else {}),
        }
        return spec | {key: value for key, value in more.items() if value}


def _hoisted(tasks: list[Json]) -> Json:
    """Takes what all tasks have in common out of them."""
    first, *rest = tasks or [{}]
    common = {
        key: first[key]
        for key in _SHARED
        if key in first and rest and all(task.get(key) == first[key] for task in rest)
    }
    for task, key in product(tasks, common):
        del task[key]
    return common


def _without_secrets(spec: Json, batch: Batch, notes: Notes) -> Json:
    """For what no task can put back: one in a description, or in the command of a container."""

    def cleaned(value: object, where: str) -> object:
        if isinstance(value, dict):
            return {
                key: cleaned(each, value.get("name", where) if where == "" else where) for key, each in value.items()
            }
        if isinstance(value, list):
            return [cleaned(each, where) for each in value]
        for secret in batch.secrets.found_in(value) if isinstance(value, str) else ():
            notes.lost.append((where, "something that looks like a secret was replaced with REDACTED"))
            value = str(value).replace(secret, "REDACTED")
        return value

    return {key: value if key in ("files", "templates") else cleaned(value, "") for key, value in spec.items()}


def translate(source: Source, batch: Batch) -> tuple[Json, Notes]:
    """Raises Invalid. A native task that our own checks refuse is tried again as its Airflow class."""
    refused: dict[str, str] = {}
    while True:
        draft = _Draft(source, batch, refused)
        spec = _without_secrets(draft.spec(), batch, draft.notes)
        # A branch must know which of the tasks after it are counted, and that is found out only later.
        again = {name: draft.notes.in_airflow[name] for name in draft.counted}
        try:
            define(spec)
        except Invalid as invalid:
            named = (
                (step, problem) for problem in invalid.problems for step in problem.path[2:3] if isinstance(step, Named)
            )
            again |= {str(name): f"as a native task, {problem.message.partition('. ')[0]}" for name, problem in named}
            if not again.keys() - refused.keys():
                raise
        if not again.keys() - refused.keys():
            break
        refused = again | refused
    tags = {f"{names.GROUP}/airflow-tags": ", ".join(tags)} if (tags := source.dag["fields"].get("tags")) else {}
    annotations = {
        f"{names.GROUP}/airflow-dag": source.dag["id"],
        f"{names.GROUP}/airflow-owner": source.dag["fields"].get("owner", ""),
    }
    metadata = {"name": batch.name_of(source.dag["id"]), "annotations": annotations | tags}
    return {"apiVersion": names.API_VERSION, "kind": "Pipeline", "metadata": metadata, "spec": spec}, draft.notes
