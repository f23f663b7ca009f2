"""Tells what a step of a run adds to its PipelineState, which is written before the run's own status."""

from collections.abc import Callable
from datetime import datetime

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json, Key
from dagwright.api.run import PipelineRunStatus, RunPhase
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.datasets import inputs, writes
from dagwright.engine.definition.compile import Definition
from dagwright.engine.run import past_runs, remembering
from dagwright.engine.schedule.coverage import with_outcome
from dagwright.engine.status.diff import ends_its_date


def change_to_state(
    run: Json,
    old: PipelineRunStatus,
    new: PipelineRunStatus,
    definition: Definition | None,
    datasets: Callable[[Key], DatasetStateSpec],
    now: datetime,
) -> Callable[[PipelineStateSpec], PipelineStateSpec] | None:
    """Returns None if there is nothing to add. A change that is made twice has the effect of one."""
    has_ended, values = ends_its_date(run, old, new), remembering.to_remember(definition, old, new)
    is_made_anew = has_ended and new.reads and new.phase is RunPhase.SUCCEEDED
    is_made_anew = is_made_anew and not (definition and writes.leaves_old_data(run, new, definition, datasets))
    is_news = definition and (new.phase, new.reopened) != (old.phase, old.reopened) and definition.runs_airflow
    past_run = past_runs.record_of(run["metadata"]["name"], new) if is_news else None

    def change(state: PipelineStateSpec) -> PipelineStateSpec:
        if past_run:
            state = past_runs.with_run(state, past_run)
        if values:
            state = remembering.with_values(state, values, run, new, now)
        if has_ended and new.reads:
            state = (inputs.with_success if is_made_anew else inputs.with_start)(state, new.reads)
        return with_outcome(state, new, run) if has_ended else state

    return change if has_ended or values or past_run else None
