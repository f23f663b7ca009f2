"""Defines the requests that people add to a run's spec, and the record that its status keeps of them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from dagwright.api.fields import Spec, Status, model_check

Person = Annotated[str, Field(min_length=1, max_length=512)]
Comment = Annotated[str, Field(max_length=300)]
YOUR_NAME = "as `kubectl auth whoami` gives the name. The chart's admission policy refuses any other."
WHY = "Why, for the record."


class Request(Spec):
    id: str = Field(min_length=1, max_length=63, description="Unique in the run. Status answers each id once.")
    action: Literal["Cancel", "Clear", "Mark", "Approve", "Reject"] = Field(description="What to do.")
    task: str | None = Field(
        None, description="A task's path, such as `customer[3].load`. Unset, `Clear` and `Mark` are for the whole run."
    )
    downstream: bool = Field(False, description="For `Clear`: also everything downstream of the task.")
    failed: bool = Field(False, description="For `Clear`: only tasks that failed, or could not run for a failure.")
    latest: bool = Field(False, description="For `Clear`: go on with the Pipeline as it is now, not as it was pinned.")
    all: bool = Field(
        False, description="For `Approve` and `Reject`: answer everything that is asking within the task."
    )
    phase: Literal["Succeeded", "Failed"] | None = Field(None, description="For `Mark`: what to mark it as.")
    run_uid: str | None = Field(
        None, description="For `Mark`, `Approve` and `Reject`: the run's UID, which whoever creates a run cannot know."
    )
    by: Person | None = Field(None, description=f"Who asks, {YOUR_NAME}")
    comment: Comment | None = Field(None, description=WHY)
    previewed: str | None = Field(
        None, max_length=63, description="A digest of a preview. The request is refused if it would now do otherwise."
    )

    @model_check
    def _fits_the_action(self) -> None:
        if (self.phase is None) == (self.action == "Mark"):
            raise ValueError("Mark needs a phase, and no other action takes one")
        if self.action != "Clear" and (self.downstream or self.failed or self.latest):
            raise ValueError("downstream, failed and latest are only for Clear")
        if self.all and self.action not in ("Approve", "Reject"):
            raise ValueError("all is only for Approve and Reject")
        if self.action == "Cancel" and self.task is not None:
            raise ValueError("Cancel is for the whole run; to stop one task, mark it")


class Act(Status):
    action: str = Field(description="`Trigger`, or the action of a request.")
    at: datetime = Field(description="When the run was created, or the request answered.")
    id: str | None = Field(None, description="The id of the request.")
    by: str | None = Field(None, description="Who did it, if they gave their name.")
    comment: str | None = Field(None, description="Why.")
    answer: str | None = Field(None, description="What came of the request.")
    latest: bool = Field(False, description="Whether it moved the run to the Pipeline as it was then.")
