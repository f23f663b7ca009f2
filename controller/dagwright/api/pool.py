"""Defines the Pool resource, a limit on tasks that several pipelines share."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from dagwright.api.conditions import Condition, ObjectStatus
from dagwright.api.fields import ANY_SCHEMA, Spec, Status, format_duration, model_check, parse_duration

MOST_STARTS = 100_000


@dataclass(frozen=True)
class Rate:
    starts: int
    window: timedelta

    def __str__(self) -> str:
        return f"{self.starts}/{format_duration(self.window)}"


def parse_rate(value: Any) -> Rate:
    """Raises ValueError. A unit alone, as in `100/m`, stands for one of it."""
    if not (found := re.fullmatch(r"(\d{1,18}) ?/ ?(.+)", text := str(value).strip(), re.ASCII)):
        raise ValueError(f"{text[:50]!r} is not a rate; write a whole number and a length of time, like 100/1m")
    if int(found[1]) > MOST_STARTS:
        raise ValueError(f"a rate can have up to {MOST_STARTS:,} starts; choose a shorter length of time")
    if not (window := parse_duration(f"1{found[2]}" if found[2] in ("s", "m", "h", "d", "w") else found[2])):
        raise ValueError(f"the length of time in {text} must be longer than zero")
    return Rate(int(found[1]), window)


class PoolSpec(Spec):
    """A limit on the tasks of a namespace that name it: how many have a pod at once, and how often they start."""

    slots: int | None = Field(None, ge=0, description="How many have a pod at once. Zero holds them all back.")
    rate: Annotated[Rate, PlainValidator(parse_rate), ANY_SCHEMA] | None = Field(
        None, description="How many attempts start in any window of that length, such as `100/1m`."
    )
    description: str | None = Field(None, description="What the pool protects.")

    @model_check
    def _has_a_limit(self) -> None:
        if self.slots is None and self.rate is None:
            raise ValueError("a Pool needs slots, a rate, or both")


class Starts(Status):
    by: datetime = Field(description="They had started by then.")
    count: int = Field(description="How many.")


class PoolStatus(ObjectStatus):
    """How the pool is used, about a second behind. A controller that takes over reads only `starts` and `granted`."""

    conditions: list[Condition] = Field([], description="`Ready` if the spec is valid.")
    used: int | None = Field(None, description="Slots in use.")
    waiting: int | None = Field(None, description="Tasks that wait only for the pool.")
    holders: list[str] = Field([], description="The first runs that hold slots.")
    started: int | None = Field(None, description="The attempts that count against `rate` now.")
    starts: list[Starts] = Field([], description="When those started, rounded up.")
    granted: int = Field(0, description="How many more may have started since this was written.")
