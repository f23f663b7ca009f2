"""Defines the PipelineState resource, which remembers a pipeline's past when its runs are gone."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dagwright.api.fields import Json, Status
from dagwright.api.needs import Input
from dagwright.api.problems import parse
from dagwright.api.run import PastRun, Phase
from dagwright.api.usage import PastTask

# A logical date is from 1900 to 2999, and its interval can reach some years beyond.
_YEARS = range(1800, 3100)


def _within_reach(moment: datetime) -> datetime:
    if moment.year not in _YEARS:
        raise ValueError(f"no schedule reaches the year {moment.year}")
    return moment


Moment = Annotated[datetime, AfterValidator(_within_reach)]


class Position(Status):
    schedule: str = Field(description="The schedule that this position was reached under.")
    last_tick: Moment | None = Field(None, description="When the latest scheduled run was due.")
    next_tick: Moment | None = Field(None, description="When the next one is due.")
    edited_at: Moment | None = Field(None, description="When the schedule changed, until the first run after that.")
    passed_over: int = Field(0, description="Intervals that got no run just before the latest, as catchup is off.")


class FailedChildren(Status):
    task: str = Field(description="The parent's task that started them.")
    positions: str = Field(description="Their positions in its `forEach`, like `0-99,101`. With no `forEach`, `0`.")
    cancelled: bool = Field(False, description="Whether they were cancelled.")
    tasks: dict[str, Phase] | None = Field(None, description="Their tasks that did not succeed. Unset if none ran.")


class Children(Status):
    parent_uid: str = Field(description="The UID of the run that started them.")
    failed: list[FailedChildren] = Field([], description="Those that did not succeed.")
    pending: dict[str, str] = Field({}, description="The positions of those still to come, by the parent's task.")
    tasks: dict[str, Phase] | None = Field(None, description="The tasks that did not succeed in children that did.")


class EndedChildren(Status):
    key: str = Field(description="A digest of the parent's UID, its task and the logical date.")
    positions: str = Field(description="The positions of the children that have ended.")
    latest: str = Field(description="A digest of the latest ending, so that it is recorded only once.")


class Span(Status):
    start: Moment = Field(description="The first logical date of a stretch of runs that ended alike.")
    end: Moment = Field(description="The first logical date after it.")
    phase: Literal["Succeeded", "Failed", "Cancelled", "Unfinished"] = Field(description="How they ended.")
    tasks: dict[str, Phase] | None = Field(None, description="The tasks that did not succeed. Unset if none ran.")
    had: str | None = Field(None, description="The tasks that the runs had, as positions in `taskNames`, like `0-9`.")
    only_tore_down: bool = Field(False, description="Whether every task was skipped but the teardowns.")
    children: Children | None = Field(None, description="The children of one run for this date, until all succeed.")

    @property
    def awaits_children(self) -> bool:
        """Tells whether a child of the run that last wrote here has failed or is still to come."""
        return self.children is not None


class SeenIds(Status):
    until: Moment = Field(description="When they are forgotten.")
    digests: str = Field(description="A digest of each, separated by spaces.")


class TriggerState(Status):
    versions: dict[str, int] = Field({}, description="The version of each dataset that the latest run was started by.")
    ids: list[SeenIds] = Field([], description="The events that have started a run, oldest first.")
    listed: str = Field("", description="The digests of those that a poll still lists, which are never forgotten.")
    cursor: str | None = Field(None, description="What a poll's next check is given, as JSON text.")
    checks: int = Field(0, description="How many of its checks have been dealt with.")
    checked_at: Moment | None = Field(None, description="When the latest of them was made.")
    trouble: str | None = Field(None, description="What was wrong with that check.")


class Remembered(Status):
    value: str = Field(description="The task's output, as JSON text.")
    run: str = Field(description="A digest of its run's UID.")
    date: Moment | None = Field(None, description="That run's logical date, if it was given one.")
    as_of: Moment = Field(description="The end of its interval, or when a run with no date saved it.")


class PipelineStateSpec(Status):
    """A pipeline's place in its schedule, and how each date went. Only the controller and `cut-over` write it."""

    position: Position | None = Field(None, description="The place in the schedule.")
    outcomes: list[Span] = Field([], description="Past outcomes, oldest first.")
    horizon: Moment | None = Field(None, description="Outcomes before this are unknown.")
    task_names: list[str] = Field([], description="The names of the tasks that past runs had.")
    ended_children: list[EndedChildren] = Field([], description="The child runs that ended lately, newest first.")
    inputs: list[Input] = Field([], description="The versions of the datasets that past runs were made from.")
    reruns: int = Field(0, description="How often stale intervals have been given a run.")
    triggers: dict[str, TriggerState] = Field({}, description="What each trigger has started a run for.")
    tasks: dict[str, PastTask] = Field({}, description="How long tasks took, and how much memory they needed.")
    past_runs: list[PastRun] = Field([], description="The latest runs of an imported DAG, by logical date.")
    remembered: dict[str, list[Remembered]] = Field({}, description="The values of each name in `state`, oldest first.")


def spec_of_state(state: Json) -> PipelineStateSpec:
    """Raises Invalid."""
    return parse(PipelineStateSpec, state["spec"], at=(f"PipelineState/{state['metadata']['name']}", "spec"))
