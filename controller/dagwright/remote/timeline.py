"""Tells who has done what to a run, oldest first."""

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.requests import Act
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.children import PARENT_RETRY


def _origin(run: Json) -> str:
    labels, annotations = (run["metadata"].get(part, {}) for part in ("labels", "annotations"))
    if is_restored(run):
        return "restored or copied"
    return {
        "schedule": "made by the schedule",
        "backfill": f"made by the backfill {annotations.get(names.BACKFILL)}",
        "pipeline": f"started by the run {annotations.get(names.PARENT)}",
        "stale": "made as its interval was stale",
        "dataset": "started by an update of a dataset",
        "webhook": "started by a webhook",
        "poll": "started by a poll",
    }.get(labels.get(names.TRIGGER), "triggered")


def timeline_of(run: Json) -> list[Json]:
    """Returns the fields of an `Act` for each entry. A request that the status has no record of has no time or name."""
    status = run["status"]
    acts: list[Json] = list(status.get("timeline", ()))
    if acts and acts[0]["action"] == "Trigger":
        first = acts.pop(0) | {"answer": "triggered"}
    else:
        first = Act(action="Trigger", at=run["metadata"]["creationTimestamp"], answer=_origin(run)).to_json()
    recorded, answers = {act.get("id") for act in acts}, status.get("requests", {})
    written = {each.get("id"): each for each in run["spec"].get("requests", ())}
    earlier = [
        {"id": key, "answer": answer} | {field: written.get(key, {}).get(field) for field in ("action", "comment")}
        for key, answer in answers.items()
        if key not in recorded and key in written
    ]
    waiting = [
        {"id": key, "action": each.get("action"), "answer": f"{each.get('action')} has no answer yet"}
        for key, each in written.items()
        if key and key not in answers
    ]
    done = [act["action"] for act in (*earlier, *acts) if not act["answer"].startswith("refused")]
    # A run's backfill, its parent and its deletion cancel it with no request.
    is_cancelled = status.get("reason") == Reason.CANCELLED and done[-1:] != ["Cancel"] and "finishedAt" in status
    ending = [{"action": "Stop", "at": status["finishedAt"], "answer": status["message"]}] if is_cancelled else []
    return [first, *earlier, *acts, *ending, *waiting]


def is_nameless(act: Json) -> bool:
    """Tells whether a person did this and is not known."""
    is_ours = (
        act["answer"] != "triggered"
        if act["action"] == "Trigger"
        else act.get("id", PARENT_RETRY).startswith(PARENT_RETRY)
    )
    return "at" in act and not (act.get("by") or is_ours)
