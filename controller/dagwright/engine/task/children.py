"""Starts, retries and follows the run that a `runPipeline` task makes."""

from collections.abc import Mapping

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json
from dagwright.api.run import Awaited, PipelineRunStatus, Trigger
from dagwright.engine import ranges
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.view import RunView
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, NotCreated, Outcome
from dagwright.engine.templating.checks import mentions_item
from dagwright.runner.protocol import TaskError

# The ids of the requests that a parent makes of its child start with this.
PARENT_RETRY = "parent-retry-"
_MOST_SIBLING_CHARACTERS = 10_000


def _status(run: Json) -> Json:
    status: Json = run.get("status", {})
    return status


def _has_ended(child: Json) -> bool:
    asked = {request.get("id", "") for request in child["spec"].get("requests", ())}
    is_retried = any(each.startswith(PARENT_RETRY) for each in asked - _status(child).get("requests", {}).keys())
    return "finishedAt" in _status(child) and not is_retried


def is_live(draft: Draft, instance: Instance) -> bool:
    """Tells whether the task waits for a child that has not ended."""
    name, call = draft[instance].child, instance.task.run_pipeline
    child = draft.watch(instance, "run", name) if name and call and call.wait else None
    return child is not None and not _has_ended(child)


def _start(draft: Draft, instance: Instance, pipeline: str, name: str) -> Ended | Hold:
    if isinstance(refusal := draft.watch(instance, "observation", name), Ended):
        return refusal
    if draft[instance].child_seen:
        return Ended(Outcome.FAILED, Reason.CHILD_FAILED, f"the run {name} was deleted")
    if draft.run.depth >= limits.NESTED_RUNS:
        raise TaskError(f"runs that start runs can go at most {limits.NESTED_RUNS} deep")
    if isinstance(held := draft.world.outline(pipeline), Hold) and held.reason is Reason.PIPELINE_NOT_FOUND:
        raise TaskError(held.message)
    if not (isinstance(refusal, NotCreated) and refusal.retry_at and draft.wake_at(instance, refusal.retry_at)):
        draft.act(draft.create, instance)
    if isinstance(refusal, NotCreated):
        return Hold(Reason.WAITING_FOR_QUOTA, refusal.message, refusal.awaited)
    return Hold(Reason.WAITING_FOR_CHILD, f"starting {name}", Awaited(run=name))


def look(draft: Draft, instance: Instance, pipeline: str, *, until_it_ends: bool) -> Ended | Hold:
    entry = draft[instance]
    # The name outlasts the attempt, so neither a retry nor a restart starts a second child. A clear does.
    name = entry.child or f"{names.slug(pipeline, 52)}-{names.digest(draft.run.uid, *instance.path, entry.attempt)}"
    draft.note(instance, child=name)
    if (child := draft.watch(instance, "run", name)) is None:
        return _start(draft, instance, pipeline, name)
    draft.note(instance, child_seen=True)
    status, request = _status(child), f"{PARENT_RETRY}{entry.attempt}"
    if not until_it_ends or status.get("phase") == "Succeeded":
        return Ended(Outcome.SUCCEEDED, output=compact_json(name))
    if not _has_ended(child):
        held = f": {status['message']}" if status.get("phase") == "Queued" else ""
        return Hold(Reason.WAITING_FOR_CHILD, f"waiting for {name}{held}", Awaited(run=name))
    is_older = child["metadata"].get("annotations", {}).get(names.PARENT_ATTEMPT) != str(entry.attempt)
    if entry.spent and is_older and request not in status.get("requests", ()):
        draft.ask[name] = {
            "id": request,
            "action": "Clear",
            "failed": True,
            "comment": f"{draft.run.name} retries it"[:300],
        }
        draft.table.work.add_next_round(instance)
        return Hold(Reason.WAITING_FOR_CHILD, f"clearing what failed in {name}", Awaited(run=name))
    return Ended(Outcome.FAILED, Reason.CHILD_FAILED, f"{name} is {status['phase']}: {status.get('message')}")


