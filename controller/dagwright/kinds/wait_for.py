"""The `waitFor` kind waits for a time or for another pipeline."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from dagwright.api.fields import Duration, TemplatedName, Text, model_check
from dagwright.kinds.base import Kind, T, Waits


class WaitFor(Kind):
    time: Text | None = Field(None, description="A date and time, or `06:30` for the first after the interval's end.")
    delay: Duration | None = Field(None, description="Instead, how long to wait from when the task is ready.")
    pipeline: TemplatedName | None = Field(None, description="Instead, another Pipeline whose run must have succeeded.")
    task: str | None = Field(None, description="Wait only for this task of that run.")
    logical_date: Text | None = Field(None, description="The date of that run. Unset, the same as this run's.")
    if_failed: Literal["Wait", "Fail"] = Field("Wait", description="Whether to keep waiting for it to be put right.")

    @model_check
    def _waits_for_one_thing(self) -> None:
        if sum(value is not None for value in (self.time, self.delay, self.pipeline)) != 1:
            raise ValueError("needs exactly one of time, delay and pipeline")
        if self.pipeline is None and (self.task or self.logical_date):
            raise ValueError("task and logicalDate need a pipeline")

    def wait_with(self, waits: Waits[T]) -> T:
        if self.pipeline is None:
            return waits.for_time(self.time, self.delay or timedelta())
        return waits.for_pipeline(self.pipeline, self.task, self.logical_date, fails_with_it=self.if_failed == "Fail")
