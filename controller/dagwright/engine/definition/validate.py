"""What can be wrong with a task once it is merged."""

from collections import Counter
from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from dagwright.api import names
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import FieldPath, Named, Problem
from dagwright.api.task import KINDS, POD_KINDS, POD_SETTINGS, Task
from dagwright.kinds.base import PodKind
from dagwright.runner.protocol import EXEC_STRING_BYTES

_FOR_CALLBACKS = {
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
    "timeout",
}


def _kind_problems(task: Task) -> Iterator[Problem]:
    kinds, decides = task.kinds, "branch" if task.branch else "shortCircuit" if task.short_circuit else None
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
    if task.branch and task.short_circuit:
        yield Problem(("shortCircuit",), "cannot be set together with branch")


def exec_problems(task: Task) -> Iterator[Problem]:
    """What Linux would not hand to a program. A rendered task is checked again."""
    texts: dict[FieldPath, str] = {("env", Named(each.name)): f"{each.name}={each.value}" for each in task.env}
    for field in ("command", "args") if task.container else ():
        texts |= {("container", field, index): word for index, word in enumerate(getattr(task.container, field))}
    for place, text in texts.items():
        if "\0" in text:
            yield Problem(place, "holds a NUL character, which no program can be given")
        elif task.container and (size := len(text.encode())) >= EXEC_STRING_BYTES:
            yield Problem(
                place,
                f"is {size:,} bytes, and Linux gives a program at most {EXEC_STRING_BYTES // 1024} KiB in one; "
                "use a bash or python task, which can take more",
            )


def task_problems(task: Task, spec: PipelineSpec) -> Iterator[Problem]:
    yield from _kind_problems(task)
    yield from exec_problems(task)
    if task.kinds and isinstance(task.body, PodKind) and task.body.names_a_workspace_file and not spec.workspace:
        yield Problem((task.kinds[0],), "names a file in the workspace, and spec.workspace is not set")
    for container in task.pod_template.get("spec", {}).get("containers", ()):
        if container["name"] != names.MAIN and "image" not in container:
            message = f"{container['name']} has no image; the task's own container is named main"
            yield Problem(("podTemplate", "spec", "containers"), message)
    for name, count in Counter(variable.name for variable in task.env).items():
        if count > 1:
            yield Problem(("env",), f"sets {name} {count} times")


def callback_problems(task: Task, spec: PipelineSpec) -> Iterator[Problem]:
    yield from task_problems(task, spec)
    for field in sorted(task.model_fields_set - _FOR_CALLBACKS):
        yield Problem((to_camel(field),), "has no meaning in a callback, which is one pod and changes no outcome")
