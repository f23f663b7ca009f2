"""Makes the pod that waits for a task's turn, and works out what it lacks once that has come."""

import re

from dagwright.api import names
from dagwright.api.fields import Json, compact_json, map_at
from dagwright.api.run import Phase
from dagwright.engine.ahead.fitness import READ_AT_START, reads_an_output
from dagwright.engine.definition.merge import POD_SPEC, merge
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.engine.templating.rendering import Rendered
from dagwright.kinds.bash import Bash
from dagwright.pods.delivery import literal, with_main
from dagwright.pods.manifest import PodSetting, launch_for, launch_of
from dagwright.pods.observe import main_container, main_state, why_not_started
from dagwright.runner.protocol import AHEAD_VARIABLE, Report
from dagwright.tasks.libraries import libraries_for

_NO_WORK = Bash.model_construct(script="")


def _early(view: RunView, instance: Instance, setting: PodSetting) -> tuple[Json, Json]:
    """Returns the pod without the variables that read outputs, and what its runner may load."""
    task, entry = instance.task, view[instance]
    assert entry.ahead
    attempt = entry.attempt + (entry.phase is Phase.WAITING)
    coming = entry.model_copy(update={"attempt": attempt, "pod": entry.ahead.pod, "pool": None})
    outer = view.get
    view = RunView(
        view.run,
        view.revision,
        view.status,
        view.stored,
        view.cache,
        lambda p: coming if p == instance.path else outer(p),
    )
    env = [each for each in task.env if not (task.templating and reads_an_output(each))]
    settings = view.with_inputs(instance, task.model_copy(update={task.kind: None} | {"bash": _NO_WORK, "env": env}))
    unrendered = settings.task.model_copy(update={"bash": None} | {task.kind: task.body})
    launch = launch_of(view, instance, Rendered(unrendered), setting, is_early=True)
    prefixes = launch.job["secrets"]["prefixes"] if launch.job else []
    return launch.pod, libraries_for(task, view.definition) | {"prefixes": prefixes}


def _digest(pod: Json, libraries: Json) -> str:
    return names.digest(compact_json([pod, libraries]), length=20)


def waiting_pod(view: RunView, instance: Instance, setting: PodSetting) -> Json:
    """Raises Invalid, TaskError or a Need."""
    pod, libraries = _early(view, instance, setting)
    order = with_main(env=[{"name": AHEAD_VARIABLE, "value": literal(compact_json(libraries))}])
    metadata = merge(pod["metadata"], {"labels": {names.AHEAD: _digest(pod, libraries)}})
    return pod | {"metadata": metadata, "spec": merge(pod["spec"], order, POD_SPEC)}


def _apart(pod: Json) -> tuple[dict[str, str], Json]:
    """Returns the task's plain variables, and the rest of the pod without the label of its pool."""
    main, metadata = main_container(pod), pod["metadata"]
    plain = {each["name"]: each["value"] for each in main.get("env", ()) if "value" in each}
    others = [each for each in main.get("env", ()) if "value" not in each]
    containers = [each | {"env": others} if each is main else each for each in pod["spec"]["containers"]]
    labels = {key: value for key, value in metadata["labels"].items() if key != names.POOL}
    return plain, {"metadata": metadata | {"labels": labels}, "spec": pod["spec"] | {"containers": containers}}


def hand_over(view: RunView, instance: Instance, setting: PodSetting, pod: Json) -> bytes | None:
    """Returns the job and the variables for the waiting pod, or None if it would differ from a pod made now.

    Raises Invalid, TaskError or a Need.
    """
    launch, (early, libraries) = launch_for(view, instance, setting), _early(view, instance, setting)
    (wanted, shape), (given, early_shape) = _apart(launch.pod), _apart(early)
    lacking = {name: value for name, value in wanted.items() if given.get(name) != value}
    is_same = pod["metadata"]["labels"].get(names.AHEAD) == _digest(early, libraries) and shape == early_shape
    # Kubernetes has already put each variable into the fields that refer to it.
    text = str(early["spec"]).replace("$$", "") if lacking else ""
    is_too_late = any(READ_AT_START.fullmatch(name) or f"$({name})" in text for name in lacking)
    if launch.job is None or not is_same or is_too_late or given.keys() - wanted.keys():
        return None
    variables = {name: value.replace("$$", "$") for name, value in lacking.items()}
    return compact_json({"job": launch.job, "variables": variables}).encode()


def has_given_up(pod: Json) -> bool:
    """Tells whether the runner of a pod that was started ahead has ended with no job."""
    was_ahead = any(each["name"] == AHEAD_VARIABLE for each in main_container(pod).get("env", ()))
    return was_ahead and Report(main_state(pod).get("terminated", {}).get("message", "")).unused


def lacking_room(pod: Json) -> set[str]:
    """Returns the resources, such as `cpu` or `pods`, for want of which the scheduler has no node for the pod."""
    reason, message = why_not_started(pod) if "nodeName" not in pod["spec"] else ("", "")
    found = set(re.findall(r"Insufficient ([\w./-]*\w)", message)) | ({"pods"} if "Too many pods" in message else set())
    return found if reason == "Unschedulable" else set()


def holds_room(pod: Json) -> set[str]:
    return {"pods", *(key for each in pod["spec"]["containers"] for key in map_at(each, "resources", "requests"))}
