"""Defines the requests that people add to a run's spec."""

from typing import Literal

from pydantic import Field

from dagwright.api.fields import Spec, model_check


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
    comment: str | None = Field(None, max_length=300, description="Why, for the record.")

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
