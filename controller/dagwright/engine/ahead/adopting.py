"""Gives an attempt the pod that was started ahead for it, or an ordinary one if that proves of no use."""

from dataclasses import replace

from dagwright.api.fields import Json
from dagwright.api.run import Phase
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Idle, NotCreated, Observation, Running, Sighting, Starting, Unused


def adoption(draft: Draft, instance: Instance) -> Json:
    """Returns the fields by which an attempt that is being opened takes its waiting pod, if there is one."""
    entry = draft[instance]
    if entry.waiting_pod and isinstance(seen := draft.look_up(("observation", entry.waiting_pod)), Idle):
        return {"pod": entry.waiting_pod, "pod_uid": seen.uid, "node": seen.node, "ahead": entry.ahead}
    return {}


def as_ordinary(draft: Draft, instance: Instance, seen: Sighting) -> Observation | None:
    """Notes what is seen of an adopted pod, and tells it as if the pod had been made for the open attempt.

    Creating it then means handing it the job, which comes after the write that records its UID.
    """
    entry = draft[instance]
    if isinstance(seen, Unused):
        is_void = entry.stopping and entry.stopping.reason in (Reason.TIMEOUT, Reason.DISRUPTED)
        pod = instance.path.pod_name(draft.run.name, draft.run.uid, entry.attempt)
        unknown = dict.fromkeys(("ahead", "pod_uid", "node", "started_at", *["stopping"] * bool(is_void)))
        draft.note(instance, phase=Phase.PENDING, pod=pod, **unknown)
        return NotCreated()
    if isinstance(seen, Idle):
        draft.note(instance, pod_uid=seen.uid, node=seen.node)
        return NotCreated() if seen.uid or entry.stopping or draft.stop_from_outside(instance) else None
    if isinstance(seen, Starting) and entry.opened_at:
        return replace(seen, created_at=max(seen.created_at, entry.opened_at))
    # The time that the pod has waited is no part of the attempt.
    if isinstance(seen, Running | Ended) and seen.started_at and entry.opened_at:
        return replace(seen, started_at=max(seen.started_at, entry.started_at or entry.opened_at, entry.opened_at))
    return seen
