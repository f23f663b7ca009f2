"""Works out what the pod of a preparation is to do, and the key of the store that it may write.

A key is the hash of all that the pod is given. So two pipelines share one only if they would make the same.
"""

import json
import re
from typing import NamedTuple

from dagwright.api.code import Git, PinnedCode
from dagwright.api.fields import Json, map_at, maps_at
from dagwright.api.names import digest
from dagwright.api.problems import parse
from dagwright.api.task import Task
from dagwright.engine.code.pod_parts import INSTALLING, influences, main_of
from dagwright.engine.definition.merge import POD, merge
from dagwright.engine.task.observations import Lack
from dagwright.kinds.base import ServiceKind
from dagwright.kinds.python import Python
from dagwright.runner.code import BUILD, FORMAT
from dagwright.runner.code.requirements import is_local, leaves_open

_POD_FIELDS = {"image", "env", "connections", "resources", "pod_template"}
_NAMING_FILES = re.compile(r"PIP_(CONSTRAINT|REQUIREMENT|FIND_LINKS|CONFIG_FILE|(CLIENT_)?CERT|(EXTRA_)?INDEX_URL)")
_OF_THE_RUN = ("/workspace", "file:///workspace", "/dagwright")


class Recipe(NamedTuple):
    # The pod may write below this key. The task is as it would be written, with its templates filled in.
    key: str
    task: Json
    # A task has not found in the store what this makes.
    was_missing: bool = False

    @property
    def work(self) -> Json:
        return map_at(self.task, "python", "kwargs")

    def as_task(self) -> Task:
        return parse(Task, self.task, ())

    @property
    def environment_name(self) -> str:
        return f"@environment-{self.key.rpartition('/')[2][:12]}"

    @property
    def shared_as(self) -> str | None:
        """Returns the name by which other runs may have the same. What a branch or a tag is can change at any time."""
        if self.task["python"]["callable"] == BUILD:
            return self.environment_name
        return f"{self.key}/{ref}" if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref := self.work["ref"]) else None

    def beside(self, lack: Lack) -> "Recipe":
        """Has it run where a task has just missed what it makes, as nodes differ in architecture and in images."""
        node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [lack.node]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": node}]}
        spec: Json = {"nodeSelector": {"kubernetes.io/arch": lack.architecture}} if lack.architecture else {}
        spec |= {"affinity": {"nodeAffinity": preferred}} if lack.node else {}
        return self._replace(task=self.task | {"podTemplate": merge(self.task["podTemplate"], {"spec": spec}, POD)})


def is_directly_below(key: str, folder: str) -> bool:
    return re.fullmatch(rf"{re.escape(folder)}/[-a-z0-9]{{1,64}}", key) is not None


def gets_code(task: Task) -> bool:
    return task.has_pod and not isinstance(task.body, ServiceKind)


def _recipe(folder: str, task: Task, work: Json, unhashed: Json, setting: str) -> Recipe:
    assert task.python
    written = task.model_dump(include=_POD_FIELDS, by_alias=True, exclude_defaults=True)
    key = f"{folder}/{digest(json.dumps([FORMAT, setting, work, influences(written)], sort_keys=True), length=40)}"
    python = {"callable": task.python.callable, "kwargs": work | unhashed | {"key": key}}
    return Recipe(key, written | {"name": folder, "python": python, "trustOutput": True})


def for_code(task: Task, code: Json, pinned: PinnedCode | None, setting: str) -> Recipe:
    """Takes the rendered task of the checkout, and the other fields of `spec.code`. Raises Invalid."""
    assert task.python
    git = parse(Git, task.python.kwargs, ("spec", "code", "git"))
    ref = pinned.commit if pinned else git.ref
    return _recipe("code", task, code | {"url": git.url, "path": git.path}, {"ref": ref}, setting)


def installing_part(task: Task) -> Task:
    """Returns all of a task that its environment depends on, with its templates still in it."""
    python = Python.model_construct(callable=BUILD, requirements=task.python.requirements if task.python else [])
    given = {field: value for field, value in INSTALLING.settings(task).items() if value}
    return Task.model_construct(name=task.name, templating=task.templating, python=python, **given)


def _needs_its_own_pod(part: Task, whole: Task) -> bool:
    """Tells whether installing would read the pipeline's files, the workspace, or what an init container has made."""
    assert part.python
    variables = [*maps_at(main_of(part.pod_template), "env"), *(each.model_dump() for each in part.env)]
    for name, value in ((str(each.get("name")), str(each.get("value") or "")) for each in variables):
        is_relative = _NAMING_FILES.fullmatch(name) and not all(re.match(r"/|\w+:/|\$", w) for w in value.split())
        if is_relative or any(word.startswith(_OF_THE_RUN) for word in re.split(r"\s|:(?!//)", value)):
            return True
    may_be_filled = bool(maps_at(map_at(whole.pod_template, "spec"), "initContainers"))
    fixed = {"configMap", "secret", "projected", *(() if may_be_filled else ("emptyDir",))}
    volumes = maps_at(map_at(part.pod_template, "spec"), "volumes")
    return any(map(fixed.isdisjoint, volumes)) or any(map(is_local, part.python.requirements))


def for_environment(part: Task, whole: Task, code: PinnedCode | None, setting: str) -> Recipe | None:
    """Takes the rendered part. Returns None if there is nothing that a pod of its own could install."""
    assert part.python
    requirements = [] if _needs_its_own_pod(part, whole) else part.python.requirements
    lock = code.lock if code else None
    if not (lock or requirements):
        return None
    unpinned = bool(code and code.unpinned) or leaves_open(requirements)
    work = {"lock": lock, "requirements": requirements, "unpinned": unpinned}
    return _recipe("environments", part, work, {"code": code.key if code and lock else None}, setting)
