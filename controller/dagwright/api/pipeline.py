"""Defines the Pipeline resource, which is a graph of tasks."""

import re
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from dagwright.api import limits
from dagwright.api.code import Code
from dagwright.api.conditions import Condition, ObjectStatus
from dagwright.api.fields import ANY_SCHEMA, Duration, ObjectName, PositiveDuration, Spec, field_check
from dagwright.api.needs import Need
from dagwright.api.params import Param
from dagwright.api.run import DataInterval
from dagwright.api.schedule import History, Schedule
from dagwright.api.task import Callbacks, Quantity, Task, TaskBody, TaskSettings
from dagwright.api.timeline import NOTHING, Packed
from dagwright.api.triggers import TriggerSpec


class Workspace(Spec):
    size: Quantity = Field("1Gi", description="How large it is.")
    storage_class_name: str | None = Field(None, description="Unset, it is the cluster's default.")
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] = Field(
        "ReadWriteOnce", description="With `ReadWriteOnce`, pods that run at the same time go to the same node."
    )
    keep: Duration | None = Field(
        None,
        description="How long it stays after its run has ended, even if a quota is full. "
        "Unset, it is freed an hour after a success, and at any time after the end for a quota.",
    )

    @field_check("size")
    @staticmethod
    def _is_in_bytes(size: str) -> None:
        if found := re.fullmatch(r"([\d.]+)m", size):
            raise ValueError(f"{size} is thousandths of a byte; did you mean {found[1]}Mi?")
        if re.fullmatch(r"\d{1,5}", size):
            raise ValueError(f"{size} has no unit, so it is bytes; did you mean {size}Gi?")


class Kustomize(Spec):
    name_prefix: str = Field("", description="What Kustomize has put before names. Kustomize sets this.")
    name_suffix: str = Field("", description="What it has put after them. Kustomize sets this.")
    secrets: list[ObjectName] = Field(
        [],
        fail_fast=True,
        description="The Secrets that `templates` name. Kustomize renames them here, and the templates follow.",
    )


class PipelineSpec(Spec):
    """A graph of tasks, each run in a pod of its own."""

    description: str | None = Field(None, description="What the pipeline does, in Markdown.")
    extends: ObjectName | None = Field(None, description="Another Pipeline that this one is merged over.")
    schedule: Schedule = Field(default_factory=Schedule, description="When to run. Unset, only when triggered.")
    needs: list[Annotated[Need, ANY_SCHEMA]] = Field(
        [],
        max_length=limits.NEEDS,
        description="Datasets that must cover a run's interval before it starts: each a name, or a map of `dataset`, "
        "`offset` and `timeout`.",
    )
    when_stale: Literal["Mark", "Rerun"] = Field(
        "Mark", description="What happens to an interval when a dataset that it needed is written again."
    )
    triggers: list[TriggerSpec] = Field(
        [], max_length=limits.TRIGGERS, description="What starts runs besides the schedule."
    )
    polls_for: ObjectName | None = Field(
        None, description="The Pipeline whose `poll` this one carries out. The controller sets this."
    )
    paused: bool = Field(
        False, description="Start no runs by schedule or trigger. The annotation `dagwright.dev/paused` does too."
    )
    max_active_runs: int = Field(16, ge=1, description="How many runs may be running at once. Others queue.")
    history: History = Field(default_factory=History, description="How many finished runs that Dagwright made to keep.")
    max_active_tasks: int = Field(16, ge=1, description="How many tasks of one run may have a pod at once.")
    timeout: PositiveDuration | None = Field(None, description="How long a run may take once it has started.")
    late_after: PositiveDuration | None = Field(
        None, description="Alert if a run has not ended this long after its creation."
    )
    callbacks: Callbacks = Field(default_factory=Callbacks, description="What to run when something happens to a run.")
    workspace: Workspace | None = Field(None, description="A volume that a run's tasks share.")
    verdict: Literal["AnyTask", "Leaves"] = Field(
        "AnyTask",
        description="Which failures fail a run: that of any task, or as in Airflow only those of the graph's leaves.",
    )
    params: dict[str, Param] = Field({}, description="What a run can be given, by name. Templates read `params`.")
    vars_from: list[ObjectName] = Field(
        [],
        fail_fast=True,
        description="ConfigMaps whose keys templates read as `vars`, pinned when a run starts. The last one wins.",
    )
    defaults: TaskSettings = Field(default_factory=TaskSettings, description="Settings that each task is merged over.")
    templates: dict[str, TaskBody] = Field({}, description="Parts of tasks by name, for a task's `extends`.")
    kustomize: Kustomize | None = Field(None, description="How Kustomize has renamed this Pipeline's Secrets.")
    code: Code | None = Field(None, description="Code from Git, with its lock installed. `files` are laid over it.")
    files: dict[str, str] = Field({}, description="Text files by relative path, which each task gets and can import.")
    files_from: list[ObjectName] = Field(
        [], fail_fast=True, description="ConfigMaps whose keys are more files. `files` wins over them."
    )
    tasks: list[Task] = Field([], description="The tasks. Each has a name and one kind. A base may have none.")

    @field_check("files")
    @staticmethod
    def _paths_stay_inside(files: dict[str, str]) -> None:
        for path in files:
            parts = path.split("/")
            if not all(re.fullmatch(r"(?!\.\.|\.$)[^\0\\]+", part) and len(part.encode()) < 256 for part in parts):
                raise ValueError(f"{path!r} must be a relative path with no '..', such as jobs/load.py")
        # In this order, what a folder holds comes right after the folder's own name.
        for folder, path in pairwise(sorted(files, key=lambda each: each.replace("/", "\0"))):
            if path.startswith(f"{folder}/"):
                raise ValueError(f"{folder!r} is both a file and the folder of {path!r}")


class PipelineStatus(ObjectStatus):
    """Whether the Pipeline is valid, and where its schedule stands."""

    conditions: list[Condition] = Field([], description="`Ready` if the definition is valid, `Stalled` if not.")
    task_count: int | None = Field(None, description="How many tasks the pipeline has.")
    warnings: list[str] = Field([], description="What is valid but probably not meant.")
    schedule: str | None = Field(None, description="The schedule in short, with its base merged in.")
    paused: bool = Field(False, description="Whether the field or the annotation pauses the pipeline.")
    last_tick: datetime | None = Field(
        None, description="When the latest scheduled run was due. It shows if the PipelineState has been deleted."
    )
    next_run: datetime | None = Field(None, description="When the next scheduled run is due.")
    next_logical_date: datetime | None = Field(None, description="Its logical date.")
    produces: list[str] = Field([], description="The datasets that its tasks write.")
    needs: list[str] = Field([], description="The datasets that its runs wait for.")
    triggered_by: list[str] = Field([], description="The datasets whose updates start its runs.")
    awaited_updates: list[str] = Field(
        [], description="Up to ten of those that keep a trigger waiting, each with anything that is wrong with it."
    )
    stale: list[DataInterval] = Field([], description="The first 20 stretches whose inputs were written again since.")
    packed_stale: Packed = Field(NOTHING, description="All of them, packed. `dagwright backfill` reads this.")
    passed_over: int = Field(
        0, description="Intervals that got no run just before the latest, as catchup is off. Counted up to 10,000."
    )
