"""Defines the settings that make a task run more than once."""

from datetime import timedelta
from typing import Any

from pydantic import Field, model_validator

from dagwright.api.fields import Duration, PositiveDuration, Spec, Value, field_check


class Sensor(Spec):
    interval: Duration = Field(timedelta(minutes=1), description="The wait between two checks.")
    backoff: float = Field(1, ge=1, description="Each wait is this many times the one before.")
    max_interval: Duration = Field(timedelta(hours=1), description="Back-off makes no wait longer than this.")
    timeout: PositiveDuration = Field(timedelta(days=7), description="When to give up, counted from the first check.")
    skip_on_timeout: bool = Field(False, description="Giving up skips the task instead of failing it.")
    pod_per_check: bool = Field(False, description="Give each check a pod of its own, however close they are.")


class ForEach(Spec):
    items: Value = Field(description="A list, or a template that gives one.")
    max_active: int | None = Field(None, ge=1, description="How many items run at once. Unset, up to `maxActiveTasks`.")
    count_items: bool = Field(
        False, description="The trigger rules of the tasks after it count each item as a task, as Airflow's do."
    )
    lane: str | None = Field(
        None,
        description="Tasks of one lane go over the same list. An item's trigger rule sees only the same item of them.",
    )

    @model_validator(mode="before")
    @classmethod
    def _items_alone(cls, data: Any) -> Any:
        return {"items": data} if isinstance(data, list | str) else data

    @field_check("items")
    @staticmethod
    def _is_a_list(items: Any) -> None:
        if not isinstance(items, list) and not (isinstance(items, str) and "{{" in items):
            raise ValueError('must be a list, or a template such as "{{ outputs.parts }}"')
