"""Follows Kustomize's renaming of Secrets where it cannot go itself: into variables' names, and into templates."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from dagwright.api.fields import Json
from dagwright.api.names import connection_prefix
from dagwright.api.pipeline import Kustomize
from dagwright.api.problems import MOST_PROBLEMS, FieldPath, Invalid, Problem, parse
from dagwright.api.task import SERVICE_KINDS
from dagwright.engine import effort
from dagwright.engine.definition.sharing import Total, size_of

# These are the places in a task that hold a pod's spec: its own, a Job's and the like, and a Pod's.
POD_SPECS = ("podTemplate/spec", "resource/manifest/spec/template/spec", "resource/manifest/spec")


def pod_references(source: str, volume: str) -> list[str]:
    """Returns the paths in a task that name a Secret or a ConfigMap, given what Kubernetes calls it in a pod."""
    in_container = f"env/valueFrom/{source}KeyRef/name", f"envFrom/{source}Ref/name"
    in_pod = [f"{group}/{path}" for group in ("containers", "initContainers") for path in in_container]
    in_pod += [f"volumes/{source}/{volume}", f"volumes/projected/sources/{source}/name"]
    return [in_container[0], *(f"{spec}/{path}" for spec in POD_SPECS for path in in_pod)]


# As in Kustomize, a path leads through lists, and ends at a name or at a map that has one.
SECRET_REFERENCES = (
    "connections",
    *(f"{kind}/connection" for kind in SERVICE_KINDS if kind != "resource"),
    *pod_references("secret", "secretName"),
    *(f"{spec}/{path}" for spec in POD_SPECS for path in ("imagePullSecrets", "volumes/csi/nodePublishSecretRef")),
)
# A generator adds this to a name, after any suffix.
_HASH = r"-[2456789bcdfghkmt]{10}$"
_LONGEST_NAME = 253


def _original(name: str, kustomize: Kustomize) -> str:
    """Returns the name without what Kustomize adds. A Secret from an overlay lacks what the bases below it add."""
    name = re.sub(_HASH, "", name)
    prefix, suffix = kustomize.name_prefix[:_LONGEST_NAME], kustomize.name_suffix[-_LONGEST_NAME:]
    effort.spend(4 + (len(prefix) + len(suffix)) // 2)
    heads = [prefix[: end.end()] for end in re.finditer(r"[-.]|$", prefix)]
    tails = [suffix[start.start() :] for start in re.finditer(r"^|[-.]", suffix)]
    name = name.removeprefix(max(filter(name.startswith, heads), key=len, default=""))
    return name.removesuffix(max(filter(name.endswith, tails), key=len, default=""))


def _changed(node: Any, steps: list[str], at: FieldPath, change: Callable[[Any, FieldPath], Any]) -> Any:
    """Returns a copy in which `change` has replaced what is at the end of the steps. `*` is each key of a map."""
    effort.spend(1 + (len(node) // 8 if isinstance(node, dict | list) else 0))
    if isinstance(node, list) and steps:
        return [_changed(item, steps, (*at, index), change) for index, item in enumerate(node)]
    if not steps:
        return change(node, at)
    if not isinstance(node, dict) or not (keys := [key for key in node if steps[0] in (key, "*")]):
        return node
    return node | {key: _changed(node[key], steps[1:], (*at, key), change) for key in keys}


def _in_bodies(body: Any, at: FieldPath, change: Callable[[Json, FieldPath], Json]) -> Any:
    """Changes a task's body, and those of its callbacks and its group."""
    effort.spend(1)
    if isinstance(body, list):
        return [_in_bodies(each, (*at, index), change) for index, each in enumerate(body)]
    if not isinstance(body, dict):
        return body
    for inner in (["callbacks", "*"], ["group", "tasks"]):
        if inner[0] in body:
            body = _changed(body, inner, at, lambda each, place: _in_bodies(each, place, change))
    return change(body, at)


class _Renames:
    def __init__(self, kustomize: Kustomize) -> None:
        self._kustomize = kustomize
        self._now_named = {_original(name, kustomize): name for name in kustomize.secrets}
        self._now_named |= {name: name for name in kustomize.secrets}
        self.problems: list[Problem] = []

    def _name(self, given: Any, at: FieldPath) -> Any:
        effort.spend(2)
        if isinstance(given, list):
            return [self._name(each, (*at, index)) for index, each in enumerate(given)]
        if isinstance(given, dict):
            return _changed(given, ["name"], at, self._name)
        if not isinstance(given, str) or "{{" in given or given.startswith("$"):
            return given
        if given not in self._now_named and (self._kustomize.name_prefix or self._kustomize.name_suffix):
            message = f"Kustomize cannot rename the Secret {given} in a template; list it in spec.kustomize.secrets"
            self.problems.append(Problem(at, message))
        return self._now_named.get(given, given)

    def of_secrets(self, body: Json, at: FieldPath) -> Json:
        for path in SECRET_REFERENCES:
            body = _changed(body, path.split("/"), at, self._name)
        return body

    def _former_prefixes(self, connections: list[Any]) -> Iterator[Json]:
        for each in connections:
            name = each.get("name") if isinstance(each, dict) and not each.get("prefix") else each
            if isinstance(name, str) and "{{" not in name and (was := _original(name, self._kustomize)) != name:
                yield {"name": name, "prefix": connection_prefix(was)}

    def of_variables(self, body: Json, _: FieldPath) -> Json:
        """Gives the keys of a renamed connection the variables that they had before, too."""
        if isinstance(listed := body.get("connections"), list) and (more := list(self._former_prefixes(listed))):
            return body | {"connections": [*listed, *more]}
        return body


def dataset_name(written: str, kustomize: Json) -> str:
    """Renames a dataset as Kustomize renames a Dataset. One that is written with its namespace stays as it is."""
    return (
        written
        if "/" in written
        else f"{kustomize.get('namePrefix') or ''}{written}{kustomize.get('nameSuffix') or ''}"
    )


def _with_datasets_renamed(spec: Json, kustomize: Json) -> Json:
    def renamed(given: Any, at: FieldPath) -> Any:
        if isinstance(given, list):
            return [renamed(each, at) for each in given]
        return dataset_name(given, kustomize) if isinstance(given, str) else _changed(given, ["dataset"], at, renamed)

    def of_body(body: Json, at: FieldPath) -> Any:
        return _changed(body, ["produces"], at, renamed)

    for steps in (["needs"], ["triggers", "datasets", "*"]):
        spec = _changed(spec, steps, (), renamed)
    for steps in (["tasks"], ["templates", "*"]):
        spec = _changed(spec, steps, (), lambda each, at: _in_bodies(each, at, of_body))
    return spec


def follow_renames(spec: Json) -> Json:
    """Takes one Pipeline's own spec. Raises Invalid."""
    if kustomize := spec.get("kustomize") or {}:
        effort.spend(2 * Total(size_of)(kustomize))
    renames = _Renames(parse(Kustomize, kustomize, ("spec", "kustomize")))
    if kustomize:
        spec = _changed(spec, ["templates", "*"], ("spec",), lambda each, at: _in_bodies(each, at, renames.of_secrets))
        spec = _with_datasets_renamed(spec, kustomize)
    if renames.problems:
        raise Invalid(renames.problems[:MOST_PROBLEMS])
    for steps in (["tasks"], ["defaults"], ["templates", "*"], ["callbacks", "*"], ["triggers", "poll"]):
        spec = _changed(spec, steps, (), lambda each, at: _in_bodies(each, at, renames.of_variables))
    return spec
