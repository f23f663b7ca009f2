"""The `runPipeline` kind starts a run of another Pipeline."""

from pydantic import Field

from dagwright.api.fields import TemplatedName, Text, Value
from dagwright.kinds.base import Kind, T, Waits


class RunPipeline(Kind):
    pipeline: TemplatedName = Field(description="The Pipeline to start a run of.")
    logical_date: Text | None = Field(None, description="That run's logical date. Unset, it is given none.")
    params: dict[str, Value] = Field({}, description="That run's parameters.")
    wait: bool = Field(True, description="End as that run does. If false, succeed once it is created.")

    keeps_type = (("params",),)
    trusted = (("pipeline",),)

    def wait_with(self, waits: Waits[T]) -> T:
        return waits.for_child(self.pipeline, until_it_ends=self.wait)
