"""Translates one DAG into a Pipeline.

A task becomes one of Dagwright's kinds if that means the same, and otherwise runs as its own Airflow class.
"""

import json
import re
from collections.abc import Mapping
from itertools import product

from dagwright.airflow import containers, links  # noqa: F401
from dagwright.airflow.batch import CONF, Batch
from dagwright.airflow.functions import Functions
from dagwright.airflow.general import General, literal_items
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
from dagwright.engine.definition.compile import define
from dagwright.runner.airflow.task import COUNT

VARIABLES = "airflow-variables"
_HOOKS = ("on_execute_callback", "on_skipped_callback", "_pre_execute_hook", "_post_execute_hook")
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


class _Draft:
    def __init__(self, source: Source, batch: Batch, refused: Mapping[str, str]) -> None:
        self._source, self._batch, self._refused = source, batch, refused
        self.notes, self._functions = Notes(), Functions(source)
        self._params, self._undeclared = declared_params(source.dag)
        self._bodies: dict[str, Json] = {}
        self._native: set[str] = set()
        self.general = General(source, batch, refused, self.notes)
        self._variables: set[str] = set()

    def _fan_out(self, task: Json, templates: Templates) -> tuple[Json, Json]:
        """Returns the task's `forEach`, and each mapped argument as a template."""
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
        if (items := literal_items(expand)) and all(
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
            if source.reads_settings:
                raise NotNative("its file reads variables, connections or the environment when it is loaded")
            templates.refuse_secrets(json.dumps(body).replace('\\"', '"'))
            if any(is_sensitive(each["name"]) for each in body.get("env", ())):
                raise NotNative("its env has a secret")
        elif "container" in body and source.reads_settings:
            notes.lost.append((name, "variables that the file reads when it is loaded are fixed at today's values"))
        self.notes.take(notes)
        self._variables |= templates.variables
        return fan | body

    def _tasks(self) -> list[Json]:
        source, tasks = self._source, list[Json]()
        for name in source.ancestors:
            try:
                self._bodies[name] = self._as_native(source.tasks[name])
                self._native.add(name)
            except NotNative as reason:
                self._bodies[name] = self.general.body(source.tasks[name], str(reason))
        for name, task in source.tasks.items():
            edges, settings = (
                {"dependsOn": task["upstream"]} if task["upstream"] else {},
                settings_of(source, task, self.notes),
            )
            if name in self.general.counted:
                rule = {"triggerRule": settings.pop("triggerRule")} if "triggerRule" in settings else {}
                tasks.append({"name": name + COUNT} | edges | rule | self.general.call(task, gives="count"))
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
        """Returns an extra leaf task if teardowns hide the leaves, as Airflow looks past them to decide a run."""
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
        templates |= {"airflow": self.general.template()} if in_airflow else {}
        variables = self._variables | self.general.variables
        self.notes.needs |= {f"ConfigMap {VARIABLES}": variables} if variables else {}
        for name, lookup in (source.read["variables"] | source.read["connections"]).items():
            if lookup.get("missing"):
                self.notes.remarks.append(
                    (
                        "",
                        f"{name} could not be read; if it shapes the DAG, set it and import again",
                    )
                )
        more = {
            "schedule": schedule_of(source, self.notes),
            "params": self._params_with_conf(),
            "varsFrom": [VARIABLES] * bool(variables),
            "defaults": defaults,
            "templates": templates,
            "tasks": tasks,
            "files": self._functions.files | (self.general.files if in_airflow else {}),
        }
        return spec | {key: value for key, value in more.items() if value}


def _hoisted(tasks: list[Json]) -> Json:
    """Removes the settings that all tasks have in common from them, and returns those settings."""
    first, *rest = tasks or [{}]
    common = {
        key: first[key]
        for key in _SHARED
        if key in first and rest and all(task.get(key) == first[key] for task in rest)
    }
    for task, key in product(tasks, common):
        del task[key]
    return common


def translate(source: Source, batch: Batch) -> tuple[Json, Notes]:
    """Returns a DAG's Pipeline manifest and the notes for the report. Raises Invalid.

    A native task that Dagwright's checks refuse is tried again as its Airflow class.
    """
    refused: dict[str, str] = {}
    while True:
        draft = _Draft(source, batch, refused)
        spec = batch.secrets.redacted(draft.spec(), draft.notes)
        # A branch must know which of the tasks after it are counted, and that is found out only later.
        again = {name: draft.notes.in_airflow[name] for name in draft.general.counted}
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
