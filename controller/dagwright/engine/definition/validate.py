"""Finds what is wrong with a spec once its tasks are merged and parsed."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic.alias_generators import to_camel

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import FieldPath, Named, Problem
from dagwright.api.task import (
    GROUP_SETTINGS,
    KINDS,
    POD_KINDS,
    POD_SETTINGS,
    PROGRAM_KINDS,
    UNSET,
    WAITS_FOR_THE_PAST,
    EnvVar,
    Task,
)
from dagwright.engine import effort
from dagwright.engine.definition.params import declaration_problem
from dagwright.engine.definition.parsing import Parsed
from dagwright.engine.definition.sharing import Once
from dagwright.kinds.base import PodKind, RunnerKind
from dagwright.kinds.container import Container
from dagwright.runner.protocol import EXEC_STRING_BYTES

FOR_ONE_POD = {
    *POD_KINDS,
    *POD_SETTINGS,
    "name",
    "extends",
    "templating",
    "retries",
    "retry_delay",
    "retry_backoff",
    "max_retry_delay",
    "disruption_retries",
    "exit_codes",
    "trust_output",
    "timeout",
}
_FOR_GROUPS = {*KINDS, *GROUP_SETTINGS, "name", "extends", "depends_on", "teardown", "produces"}
_PLAIN_NAME = re.compile(r"[^./\[\]]+")


def _why_no_file(task: Task) -> str | None:
    """A task with no pod has no output, and takes any format from the defaults."""
    if not task.has_pod:
        return None
    if not task.has_python:
        which = "a container task" if task.container else "bash in your own image"
        return f"for {which}, which has no runner to send it; use bash in Dagwright's image, or a python task"
    if not (isinstance(task.body, RunnerKind) and task.body.can_output_a_file):
        return f"for {task.kinds[0]}; it is for bash, python and http"
    if task.http and task.http.save_to:
        return "together with saveTo; keep one"
    if task.python and task.sensor:
        return "for a python sensor, which must return a true value; return a Path"
    return "for a branch, whose output names tasks" if task.branch else None


def _kind_problems(task: Task, kinds: list[str]) -> Iterator[Problem]:
    decides = "branch" if task.branch else "shortCircuit" if task.short_circuit else None
    if not kinds:
        yield Problem((), f"has no kind; give it one of {', '.join(map(to_camel, KINDS))}, as in `empty: {{}}`")
    elif len(kinds) > 1:
        yield Problem((kinds[1],), f"a task has exactly one kind, and this one has {' and '.join(kinds)}")
    elif decides and not task.has_pod:
        yield Problem((decides,), f"needs an output, and {kinds[0]} has none")
    elif task.sensor and not task.has_pod:
        yield Problem(("sensor",), f"repeats a pod, and {kinds[0]} has none; give it a timeout instead")
    elif task.for_each and (decides or task.latest_only):
        yield Problem(("forEach",), f"cannot be set together with {decides or 'latestOnly'}")
    elif task.container and not (task.container.command or task.image or task.pod_template):
        yield Problem(("container",), "needs a command, or an image whose entry point is to run")
    elif "exit_codes" in task.model_fields_set and kinds[0] not in PROGRAM_KINDS and not task.group:
        yield Problem(("exitCodes",), f"is for {', '.join(PROGRAM_KINDS)} tasks; {kinds[0]} runs no program of yours")
    elif task.output_format == "File" and (cause := _why_no_file(task)):
        yield Problem(("outputFormat",), f"cannot be File {cause}")
    if task.remember and kinds and not task.group and (not task.has_pod or task.output_format == "File"):
        yield Problem(("remember",), f"needs a small output, and this {kinds[0]} task has none")
    if task.branch and task.short_circuit:
        yield Problem(("shortCircuit",), "cannot be set together with branch")


def _text_problem(text: str, is_for_a_container: bool) -> str | None:
    if "\0" in text:
        return "holds a NUL character, which no program can be given"
    if is_for_a_container and (size := len(text.encode())) >= EXEC_STRING_BYTES:
        return (
            f"is {size:,} bytes, and Linux gives a program at most {EXEC_STRING_BYTES // 1024} KiB in one; "
            "use a bash or python task, which can take more"
        )
    return None


def _value_problems(env: list[EnvVar], is_for_a_container: bool) -> Iterator[Problem]:
    for each in env:
        if message := _text_problem(f"{each.name}={each.value}", is_for_a_container):
            yield Problem(("env", Named(each.name)), message)


def _word_problems(container: Container) -> Iterator[Problem]:
    for field in ("command", "args"):
        for index, word in enumerate(getattr(container, field)):
            if message := _text_problem(word, True):
                yield Problem(("container", field, index), message)


def exec_problems(task: Task) -> Iterator[Problem]:
    """Finds what Linux would not hand to a program. A rendered task is checked again."""
    yield from _value_problems(task.env, bool(task.container))
    yield from _word_problems(task.container) if task.container else ()


def _env_problems(env: list[EnvVar], is_for_a_container: bool) -> Iterator[Problem]:
    yield from _value_problems(env, is_for_a_container)
    for name, count in Counter([variable.name for variable in env]).items():
        if count > 1:
            yield Problem(("env",), f"sets {name} {count} times")


def _pod_problems(pod_template: Json) -> Iterator[Problem]:
    for container in pod_template.get("spec", {}).get("containers", ()):
        if container["name"] != names.MAIN and "image" not in container and UNSET not in container:
            message = f"{container['name']} has no image; the task's own container is named main"
            yield Problem(("podTemplate", "spec", "containers"), message)


class TaskChecks:
    """Checks the tasks of one definition. A field that several share is checked, and reported, for the first."""

    def __init__(self, spec: PipelineSpec) -> None:
        self._spec = spec
        # The same field gets the same iterator, which has nothing left the second time.
        self._of_env, self._of_words, self._of_pod = Once(_env_problems), Once(_word_problems), Once(_pod_problems)

    def of_task(self, task: Task) -> Iterator[Problem]:
        yield from _kind_problems(task, kinds := task.kinds)
        yield from self._of_env(task.env, bool(task.container)) if task.env else ()
        yield from self._of_words(task.container) if task.container else ()
        yield from self._of_pod(task.pod_template) if task.pod_template else ()
        body = None if self._spec.workspace or not kinds else task.body
        if isinstance(body, PodKind) and body.names_a_workspace_file:
            yield Problem((kinds[0],), "names a file in the workspace, and spec.workspace is not set")

    def of_callback(self, task: Task) -> Iterator[Problem]:
        yield from self.of_task(task)
        for field in sorted(task.model_fields_set - FOR_ONE_POD):
            yield Problem((to_camel(field),), "has no meaning in a callback, which is one pod and changes no outcome")


def _placement_problems(task: Task, groups: Sequence[Task]) -> Iterator[Problem]:
    """Finds the fields that have no meaning on a group, on a teardown, or within one of those."""

    def refused(fields: Sequence[str], message: str) -> Iterator[Problem]:
        return (Problem((to_camel(field),), message) for field in fields if getattr(task, field))

    if task.group:
        for field in sorted(task.model_fields_set - _FOR_GROUPS):
            yield Problem((to_camel(field),), "has no meaning on a group; set it on the group's tasks")
        if task.callbacks.retry:
            yield Problem(("callbacks", "retry"), "never fires for a group; set it on the group's tasks")
    if (task.group or groups) and not _PLAIN_NAME.fullmatch(task.name):
        yield Problem(("name",), "cannot hold . / [ or ] in a group or as a group's name, as paths use them")
    if task.teardown and "trigger_rule" in task.model_fields_set:
        yield Problem(("triggerRule",), "has no meaning on a teardown, which runs however other tasks end")
    if task.teardown:
        yield from refused(("branch", "short_circuit", "latest_only"), "cannot be set on a teardown")
    if task.teardown or any(group.teardown for group in groups):
        yield from refused(WAITS_FOR_THE_PAST, "could hold up a teardown for ever")
    elif any(group.for_each for group in groups):
        yield from refused(WAITS_FOR_THE_PAST, "cannot be set within a group that has forEach; set it on that group")
    if any(group.for_each for group in groups):
        message = "cannot be set within a group that has forEach; set it on that group"
        yield from refused(("late_after", "produces"), message)
    if any(each.for_each for each in (task, *groups)):
        yield from refused(("remember",), "would have a value for each item; put it on a task that follows them")


def _count(parsed: Sequence[Parsed]) -> int:
    return sum(1 + _count(each.members) for each in parsed)


def _graph_problems(
    parsed: Sequence[Parsed], at: FieldPath, checks: TaskChecks, groups: list[Task]
) -> Iterator[Problem]:
    seen: set[str] = set()
    group_names = {each.task.name for each in parsed if each.members}
    teardowns = {each.task.name for each in parsed if each.task.teardown}
    for index, each in enumerate(parsed):
        task, locate = each.task, each.layers.locate
        if task.name in seen:
            yield Problem((*at, index, "name"), f"another task is already named {task.name!r}")
        seen.add(task.name)
        effort.spend(len(task.teardown.of) // 8 if task.teardown else 0)
        yield from map(locate, checks.of_task(task))
        if groups or task.group or task.teardown or task.remember:
            effort.spend(10)
            yield from map(locate, _placement_problems(task, groups))
        if group_names and (outer := re.split(r"[.\[]", task.name)[0]) in group_names and outer != task.name:
            yield locate(Problem(("name",), f"would read as a path into the group {outer}"))
        for other in teardowns.intersection(task.teardown.of) if task.teardown else ():
            yield locate(Problem(("teardown", "of"), f"{other} is a teardown, and sets nothing up"))
        if each.members and task.for_each and (size := _count(each.members)) > limits.TASKS_IN_AN_ITEM:
            message = f"has {size:,} tasks, and with forEach the limit is {limits.TASKS_IN_AN_ITEM}"
            yield locate(Problem(("group",), message))
        if each.members:
            yield from _graph_problems(each.members, each.members_at, checks, [*groups, task])


def _name_bytes(parsed: Sequence[Parsed], prefix: int = 0) -> int:
    """A group's task is named in full as its own entry, and alone in its group's."""
    sizes = [(each, len(compact_json(each.task.name).encode())) for each in parsed]
    return sum(prefix + size * (1 + bool(prefix)) + _name_bytes(each.members, prefix + size) for each, size in sizes)


def spec_problems(spec: PipelineSpec, parsed: Sequence[Parsed], checks: TaskChecks) -> Iterator[Problem]:
    if _name_bytes(parsed) > limits.ALL_TASK_NAMES_BYTES:
        yield Problem(("spec", "tasks"), f"the names come to more than {limits.ALL_TASK_NAMES_BYTES // 1024} KiB")
    for name, param in spec.params.items():
        if param.default is None and parsed and (spec.schedule.cron or spec.schedule.every):
            yield Problem(("spec", "params", name), "needs a default, as scheduled runs give no parameters")
        elif param.default is None and parsed and any(trigger.datasets for trigger in spec.triggers):
            yield Problem(("spec", "params", name), "needs a default, as datasets give their runs no parameters")
        if problem := declaration_problem(param, ("spec", "params", name)):
            yield problem
    yield from _graph_problems(parsed, ("spec", "tasks"), checks, [])
