"""Builds status conditions in the form that kstatus (and so Flux) reads."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from dagwright.api.fields import Status


class Condition(Status):
    type: str = Field(description="`Ready`, `Reconciling`, `Stalled` or, on a run, `Finished`.")
    status: Literal["True", "False"] = Field(description="Whether the condition holds.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, in a sentence.")
    last_transition_time: datetime = Field(description="When `status` last changed.")


def updated_conditions(
    previous: Sequence[Condition], holds: Mapping[str, bool], reason: str, message: str, now: datetime
) -> list[Condition]:
    since = {(old.type, old.status == "True"): old.last_transition_time for old in previous}
    return [
        Condition(
            type=name,
            status="True" if held else "False",
            reason=reason,
            message=message,
            last_transition_time=since.get((name, held), now.replace(microsecond=0)),
        )
        for name, held in holds.items()
    ]
