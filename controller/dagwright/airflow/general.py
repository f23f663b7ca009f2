"""Translates the tasks of one DAG that take the general path, which is to run as their own Airflow class."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product

from dagwright.airflow import links
from dagwright.airflow.batch import Batch, object_name
from dagwright.airflow.report import Notes
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import Source
from dagwright.api.fields import Json
from dagwright.authoring.python.values import key_of
from dagwright.runner.airflow.setup import PLACEHOLDER, SECRETS
from dagwright.runner.airflow.task import COUNT
from dagwright.runner.protocol import AIRFLOW_CALLABLE

_DATES = (
    "logical_date",
    "data_interval_start",
    "data_interval_end",
    "prev_data_interval_start_success",
    "prev_data_interval_end_success",
)
_RUN = {"id": "{{ run_id }}", "attempt": "{{ attempt }}", "url": "{{ run_url }}", "params": "{{ params }}"}


def literal_items(expand: object) -> list[Json] | None:
    """Returns the arguments of each mapped instance, or None if they are not known until the run."""
    if isinstance(expand, dict) and "$" not in expand and all(isinstance(each, list) for each in expand.values()):
        return [dict(zip(expand, values, strict=True)) for values in product(*expand.values())]
    return expand if isinstance(expand, list) else None


class General:
    def __init__(self, source: Source, batch: Batch, refused: Mapping[str, str], notes: Notes) -> None:
        self._source, self._batch, self._refused, self._notes = source, batch, refused, notes
        # These mapped tasks need a task before them to count their instances.
        self.counted: set[str] = set()
        self.variables: set[str] = set()

    def call(self, task: Json, **more: object) -> Json:
        source, name = self._source, task["id"]
        xcoms = {each: f"{{{{ outputs{key_of(each)} }}}}" for each in sorted(source.xcoms_for(name))}
        own = self._connections(source.connections(name) - source.connections(None))
        kwargs = {key: value for key, value in ({"xcoms": xcoms, "connections": own} | more).items() if value}
        secrets = {"connections": self._secrets_for(source.connections(name))} if own else {}
        return {"extends": "airflow"} | secrets | ({"python": {"kwargs": kwargs}} if kwargs else {})

    def body(self, task: Json, reason: str) -> Json:
        name, bases, source = task["id"], set(task["bases"]), self._source
        needs_host = "DockerOperator" in bases
        if needs_host or bases & links.NEED_THE_SCHEDULER:
            what = "a Docker engine" if needs_host else "Airflow's scheduler"
            self._notes.lost.append((name, f"it needs {what}, and {reason}; an approval stands in for it"))
            return {"approval": {"message": f"Do what {task['class']} did here, and then approve."}}
        self._notes.in_airflow[name] = reason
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
            return ({gives: True} if gives else {}) | self.call(task, gives=gives, counted=counted)
        if gives:
            self._notes.lost.append((name, "a mapped task cannot branch or short-circuit, so all that follows it runs"))
        if task["in_mapped_group"]:
            self._notes.remarks.append((name, "each task of a mapped group waits for all instances of the one before"))
        if (items := literal_items(task["expand"])) is None:
            self.counted.add(name)
        fan = f"{{{{ outputs{key_of(name + COUNT)} }}}}" if items is None else list(range(len(items)))
        return {"forEach": fan} | self.call(task, index="{{ item_index }}")

    def _is_counted(self, name: str) -> bool:
        expand = self._source.tasks[name]["expand"]
        return name in self._refused and expand is not None and literal_items(expand) is None

    def _connections(self, ids: set[str]) -> Json:
        for conn_id in ids:
            keys = "url, or type, host, port, login, password, schema and extra"
            self._notes.needs[f"Secret {object_name(conn_id)} (the connection {conn_id})"].add(keys)
        kinds = {conn_id: self._source.read["connections"].get(conn_id, {}).get("type") for conn_id in sorted(ids)}
        return {
            conn_id: {"secret": object_name(conn_id)} | ({"type": kind} if kind else {})
            for conn_id, kind in kinds.items()
        }

    def _secrets_for(self, ids: set[str]) -> list[str]:
        has_more = any(map(is_sensitive, self._source.variables)) or any(
            PLACEHOLDER[:10] in text for text in self.files.values()
        )
        return sorted(map(object_name, ids)) + [SECRETS] * has_more

    @cached_property
    def files(self) -> dict[str, str]:
        return {name: self._batch.secrets.taken_out(name, text) for name, text in self._source.files.items()}

    def template(self) -> Json:
        source, layout, needs = self._source, self._source.layout, self._notes.needs
        for name in source.variables:
            if is_sensitive(name):
                needs[f"Secret {SECRETS}"].add(name)
            else:
                self.variables.add(name)
        if read := source.read["environment"]:
            needs[f"Variables in the image's environment, or in the env of {source.dag['id']}'s tasks"] |= set(read)
        texts = self.files.values()  # Reading them takes their secrets out.
        for key, place in self._batch.secrets.taken.values():
            if any(PLACEHOLDER.format(key) in text for text in texts):
                needs[f"Secret {SECRETS}"].add(f"{key} (the secret at {place})")
        kwargs = {
            "file": layout.name_of(source.file),
            "dag": source.dag["id"],
            "task": "{{ task }}",
            "run": _RUN | {name: f"{{{{ {name} }}}}" for name in _DATES},
            "paths": len(layout.folders) > 1 and [*map(layout.name_of, layout.folders)],
            "variables": self.variables and "{{ vars }}",
            "connections": self._connections(source.connections(None)),
        }
        call = {"callable": AIRFLOW_CALLABLE, "kwargs": {key: value for key, value in kwargs.items() if value}}
        secrets = self._secrets_for(source.connections(None))
        return {"extends": "image"} | ({"connections": secrets} if secrets else {}) | {"python": call}
