"""Defines when a Pipeline runs by itself, and how many of its runs are kept."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from dagwright.api.fields import Duration, OneOrMore, PositiveDuration, Spec, Text, model_check


class Except(Spec):
    holidays: OneOrMore[Text] = Field(
        [],
        max_length=20,
        description="Public holidays: a country such as `GB`, a region such as `GB-ENG`, or a market such as `XNYS`. "
        "It may be a list.",
    )
    dates: OneOrMore[Text] = Field([], max_length=2000, description="Days in `timeZone`, such as `2027-03-01`.")


class Schedule(Spec):
    cron: OneOrMore[str] | None = Field(
        None,
        max_length=20,
        description="Five fields, or a preset such as `@daily`, or a list of those. Read in `timeZone`.",
    )
    every: PositiveDuration | None = Field(None, description="Elapsed time between ticks, counted from `startDate`.")
    except_: Except | None = Field(
        None, alias="except", description="Days that have no tick. An interval stretches over them."
    )
    time_zone: str = Field("UTC", description="The IANA zone of `cron`, of dates with no offset, and of `ds`.")
    start_date: Text | None = Field(None, description="No logical date is earlier than this.")
    end_date: Text | None = Field(None, description="No logical date is later. A date alone includes its whole day.")
    catchup: bool = Field(False, description="Run every interval that was missed, not only the latest.")
    mode: Literal["Interval", "Tick"] = Field(
        "Interval",
        description="`Interval`: a run starts when its interval ends, and its logical date is the interval's start. "
        "`Tick`: the logical date is the tick itself.",
    )

    @model_check
    def _check_cron_and_every(self) -> None:
        if self.cron is not None and self.every:
            raise ValueError("has both cron and every; keep one")
        if self.every and self.every % timedelta(seconds=1):
            raise ValueError("every must be a whole number of seconds")


class History(Spec):
    succeeded: int = Field(30, ge=0, description="How many runs that succeeded are kept.")
    failed: int = Field(100, ge=0, description="How many runs that failed or were cancelled are kept.")
    keep: Duration = Field(
        timedelta(days=90), description="How long the store keeps a run after its end, with its logs and outputs."
    )
