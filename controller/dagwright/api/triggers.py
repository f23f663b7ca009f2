"""Defines the triggers of a Pipeline, which start runs from updates of datasets and from events."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import ConfigDict, Field, WithJsonSchema

from dagwright.api import limits
from dagwright.api.fields import Fragment, Json, OneOrMore, PositiveDuration, Spec, field_check, model_check
from dagwright.api.needs import DatasetReference

_KINDS = ("datasets", "webhook", "poll")
_DIGESTS_OF_NOTHING = ("e3b0c44298fc1c14", "01ba4719c80b6fe9")


class DatasetsTrigger(Spec):
    all: list[DatasetReference] = Field(
        [], max_length=limits.NEEDS, description="Start a run once each of these has had an update."
    )
    any: list[DatasetReference] = Field(
        [], max_length=limits.NEEDS, description="Start a run once one of these has had an update."
    )

    @model_check
    def _has_one_list(self) -> None:
        if bool(self.all) == bool(self.any):
            raise ValueError("needs either all or any, as in {any: [orders]}")


class Webhook(Spec):
    token_sha256: OneOrMore[str] = Field(
        min_length=1, max_length=5, description="The SHA-256 of the token, in hex. A list lets you change tokens."
    )
    id: str | None = Field(None, description="A template for the event's id, over `body`, `headers` and `event`.")
    params: Fragment | None = Field(None, description="Templates for the run's parameters, over the same.")

    @field_check("token_sha256")
    @staticmethod
    def _are_digests(digests: list[str]) -> None:
        if not all(re.fullmatch(r"[0-9a-fA-F]{64}", each) for each in digests):
            raise ValueError('must be 64 hex digits, and never the token itself; use printf %s "$TOKEN" | sha256sum')
        if any(each.lower().startswith(_DIGESTS_OF_NOTHING) for each in digests):
            raise ValueError("is the digest of an empty token")


class Poll(Spec):
    """Its other fields are the body of a task."""

    model_config = ConfigDict(extra="allow")

    interval: PositiveDuration = Field(timedelta(minutes=1), description="The time from one check to the next.")

    @field_check("interval")
    @staticmethod
    def _is_not_too_short(interval: timedelta) -> None:
        if interval < timedelta(seconds=1):
            raise ValueError("must be at least 1s")

    @property
    def body(self) -> Json:
        return self.model_extra or {}


_ANY_MAP = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})


class TriggerSpec(Spec):
    name: str | None = Field(None, description="Needed to tell two of one kind apart. Unset, it is the kind.")
    datasets: DatasetsTrigger | None = Field(None, description="Start a run when datasets are updated.")
    webhook: Webhook | None = Field(None, description="Start a run for each event that is posted.")
    poll: Annotated[Poll, _ANY_MAP] | None = Field(
        None, description="A task body and an `interval`. Each event that the task lists starts a run."
    )
    keep_ids: PositiveDuration = Field(
        timedelta(days=7), description="How long an event's id is remembered after it was last seen."
    )

    @field_check("name")
    @staticmethod
    def _is_a_plain_name(name: str) -> None:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,28}[a-z0-9])?", name):
            raise ValueError(f"{name!r:.60} is not a trigger's name; use up to 30 lower-case letters, digits and '-'")

    @model_check
    def _has_one_kind(self) -> None:
        if len(self._kinds()) != 1:
            raise ValueError("needs exactly one of datasets, webhook and poll; give each its own entry in the list")
        if self.datasets and "keep_ids" in self.model_fields_set:
            raise ValueError("keepIds is for a webhook or a poll, whose events have ids")

    def _kinds(self) -> list[str]:
        fields: dict[str, Any] = vars(self)
        return [kind for kind in _KINDS if fields[kind] is not None]

    @property
    def title(self) -> str:
        return self.name or self._kinds()[0]

    @property
    def dataset_names(self) -> list[str]:
        return self.datasets.all or self.datasets.any if self.datasets else []
