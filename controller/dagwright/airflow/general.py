"""Translates the tasks of one DAG that take the general path, which is to run as their own Airflow class."""

import re
from collections.abc import Iterable, Mapping

from dagwright.airflow import links
from dagwright.airflow.batch import Batch
from dagwright.airflow.report import Notes
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import Source
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.authoring.python.values import key_of
from dagwright.runner.airflow import docker
from dagwright.runner.airflow.names import COUNT, ENVIRONMENT, SECRETS, VARIABLES, object_name
from dagwright.runner.protocol import AIRFLOW_CALLABLE

# These are the names of the Pipeline's templates. Each extends the one before.
WITH_ENVIRONMENT, IMAGE, AIRFLOW, WITH_PODS = "environment", "image", "airflow", "airflow-pods"
_MOST_IMPORTS = 40
_MOST_LISTED = 20
_ON_OTHER_CLUSTERS = re.compile(r"GKE|Eks")
_NEED_OTHER_RIGHTS = {"KubernetesJobOperator", "SparkKubernetesOperator", "KubernetesResourceBaseOperator"}
_USES_THE_DATABASE = (
    r"\b(provide_session|create_session|settings\.Session|DagRun\.find|XCom\.(get_\w+|set|clear)|DagModel\.\w+|"
    r"get_previous_ti|previous_ti|get_(dr|ti)_count|get_task_states|task_state_store|asset_state_store)\b|"
    r"""(?<=["'])airflow (dags|tasks|db|variables|connections|pools) \w+"""
)


def _outputs(tasks: Iterable[str]) -> Json:
    return {each: f"{{{{ outputs{key_of(each)} }}}}" for each in sorted(tasks)}


def _call(template: str = AIRFLOW, **kwargs: object) -> Json:
    given = {key: value for key, value in kwargs.items() if value}
    return {"extends": template} | ({"python": {"kwargs": given}} if given else {})


def lane_of(task: Json) -> str | None:
    """Returns the mapped group whose instances the task shares."""
    return task["mapped_groups"][-1] if task["mapped_groups"] else None


