"""The `approval` kind waits for a person."""

from pydantic import Field

from dagwright.api.fields import Text
from dagwright.kinds.base import Kind, T, Waits


class Approval(Kind):
    message: Text = Field("", description="What the approver is asked.")

    def wait_with(self, waits: Waits[T]) -> T:
        return waits.for_approval(self.message)
