"""Sets preparations aside, so that the next task which needs one opens it again."""

from datetime import datetime

from dagwright.api.run import OPEN, Phase, PipelineRunStatus, Stop, TaskStatus
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.stopping import reopened


def _set_aside(entry: TaskStatus) -> TaskStatus:
    return changed(reopened(entry), phase=Phase.CANCELLED, reason=Reason.CLEARED, message="cleared")


def without_failures(status: PipelineRunStatus) -> PipelineRunStatus:
    """Keeps an old failure from failing the tasks that a request lets run."""
    kept = {name: _set_aside(e) if e.phase is Phase.FAILED else e for name, e in status.preparations.items()}
    return status.model_copy(update={"preparations": kept})


def forgotten(status: PipelineRunStatus, now: datetime) -> PipelineRunStatus:
    """Has the ref and the requirements resolved again, for a run that pins another definition."""
    if not status.preparations:
        return status
    stop = Stop(reason=Reason.CLEARED, message="cleared", since=now)
    entries = status.preparations.items()
    kept = {name: changed(e, stopping=stop) if e.phase in OPEN else _set_aside(e) for name, e in entries}
    commits = [*dict.fromkeys([*status.earlier_commits, *([status.code.commit] if status.code else ())])]
    return status.model_copy(update={"preparations": kept, "code": None, "earlier_commits": commits[-10:]})
