"""Defines the PipelineState resource, which remembers a pipeline's past when its runs are gone."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dagwright.api.fields import Json, Status
from dagwright.api.problems import parse
from dagwright.api.run import Phase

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


class PipelineStateSpec(Status):
    """A pipeline's place in its schedule, and how each logical date went. Only the controller writes it."""

    position: Position | None = Field(None, description="The place in the schedule.")
    outcomes: list[Span] = Field([], description="Past outcomes, oldest first.")
    horizon: Moment | None = Field(None, description="Outcomes before this are unknown.")
    task_names: list[str] = Field([], description="The names of the tasks that past runs had.")
    ended_children: list[EndedChildren] = Field([], description="The child runs that ended lately, newest first.")


def spec_of_state(state: Json) -> PipelineStateSpec:
    """Raises Invalid."""
    return parse(PipelineStateSpec, state["spec"], at=(f"PipelineState/{state['metadata']['name']}", "spec"))
