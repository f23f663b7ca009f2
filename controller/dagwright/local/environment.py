"""Builds the environment that Kubernetes would give a task, from Secrets and ConfigMaps in files."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from dagwright.api import names
from dagwright.api.fields import map_at, maps_at
from dagwright.api.task import EnvVar, Task
from dagwright.runner.protocol import TaskError
from dagwright.tasks.process import Process


@dataclass(frozen=True)
class Sources:
    secrets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    config_maps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def find(self, kind: str, name: str) -> Mapping[str, str]:
        found = (self.secrets if kind == "Secret" else self.config_maps).get(name)
        if found is None:
            raise TaskError(f"the {kind} {name} is needed; give a file that holds it with --with")
        return found


def _value(variable: EnvVar, sources: Sources) -> str | None:
    if variable.value_from is None:
        return variable.value or ""
    for source, kind in (("secretKeyRef", "Secret"), ("configMapKeyRef", "ConfigMap")):
        if isinstance(reference := variable.value_from.get(source), dict):
            name, key = str(reference.get("name")), str(reference.get("key"))
            try:
                if (value := sources.find(kind, name).get(key)) is None:
                    raise TaskError(f"the {kind} {name} has no key {key}")
            except TaskError:
                if not reference.get("optional"):
                    raise
                return None
            return value
    raise TaskError(f"env[{variable.name}] takes its value from the pod, and a local run has none")


def _from_the_template(task: Task, sources: Sources) -> dict[str, str]:
    """Returns the variables that the `envFrom` of the task's container gives."""
    containers = maps_at(map_at(task.pod_template, "spec"), "containers")
    found: dict[str, str] = {}
    for entry in (each for main in containers if main["name"] == names.MAIN for each in maps_at(main, "envFrom")):
        kind, reference = ("Secret", "secretRef") if "secretRef" in entry else ("ConfigMap", "configMapRef")
        # A local run does not insist on what only the pod's template names.
        with contextlib.suppress(TaskError):
            keys = sources.find(kind, str(map_at(entry, reference).get("name")))
            found |= {entry.get("prefix", "") + key: value for key, value in keys.items()}
    return found


def environment_of(process: Process, sources: Sources, task: Task) -> dict[str, str]:
    environment = _from_the_template(task, sources) | {
        prefix + key: value
        for secret, prefix in process.connections
        for key, value in sources.find("Secret", secret).items()
    }
    values = {variable.name: _value(variable, sources) for variable in process.env}
    return environment | {name: value for name, value in values.items() if value is not None}