class General:
    def __init__(self, source: Source, batch: Batch, refused: Mapping[str, str], notes: Notes) -> None:
        self._source, self._batch, self._refused, self._notes = source, batch, refused, notes
        # These mapped tasks need a task before them to count their instances.
        self.counted: set[str] = set()

    def _reads(self, task: Json | None, tasks: set[str], needed: Iterable[str] = ()) -> Json:
        """Returns the arguments that give a task these XComs. Listing many for each task would grow with the square."""
        beside = sorted(self._source.xcoms_beside(task["id"])) if task else []
        if len(tasks) <= _MOST_LISTED:
            return {"xcoms": _outputs(tasks), "beside": beside}
        return {
            "xcoms": _outputs(tasks & {*needed, *(task["xcoms"] if task else ())}),
            "beside": beside,
            "upstream": True,
        }

    def count(self, task: Json) -> Json:
        return _call(**self._reads(task, self._source.xcoms_for(task["id"])), gives="count", states=True)

    def callback(self, name: str, task: Json | None = None) -> Json:
        """Returns a callback of the DAG, or the one that a task needs if its pod is lost."""
        source = self._source
        tasks = set(source.tasks) if source.pulled is None else source.pulled & set(source.tasks)
        # A task's callback must not wait for tasks that are not upstream.
        readable = tasks & source.ancestors[task["id"]] if task else tasks
        return _call(callback=name, error="{{ error }}", **self._reads(task, readable))

    def _template_for(self, task: Json) -> str:
        """Returns the template with the rights that the task needs, and notes what else it does."""
        name, bases, fields, notes = task["id"], set(task["bases"]), task["fields"], self._notes
        notes.starts_runs |= "TriggerDagRunOperator" in bases
        if "DockerOperator" in bases:
            notes.lost += [(name, f"{each}, which only Docker has, so it fails") for each in docker.unsupported(fields)]
            for claim in docker.claims(fields):
                notes.needs[f"PersistentVolumeClaim {claim}"].add("what the Docker volume of that name has")
            return WITH_PODS
        if any(map(_ON_OTHER_CLUSTERS.match, bases)):
            return AIRFLOW
        if bases & _NEED_OTHER_RIGHTS:
            notes.lost.append((name, f"its service account needs rights over what {task['airflow_class']} creates"))
        elif "KubernetesPodOperator" not in bases:
            return AIRFLOW
        if isinstance(elsewhere := fields.get("namespace"), str):
            where = elsewhere if self._source.is_written(elsewhere) else "that a variable names"
            notes.needs[f"Rights over pods in the namespace {where}, if that is another"].add(
                f"for the service account {self._batch.options.accounts[1]}"
            )
        return WITH_PODS

    def body(self, task: Json, reason: str) -> Json:
        name, bases, source = task["id"], set(task["bases"]), self._source
        if task["class"] == "SubDagOperator" and {"conf", "propagate_skipped_state"}.isdisjoint(task["given"]):
            pipeline = self._batch.name_of(f"{source.dag['id']}.{name}")
            return {"runPipeline": {"pipeline": pipeline, "logicalDate": "{{ logical_date }}"}}
        if bases & links.NEED_THE_SCHEDULER:
            self._notes.stand_ins.add(name)
            self._notes.lost.append((name, f"it needs Airflow's scheduler, and {reason}; an approval stands in for it"))
            return {"approval": {"message": f"Do what {task['airflow_class']} did here, and then approve."}}
        self._notes.in_airflow[name] = reason
        template, setups = self._template_for(task), source.distant_setups(name)
        reads = self._reads(task, source.xcoms_for(name), setups) | {"setups": setups, "states": bool(setups)}
        stops_all = (
            "ShortCircuitOperator" in bases and task["fields"].get("ignore_downstream_trigger_rules") is not False
        )
        decides = "SkipMixin" in bases and "BaseSensorOperator" not in bases
        gives = "shortCircuit" if stops_all else "branch" if decides else None
        if task["expand"] is None:
            after = (each for each, above in source.ancestors.items() if gives and name in above)
            counted = [each for each in after if each in self._refused and self._needs_a_count(each)]
            return ({gives: True} if gives else {}) | _call(template, **reads, gives=gives, counted=counted)
        if gives and not task["in_mapped_group"]:
            self._notes.lost.append((name, "a mapped task cannot branch or short-circuit, so all that follows it runs"))
        if len(task["mapped_groups"]) > task["in_mapped_group"]:
            self._notes.lost.append((name, "it is mapped within a mapped group, and runs for only one of the two"))
        return {"forEach": self._for_each(task)} | _call(template, **reads, index="{{ item_index }}")

    def _first_in_lane(self, name: str) -> str:
        """Returns the first task of its mapped group that leads to this one."""
        tasks, lane = self._source.tasks, lane_of(self._source.tasks[name])
        parent = next((each for each in tasks[name]["upstream"] if lane and lane_of(tasks[each]) == lane), None)
        return self._first_in_lane(parent) if parent else name

    def _needs_a_count(self, name: str) -> bool:
        task = self._source.tasks[name]
        return task["expand"] is not None and task["expand_length"] is None and self._first_in_lane(name) == name

    def _for_each(self, task: Json) -> Json:
        name, lane = task["id"], {"lane": lane_of(task)} if task["mapped_groups"] else {}
        if task["expand_length"] is not None:
            return {"items": list(range(task["expand_length"]))} | lane
        self.counted |= {name} if self._needs_a_count(name) else set()
        return {"items": f"{{{{ outputs{key_of(self._first_in_lane(name) + COUNT)} | default([]) }}}}"} | lane

    def _note_needs(self) -> None:
        source, needs = self._source, self._notes.needs
        for name in source.variables:
            needs[f"Secret {SECRETS}" if is_sensitive(name) else f"ConfigMap {VARIABLES}"].add(name)
        for conn_id in source.connections:
            needs[f"Secret {object_name(conn_id)} (the connection {conn_id})"].add(
                "url, or type, host, port, login, password, schema and extra"
            )
        self._notes.connections |= {*source.connections, *source.dag["default_connections"]}
        if read := source.read["environment"]:
            needs[f"ConfigMap or Secret {ENVIRONMENT}, unless the image sets them"] |= set(read)
        if call := source.mentions(_USES_THE_DATABASE):
            self._notes.lost.append(("", f"its code uses {call}, which fails without Airflow's database"))
        for path, why in self._batch.project.left_out.items():
            is_named = path.is_file() and source.mentions(rf"""["'/]{re.escape(path.name)}["']""")
            if is_named or any(file.is_relative_to(path) for file in source.used_files):
                self._notes.lost.append(("", f"it needs {source.layout.name_of(path)}, which {why} and is left out"))

    def _airflow_template(self, *, is_influenced: bool) -> Json:
        source, layout, dag = self._source, self._source.layout, self._source.dag["id"]
        imports = dict.fromkeys(re.findall(r"(?m)^(?:from|import) (airflow(?:\.\w+)+)", source.code))
        kwargs = {
            "file": layout.name_of(source.file),
            "dag": dag,
            "task": "{{ task }}",
            # A default that the file computes is the one that Airflow finds when the task runs.
            "run": {"url": "{{ run_url }}", "params": {} if is_influenced else "{{ params }}"},
            "shape": source.dag["shape"],
            "project": self._batch.project.names,
            "paths": [*map(layout.name_of, layout.folders)],
            "imports": [*imports][:_MOST_IMPORTS],
        }
        kwargs |= {"keeps": True} if dag in self._batch.keepers else {}
        kwargs |= {"states": True} if source.mentions("get_task_instance") else {}
        account = {"podTemplate": {"spec": {"serviceAccountName": self._batch.options.accounts[0]}}}
        return {"extends": IMAGE} | account | {"python": {"callable": AIRFLOW_CALLABLE, "kwargs": kwargs}}

    def templates(self, used: set[str], *, is_influenced: bool) -> Json:
        """Returns the templates that these need."""
        sources = [{kind: {"name": ENVIRONMENT, "optional": True}} for kind in ("configMapRef", "secretRef")]
        own = [
            {"name": f"DAGWRIGHT_POD_{each.upper()}", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{each}"}}}
            for each in ("name", "uid")
        ]
        with_pods = {
            "serviceAccountName": self._batch.options.accounts[1],
            "containers": [{"name": names.MAIN, "env": own}],
        }
        every: Json = {
            WITH_ENVIRONMENT: {
                "podTemplate": {"spec": {"containers": [{"name": names.MAIN, "envFrom": sources}]}},
            },
            IMAGE: {
                "extends": WITH_ENVIRONMENT,
                "image": self._batch.image or self._batch.default_image,
                # Airflow's own image gives its files to group 0.
                "podTemplate": {"spec": {"securityContext": {"runAsGroup": 0}}},
            },
            AIRFLOW: self._airflow_template(is_influenced=is_influenced),
            WITH_PODS: {"extends": AIRFLOW, "podTemplate": {"spec": with_pods}},
        }
        needed = dict(list(every.items())[: max((n + 1 for n, name in enumerate(every) if name in used), default=0)])
        self._notes.starts_pods = WITH_PODS in needed
        if AIRFLOW in needed:
            self._note_needs()
        return needed
