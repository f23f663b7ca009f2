"""Defines the Backfill resource, which makes one run for each interval in a range of dates."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from dagwright.api.conditions import Condition, ObjectStatus
from dagwright.api.fields import Fragment, ObjectName, Spec, model_check
from dagwright.api.requests import WHY, YOUR_NAME, Comment, Person
from dagwright.api.run import RunPhase


class BackfillSpec(Spec):
    """One run for each interval of a Pipeline's schedule in a range of dates, oldest first."""

    pipeline: ObjectName = Field(description="The name of a Pipeline that has a schedule.")
    start: str = Field(alias="from", description="The earliest logical date.")
    end: str = Field(alias="to", description="The latest logical date. A date alone includes its whole day.")
    max_active_runs: int | None = Field(None, ge=1, description="How many runs at once. Unset, as in the Pipeline.")
    rerun: Literal["Missing", "Failed", "Stale", "All"] = Field(
        "Missing",
        description="Which dates run: those that never did, also those that failed, only the stale ones, or all.",
    )
    params: Fragment = Field({}, description="Values for the Pipeline's parameters.")
    cancel: bool = Field(False, description="Set it to start no more runs and to stop those that are active.")
    by: Person | None = Field(None, description=f"Who starts the backfill, {YOUR_NAME}")
    comment: Comment | None = Field(None, description=WHY)
    cancelled_by: Person | None = Field(None, description=f"Who cancels it, {YOUR_NAME}")
    cancel_comment: Comment | None = Field(None, description="Why it is cancelled.")

    @model_check
    def _is_cancelled_if_it_says_why(self) -> None:
        if (self.cancelled_by or self.cancel_comment) and not self.cancel:
            raise ValueError("cancelledBy and cancelComment go with cancel: true")


class BackfillStatus(ObjectStatus):
    """How the backfill is going."""

    conditions: list[Condition] = Field([], description="`Ready` once every run has succeeded, `Finished` once ended.")
    phase: RunPhase | None = Field(None, description="Where the backfill stands.")
    reason: str | None = Field(None, description="Why, in one word.")
    message: str | None = Field(None, description="Why, in a sentence.")
    progress: str | None = Field(None, description="Intervals dealt with, out of all.")
    total: int = Field(0, description="How many intervals the range has.")
    succeeded: int = Field(0, description="Runs that succeeded.")
    failed: int = Field(0, description="Runs that failed or were deleted.")
    cancelled: int = Field(0, description="Runs that were cancelled.")
    passed_over: dict[str, int] = Field({}, description="Intervals that `rerun` left alone, by how they had gone.")
    active: list[str] = Field([], description="The runs that have not ended.")
    next_date: datetime | None = Field(None, description="The next logical date to deal with, while there is one.")
    last_date: datetime | None = Field(None, description="No logical date later than this is dealt with.")
    cancelled_at: datetime | None = Field(None, description="When the controller saw that it was cancelled.")
    finished_at: datetime | None = Field(None, description="When the backfill ended.")

    @property
    def dealt_with(self) -> int:
        return self.succeeded + self.failed + self.cancelled + sum(self.passed_over.values())
