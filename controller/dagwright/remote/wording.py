"""Puts the status of a run or a task in a few words."""

from datetime import datetime

from dagwright.api.fields import Json
from dagwright.engine.status.reasons import ROUTINE


def error_of(status: Json) -> str | None:
    return f"the controller keeps failing: {status['error']['message']}" if "error" in status else None


def summary_of(status: Json) -> str:
    """Says where a run or a backfill stands."""
    return "; ".join(filter(None, (status.get("message"), error_of(status)))) or "the controller has not seen it yet"


def is_held(task: Json) -> bool:
    return task["phase"] in ("Waiting", "Pending", "Running") and task.get("reason") not in ROUTINE


def seconds_of(task: Json) -> float | None:
    if "startedAt" not in task or "finishedAt" not in task:
        return None
    # One of the two may have been cut to a whole second.
    return max(
        0, (datetime.fromisoformat(task["finishedAt"]) - datetime.fromisoformat(task["startedAt"])).total_seconds()
    )


def duration_of(task: Json) -> str:
    if (seconds := seconds_of(task)) is None:
        return ""
    return f"{seconds:.3g}s" if seconds < 120 else f"{seconds // 60:.0f}m{seconds % 60:02.0f}s"


def detail_of(task: Json) -> str:
    if "message" in task:
        return str(task["message"])
    if "chosen" in task:
        return f"chose {', '.join(task['chosen']) or 'no task'}"
    if "outputInStore" in task:
        return str(task["outputInStore"])
    if "forEach" in task and "output" not in task:
        return f"{task['forEach']['count']:,} items"
    if "outputBytes" in task:
        return f"{task['outputBytes']:,} bytes of output"
    output: str = task.get("output", "")
    return output if len(output) <= 60 else output[:57] + "..."
