"""Defines the Dataset resource, and the DatasetState that remembers which intervals it covers."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from dagwright.api import limits
from dagwright.api.conditions import Condition, ObjectStatus
from dagwright.api.fields import Json, ObjectName, PositiveDuration, Spec, Status, model_check
from dagwright.api.problems import parse
from dagwright.api.run import DataInterval
from dagwright.api.state import Moment
from dagwright.api.timeline import NOTHING, Packed


class Update(Spec):
    start: str | None = Field(None, alias="from", description="The first instant that was written.")
    end: str | None = Field(
        None, alias="to", description="The instant at which that ends. A date alone includes its whole day."
    )

    @model_check
    def _has_both_ends(self) -> None:
        if (self.start is None) != (self.end is None):
            raise ValueError("needs both from and to, or neither for an update that covers no interval")


class DatasetSpec(Spec):
    """Data that pipelines produce and need, by the intervals of time that it covers."""

    description: str | None = Field(None, description="What the data is.")
    uri: str | None = Field(None, description="Where it is, for people to read.")
    fresh_within: PositiveDuration | None = Field(
        None, description="It is overdue if its newest data has had no update for this long."
    )
    shared_with: list[ObjectName] = Field([], description="The namespaces whose pipelines may need it.")
    time_zone: str = Field("UTC", description="The IANA zone of the dates in `updates` that have no offset.")
    updates: dict[str, Update] = Field(
        {},
        max_length=limits.UPDATES,
        description="What a producer outside has written, each under an id of your choice. Each counts once.",
    )


class DatasetStatus(ObjectStatus):
    """What the dataset covers, about a second behind. The controller does not decide from this."""

    conditions: list[Condition] = Field([], description="`Ready` if the spec is valid, and `Fresh` unless overdue.")
    producers: list[str] = Field([], description="The Pipelines that produce it.")
    coverage: str | None = Field(None, description="The time that it covers, in short.")
    covered: list[DataInterval] = Field([], description="The latest 20 stretches of that time.")
    stale: list[DataInterval] = Field([], description="The first 20 stretches whose inputs were written again since.")
    version: int = Field(0, description="How many updates it has had.")
    last_update: datetime | None = Field(None, description="When the latest was.")
    updated_by: str | None = Field(None, description="The run that made it, or `update/ID`.")
    freshness: Literal["Fresh", "Overdue"] | None = Field(None, description="Set if there is a `freshWithin`.")
    fresh_until: datetime | None = Field(None, description="When it becomes overdue.")
    updates: dict[str, str] = Field({}, description="The answer to each of `spec.updates`, by its id.")


class Producer(Status):
    owes: Packed = Field(NOTHING, description="The time that its schedule is to cover, packed.")
    covered: Packed = Field(NOTHING, description="The time that it has written, packed.")
    unfinished: Packed = Field(NOTHING, description="The time that it has begun to write with no success, packed.")
    gone_since: Moment | None = Field(None, description="Since when its Pipeline has been missing.")


class Published(Status):
    run: str = Field(description="A digest of the run's UID.")
    number: int = Field(description="The number of the last change that was taken from it.")


class DatasetStateSpec(Status):
    """The intervals that a dataset covers, and their versions. Only the controller writes it."""

    origin: int = Field(
        0, description="When this was made, in seconds. Versions count on from it, so a new state repeats none."
    )
    updates: int = Field(0, description="How many updates there have been.")
    updated_at: Moment | None = Field(None, description="When the latest was.")
    updated_by: str | None = Field(None, description="The run that made it, or `update/ID`.")
    refreshed_at: Moment | None = Field(None, description="When the latest was that was not for older intervals.")
    versions: Packed = Field(NOTHING, description="The version of each interval that was ever begun, packed.")
    first_version: int = Field(0, description="The version that an interval gets when it is first begun.")
    producers: dict[str, Producer] = Field({}, description="What each Pipeline that produces it has written.")
    former: dict[str, Producer] = Field({}, description="The same for up to four that have stopped.")
    others: Packed = Field(NOTHING, description="What producers outside and earlier ones have written, packed.")
    published: list[Published] = Field([], description="The latest runs that wrote here, oldest first.")
    answered: list[str] = Field(
        [], description="The latest updates from outside, oldest first: a digest of each, a space, and its answer."
    )

    @property
    def version(self) -> int:
        return self.origin + self.updates if self.updates else 0


def spec_of_dataset_state(state: Json) -> DatasetStateSpec:
    """Raises Invalid."""
    return parse(DatasetStateSpec, state["spec"], at=(f"DatasetState/{state['metadata']['name']}", "spec"))
