"""Keeps when the runs of an imported DAG began and ended, as Airflow's tasks use that as a watermark."""

from datetime import datetime
from typing import Any

from dagwright.api.run import PastRun, PipelineRunStatus, RunPhase
from dagwright.api.state import PipelineStateSpec

KEPT = 32


def record_of(name: str, status: PipelineRunStatus) -> PastRun | None:
    """Returns None for a run that has not both started and ended."""
    fields: dict[str, Any] = {field: getattr(status, field, name) for field in PastRun.model_fields}
    return PastRun.model_construct(**fields) if all(fields.values()) else None


def with_run(state: PipelineStateSpec, run: PastRun) -> PipelineStateSpec:
    """The latest success stays however many runs fail after it."""
    others = (each for each in state.past_runs if each.logical_date != run.logical_date)
    runs = sorted([*others, run], key=lambda each: each.logical_date)
    older = [each for each in runs[:-KEPT] if each.phase is RunPhase.SUCCEEDED]
    return state.model_copy(update={"past_runs": [*older[-1:], *runs[-KEPT:]]})


def runs_before(state: PipelineStateSpec, date: datetime) -> list[PastRun]:
    """Returns the run before that date, and the latest earlier success if that is another, newest first."""
    earlier = [each for each in reversed(state.past_runs) if each.logical_date < date]
    success = [each for each in earlier if each.phase is RunPhase.SUCCEEDED][:1]
    return earlier[:1] + [each for each in success if each is not earlier[0]]
