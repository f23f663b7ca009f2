"""Translates one DAG into a Pipeline.

A task becomes one of Dagwright's kinds if that means the same, and otherwise runs as its own Airflow class.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product

from dagwright.airflow import containers, links  # noqa: F401
from dagwright.airflow.assets import triggers_of
from dagwright.airflow.batch import CONF, Batch
from dagwright.airflow.functions import Functions
from dagwright.airflow.general import AIRFLOW, WITH_ENVIRONMENT, General
from dagwright.airflow.influences import influence_on
from dagwright.airflow.natives import Operator, translator_of
from dagwright.airflow.params import declared_params
from dagwright.airflow.report import Notes
from dagwright.airflow.schedule import schedule_of
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.settings import dag_settings, mailed_events, settings_of
from dagwright.airflow.source import NotNative, Source, marked, texts_in
from dagwright.airflow.templates import Templates
from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid, Named
from dagwright.api.task import POD_KINDS
from dagwright.authoring.python.values import key_of
from dagwright.engine.definition.compile import define
from dagwright.runner.airflow.names import COUNT, DAG_ID, GROUPS, KEEPS_XCOMS, PULLS_FROM, SOURCES

_EVENTS = ("execute", "success", "skipped", "retry", "failure")
_HOOKS = (*(f"on_{event}_callback" for event in _EVENTS), "_pre_execute_hook", "_post_execute_hook")
_LOCAL_PATH = r"""(?<=[\s"'>=])/(tmp|var/tmp|data|mnt|opt/airflow|home/airflow)(?=/)"""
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
    """Returns the arguments of each mapped instance, or None if they are not known until the run."""
    if isinstance(expand, dict) and "$" not in expand and all(isinstance(each, list) for each in expand.values()):
        return [dict(zip(expand, values, strict=True)) for values in product(*expand.values())]
    return expand if isinstance(expand, list) else None


class _Draft:
    def __init__(self, source: Source, batch: Batch, refused: Mapping[str, str]) -> None:
        self._source, self._batch, self._refused = source, batch, refused
        self.notes, self._functions = Notes(), Functions(source)
        self._params, self._undeclared = declared_params(source)
        self._influence, self._is_a_sub_dag = influence_on(source), source.dag["id"] in batch.sub_dags
        self._bodies: dict[str, Json] = {}
        self._native: set[str] = set()
        self.general = General(source, batch, refused, self.notes)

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
                return {"forEach": {"items": templates.value(values)}}, {name: "{{ item }}"}
        if (items := _literal_items(expand)) and all(
            isinstance(item, dict) and set(item) == set(items[0]) for item in items
        ):
            return {"forEach": {"items": templates.value(items)}}, {
                name: f"{{{{ item{key_of(name)} }}}}" for name in items[0]
            }
        raise NotNative("it is mapped over more than a plain list")

    def _why_not_native(self, task: Json) -> str | None:
        """Returns a reason that holds whatever the task's class is."""
        if hooks := [hook for hook in _HOOKS if task["fields"].get(hook)]:
            return f"it sets {hooks[0].strip('_')}"
        if self._source.distant_setups(task["id"]):
            return "it must look whether its setup has succeeded"
        if task["fields"].get("execution_timeout") and "python_callable" in task["fields"]:
            return "its execution_timeout must reach the function as an exception"
        plain = (task["fields"].get(name) for name in {*task["given"]} - {*task["common"], *task["templated"]})
        if any("{{" in text for text in texts_in([*plain])):
            return "an argument has a template that Airflow does not render"
        has_arguments = set(task["given"]) - set(task["common"]) or mailed_events(task)
        if has_arguments and self._source.dag["id"] in self._batch.keepers:
            return "other runs may pull its XComs"
        if has_arguments and self._is_a_sub_dag:
            return "it is in a sub-DAG"
        return self._refused.get(task["id"]) or (self._influence if has_arguments else None)

    def _as_native(self, task: Json) -> Json:
        source, translator = self._source, translator_of(task)
        if reason := self._why_not_native(task):
            raise NotNative(reason)
        notes, templates = Notes(), Templates(source, task, self._native, self._params, self._batch.secrets)
        fan, mapped = self._fan_out(task, templates)
        body = translator(
            Operator(source, task, task["fields"], mapped, templates, self._functions, self._batch, notes)
        )
        if set(body) & set(POD_KINDS) and "container" not in body:
            templates.refuse_secrets(json.dumps(body).replace('\\"', '"'))
            if any(is_sensitive(each["name"]) for each in body.get("env", ())):
                raise NotNative("its env has a secret")
        self.notes.take(notes)
        return fan | ({"extends": WITH_ENVIRONMENT} if body.keys() & {"bash", "python"} else {}) | body

    def _tasks(self) -> list[Json]:
        source, tasks = self._source, list[Json]()
        for name in source.ancestors:
            try:
                self._bodies[name] = self._as_native(source.tasks[name])
                self._native.add(name)
            except NotNative as reason:
                self._bodies[name] = self.general.body(source.tasks[name], str(reason))
        for name, task in source.tasks.items():
            edges = {"dependsOn": task["upstream"]} if task["upstream"] else {}
            settings, body = settings_of(source, task, self.notes, self.general), dict(self._bodies[name])
            if name in self.general.counted:
                rule = {"triggerRule": settings.pop("triggerRule")} if "triggerRule" in settings else {}
                tasks.append({"name": name + COUNT} | edges | rule | self.general.count(task))
                edges = {"dependsOn": [name + COUNT]}
            if "forEach" in body:
                limit = task["fields"].get("max_active_tis_per_dagrun") or task["fields"].get("max_active_tis_per_dag")
                body["forEach"] = body["forEach"] | {"countItems": True} | ({"maxActive": limit} if limit else {})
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
        is_wanted = self._undeclared or dag["id"] in self._batch.given_conf or self.notes.in_airflow
        conf = {CONF: {"type": "object", "default": {}, "description": "What dag_run.conf holds beyond the params."}}
        return (conf if is_wanted else {}) | self._params

    def _may_show(self, text: str) -> bool:
        """Tells whether the text is certain to hold no variable's value."""
        return not self._influence or self._source.is_written(text)

    def annotations(self) -> Json:
        source, fields = self._source, self._source.dag["fields"]
        groups = defaultdict(list)
        for name, task in source.tasks.items():
            groups[task["group"]].append(name)
        odd = {group: tasks for group, tasks in groups.items() if group and not tasks[0].startswith(f"{group}.")}
        shown = {"owner": fields.get("owner", ""), "tags": ", ".join(filter(self._may_show, fields.get("tags", ())))}
        found = {f"{names.GROUP}/airflow-{key}": text for key, text in shown.items() if self._may_show(text)}
        found[GROUPS] = json.dumps(odd) if odd else ""
        found[SOURCES] = compact_json(source.digests)
        found[PULLS_FROM] = ",".join(sorted(self._batch.pulled_by[source.dag["id"]] or ()))
        found[KEEPS_XCOMS] = "true" * (source.dag["id"] in self._batch.keepers)
        return {DAG_ID: source.dag["id"]} | {key: text for key, text in found.items() if text}

    def _note_differences(self) -> None:
        source, remarks = self._source, self.notes.remarks
        if any(source.read[kind] for kind in ("variables", "connections", "environment")):
            remarks.append(
                (
                    "",
                    "its schedule, graph and settings such as retries do not follow later changes of what it reads",
                )
            )
        if len(source.tasks) > 1 and (path := source.mentions(_LOCAL_PATH)):
            remarks.append(
                ("", f"it names a path in {path}; tasks share no disk, unless a podTemplate mounts a volume")
            )
        if source.mentions(r"\blisteners\s*=|@hookimpl\s+def on_"):
            self.notes.lost.append(("", "the listeners of plugins, which are not called"))
        if source.read_by_others and not (backend := source.dag["xcom_backend"]).endswith(".BaseXCom") and backend:
            self.notes.lost.append(("", f"the XCom backend {backend}; XComs are the tasks' outputs here"))
        for name, lookup in (source.read["variables"] | source.read["connections"]).items():
            if lookup.get("missing"):
                self.notes.lost.append(
                    ("", f"{name} is not set, and the DAG may depend on it; set it and import again")
                )

    def spec(self) -> Json:
        source, tasks = self._source, self._tasks()
        spec = dag_settings(source, self.notes, self.general, self._may_show)
        spec |= {"paused": not self._batch.options.has_moved(source.dag["id"]), "verdict": "Leaves"}
        defaults = _hoisted(tasks)
        used = set(re.findall(r'"extends": "([-\w]+)"', json.dumps([tasks, defaults, spec.get("callbacks")])))
        templates = self.general.templates(used, is_influenced=bool(self._influence))
        # As on Airflow's workers, the environment may be read before the tasks upstream have ended.
        defaults |= {"startAhead": True} if templates else {}
        self._note_differences()
        more = {
            "schedule": not self._is_a_sub_dag and schedule_of(source, self.notes),
            "triggers": triggers_of(source, self.notes),
            "params": self._params_with_conf(),
            "code": AIRFLOW in templates and self._batch.project.code,
            "defaults": defaults,
            "templates": templates,
            "tasks": tasks,
            "files": self._functions.files,
        }
        return {key: value for key, value in (spec | more).items() if value}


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
    metadata = {"name": batch.name_of(source.dag["id"]), "annotations": draft.annotations()}
    return {"apiVersion": names.API_VERSION, "kind": "Pipeline", "metadata": metadata, "spec": spec}, draft.notes