def _siblings(view: RunView, instance: Instance) -> dict[str, str]:
    """Says which item the child is. If all items are for one date, it also says which have yet to succeed."""
    found = {names.PARENT_TASK: str(instance.whole)}
    if not (instance.is_item and (fan := view[instance.whole].for_each) and (call := instance.task.run_pipeline)):
        return found
    found[names.PARENT_INDEX] = str(instance.indexes[-1])
    if not instance.node.when_sees_item and not mentions_item(call.pipeline, call.logical_date or ""):
        to_come = ranges.complement(fan.succeeded, fan.count)
        found |= {names.SIBLINGS: to_come} if len(to_come) < _MOST_SIBLING_CHARACTERS else {}
    return found


def child_run(view: RunView, parent: Json, instance: Instance) -> Json:
    """Returns the PipelineRun to create. Raises Invalid or TaskError."""
    call, entry, run = view.rendered(instance).run_pipeline, view[instance], view.run
    assert call
    inherited = parent["metadata"].get("annotations", {})
    annotations = {
        names.PARENT: run.name,
        names.PARENT_UID: run.uid,
        names.PARENT_ATTEMPT: str(entry.attempt),
        names.ROOT_UID: inherited.get(names.ROOT_UID, run.uid),
        names.ANCESTORS: ",".join(filter(None, (inherited.get(names.ANCESTORS), run.pipeline))),
        names.DEPTH: str(run.depth + 1),
        **_siblings(view, instance),
    } | ({names.AWAITED: "true"} if call.wait else {})
    labels = {
        names.PIPELINE: names.label_value(call.pipeline),
        names.RUN: entry.child,
        names.TRIGGER: Trigger.PIPELINE.label,
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": "PipelineRun",
        "metadata": {"name": entry.child, "labels": labels, "annotations": annotations},
        "spec": call.model_dump(by_alias=True, exclude_defaults=True, exclude={"wait"}),
    }


def too_many(child: Json, descendants: int) -> Ended | None:
    """Refuses a child if the runs below the children of its first ancestor, which are counted, are at their limit."""
    annotations, pipeline = child["metadata"]["annotations"], child["spec"]["pipeline"]
    is_recursive = pipeline in annotations[names.ANCESTORS].split(",")
    most = limits.RECURSIVE_DESCENDANTS if is_recursive else limits.DESCENDANTS
    if annotations[names.DEPTH] == "1" or descendants < most:
        return None
    where = f", if {pipeline} starts itself" if is_recursive else ""
    return Ended(
        Outcome.INVALID, Reason.CHILD_REFUSED, f"the children of one run can lead to at most {most:,} more runs{where}"
    )


def _waiting_entry(parent: Json, name: str) -> Mapping[str, object] | None:
    """An entry that waits for a child is never packed."""
    entries = (entry for section in ("tasks", "items") for entry in _status(parent).get(section, {}).values())
    return next((each for each in entries if each.get("child") == name and "finishedAt" not in each), None)


def why_orphaned(child: Json, status: PipelineRunStatus, parent: Json | None) -> str | None:
    """Returns why a child must stop, if the task that waited for it is being stopped or is gone."""
    annotations, name = child["metadata"].get("annotations", {}), child["metadata"]["name"]
    if names.AWAITED not in annotations:
        return None
    waited = f"{annotations.get(names.PARENT)}, which waited for this run,"
    metadata = parent["metadata"] if parent else {}
    # A parent with a finalizer is still there to stop its children in order.
    is_going = "deletionTimestamp" in metadata and names.TEARDOWN_FINALIZER not in metadata.get("finalizers", ())
    if parent is None or is_going or metadata["uid"] != annotations.get(names.PARENT_UID):
        message = f"{waited} was deleted"
    elif (entry := _waiting_entry(parent, name)) is None:
        message = f"{waited} no longer does"
    else:
        return f"{waited} was stopped" if "stopping" in entry else None
    retries = sum(
        key.startswith(PARENT_RETRY) and not answer.startswith("refused") for key, answer in status.requests.items()
    )
    # Whoever has cleared it since wants it to go on.
    return None if status.reopened > retries else message
