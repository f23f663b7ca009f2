"""Defines the PipelineRun resource, which is one execution of a Pipeline."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, model_validator

from dagwright.api import limits
from dagwright.api.code import PinnedCode
from dagwright.api.conditions import Condition, ObjectStatus
from dagwright.api.fields import Fragment, ObjectName, Spec, Status
from dagwright.api.needs import Read
from dagwright.api.packing import unpacked
from dagwright.api.requests import WHY, YOUR_NAME, Act, Comment, Person, Request
from dagwright.api.usage import Usage


class RunPhase(StrEnum):
    QUEUED = "Queued"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def final(self) -> bool:
        return self not in (RunPhase.QUEUED, RunPhase.RUNNING)


class Trigger(StrEnum):
    MANUAL = "Manual"
    SCHEDULE = "Schedule"
    BACKFILL = "Backfill"
    PIPELINE = "Pipeline"
    STALE = "Stale"
    DATASET = "Dataset"
    WEBHOOK = "Webhook"
    POLL = "Poll"

    @property
    def label(self) -> str:
        """Returns the value of the run's `dagwright.dev/trigger` label."""
        return self.lower()


# These make one run for each interval of a schedule, once it has ended.
BY_INTERVAL = (Trigger.SCHEDULE, Trigger.BACKFILL, Trigger.STALE)


class Phase(StrEnum):
    WAITING = "Waiting"
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    UPSTREAM_FAILED = "UpstreamFailed"
    CANCELLED = "Cancelled"


# An attempt is open from when it is recorded until its outcome is.
OPEN = frozenset({Phase.PENDING, Phase.RUNNING})
FINAL = frozenset(Phase) - OPEN - {Phase.WAITING}


class PipelineRunSpec(Spec):
    """One execution of a Pipeline."""

    pipeline: ObjectName = Field(description="The name of a Pipeline in the same namespace.")
    logical_date: str | None = Field(
        None, description="The date that the run is for, such as `2025-01-05`. Unset, it is when the run was created."
    )
    params: Fragment = Field({}, description="Values for the Pipeline's parameters.")
    by: Person | None = Field(None, description=f"Who triggers the run, {YOUR_NAME}")
    comment: Comment | None = Field(None, description=WHY)
    requests: list[Request] = Field([], max_length=limits.REQUESTS, description="What is asked of the run. Add to it.")


class Wait(Status):
    reason: str = Field(description="What was waited for, in one word.")
    since: datetime = Field(description="When that began.")
    until: datetime | None = Field(None, description="When it ended.")


class Attempt(Status):
    attempt: int = Field(description="The attempt's number.")
    phase: Phase | None = Field(None, description="Its outcome.")
    pod: str | None = Field(None, description="The name of its pod.")
    reason: str | None = Field(None, description="How it ended, in one word.")
    message: str | None = Field(None, description="How it ended, in a sentence.")
    opened_at: datetime | None = Field(None, description="When it was given a pod.")
    started_at: datetime | None = Field(None, description="When it started.")
    finished_at: datetime | None = Field(None, description="When it ended.")
    inputs: dict[str, int] = Field({}, description="The outputs that it read, each with the attempt that gave it.")
    usage: Usage | None = Field(None, description="What it used.")
    item_usage: dict[str, Usage] = Field({}, description="What the items of a cleared `forEach` had used, by task.")


class Awaited(Status):
    pipeline: str | None = Field(None, description="A Pipeline that is missing, or whose run is waited for.")
    date: datetime | None = Field(None, description="The logical date of that run.")
    dataset: str | None = Field(None, description="A dataset. `date` is then the first instant that it lacks.")
    run: str | None = Field(None, description="A PipelineRun.")
    task: str | None = Field(None, description="A task.")
    preparation: str | None = Field(None, description="The run's code, or one of its environments.")
    pool: str | None = Field(None, description="A Pool.")
    config_map: str | None = Field(None, description="A ConfigMap that is missing.")
    secret: str | None = Field(None, description="A Secret that is missing.")
    quota: str | None = Field(None, description="A ResourceQuota that is used up.")
    is_missing: bool = Field(
        False, description="Whether that Pipeline does not exist, or nothing produces that dataset."
    )


class Saved(Status):
    text: str | None = Field(None, description="A small value, as JSON text.")
    stored: list[str] = Field([], description="The ConfigMaps that hold a large one, in order.")
    has_parts: bool = Field(False, description="Whether that is the value with a list of its parts in the store.")


class TeardownStatus(Status):
    again: bool = Field(False, description="Whether it runs before its cleared set-up, and once more at the end.")
    pinned: dict[str, Saved] = Field({}, description="The outputs that it reads, as they were before a clear.")
    inputs: dict[str, int] = Field({}, description="The attempts that gave those outputs.")


class Stop(Status):
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, in a sentence.")
    since: datetime = Field(description="When this was decided.")


class FollowUp(Status):
    number: int = Field(0, description="How many pods the attempt has had after its first.")
    failures: int = Field(0, description="How many of them have failed or been lost.")
    due_at: datetime | None = Field(None, description="When the latest of them is created.")
    deletes_since: datetime | None = Field(None, description="Since when they are to delete the object, not watch it.")
    watcher: str | None = Field(None, description="The last pod that watched it, once they are.")
    final: bool = Field(False, description="Whether the failure that led to that allows no retry.")
    stopping: Stop | None = Field(None, description="Set while a pod that was to delete it is being stopped itself.")


class Spent(Status):
    retries: int = Field(0, description="Attempts counted against `retries`.")
    disruptions: int = Field(0, description="Attempts counted against `disruptionRetries`.")
    out_of_memory: int = Field(0, description="Attempts that `onOutOfMemory` followed with more memory.")
    replacements: int = Field(0, description="Attempts that never ran and were replaced for free.")


class ForEachStatus(Status):
    count: int = Field(description="How many items there are.")
    succeeded: str = Field("", description="The positions of those that succeeded, like `0-99,101`.")
    skipped: str = Field("", description="Of those that were skipped.")
    failed: str = Field("", description="Of those that failed.")
    resumable: str = Field("", description="Of a group's items that go on from what they had done.")
    ended: int = Field(0, description="How many succeeded, were skipped or failed.")
    next: int = Field(0, description="Every item before this position has started or ended.")
    items: Saved | None = Field(None, description="The list, as it was when the task started.")
    relist: bool = Field(False, description="Whether the list is worked out again when the task next starts.")
    of_groups: bool = Field(False, description="Whether what is kept of an item is the status of its tasks.")
    attempts_before: int = Field(0, description="Items number their attempts on from this.")
    outputs: dict[str, str] = Field(
        {},
        description="Outputs by position, as JSON text, until they are stored. `+` marks one with parts, `!` why "
        "an item failed, and `?` what it left without succeeding.",
    )
    stored: list[str] = Field([], description="The ConfigMaps that hold the other outputs.")
    usage: dict[str, Usage] = Field({}, description="What all items have used, by the name of the task.")
    memory: dict[str, int] = Field({}, description="The most bytes that `onOutOfMemory` gave an item that succeeded.")


class About(Status):
    task: str = Field("", description="The task that it happened to.")
    attempt: int = Field(0, description="That task's attempt.")
    error: str = Field("", description="What went wrong.")
    scope: Saved | None = Field(
        None, description="For a task of an item: the item, and the outputs that it reads there."
    )


class Ahead(Status):
    pod: str | None = Field(None, description="The name of the pod. It is unset once the pod has been given up.")
    since: datetime = Field(description="When the pod was asked for.")


class TaskStatus(Status):
    phase: Phase = Field(description="Where the task stands.")
    reason: str | None = Field(None, description="Why it is not running, or how it ended, in one word.")
    message: str | None = Field(None, description="The same in a sentence.")
    waits_for: Awaited | None = Field(None, description="What it waits for, where that is not one of its own pods.")
    attempt: int = Field(0, description="The number of the latest attempt, from 1.")
    # A factory is much quicker than a default, which is copied deeply for each of a large run's entries.
    inputs: dict[str, int] = Field(
        default_factory=dict,
        description="The outputs that this attempt read, each with the attempt that gave it, or 0 if none did.",
    )
    pod: str | None = Field(None, description="The name of the latest attempt's pod.")
    pod_uid: str | None = Field(None, description="The UID of an open attempt's pod, once it was seen.")
    node: str | None = Field(None, description="The node of an open attempt's pod.")
    opened_at: datetime | None = Field(None, description="When the latest attempt was given a pod.")
    started_at: datetime | None = Field(None, description="When it started.")
    finished_at: datetime | None = Field(None, description="When it ended.")
    usage: Usage | None = Field(None, description="What it used. For a sensor, this covers all checks.")
    memory: int | None = Field(None, description="The bytes that `onOutOfMemory` has raised the task's memory to.")
    ahead: Ahead | None = Field(
        None, description="The pod that was started ahead, for the next attempt or an open one."
    )
    output: str | None = Field(None, description="A small output, as JSON text.")
    output_config_map: str | None = Field(None, description="The ConfigMap that holds a large output.")
    output_bytes: int = Field(0, description="The size of a large output.")
    output_in_store: str | None = Field(
        None, description="What the store has of the output. If set, the output's text has a `value` and its `parts`."
    )
    chosen: list[str] | None = Field(None, description="The tasks that a branch chose.")
    short_circuited: bool = Field(False, description="Whether the task skipped everything downstream.")
    stopping: Stop | None = Field(None, description="Set while an open attempt is being stopped.")
    follow_up: FollowUp | None = Field(None, description="Set once the attempt of a `resource` task needs more pods.")
    retry_at: datetime | None = Field(None, description="When the next attempt is due.")
    spent: Spent | None = Field(None, description="What earlier attempts were counted against.")
    history: list[Attempt] = Field(default_factory=list, description="The last ten attempts before the latest.")
    waits: list[Wait] = Field(default_factory=list, description="Its longest waits, apart from those for other tasks.")
    pool: str | None = Field(None, description="The pool in which an open attempt holds a slot.")
    first_check_at: datetime | None = Field(None, description="When a sensor first checked.")
    checks: int = Field(0, description="How many of its checks found nothing.")
    checks_for: int = Field(0, description="For how many seconds its open attempt goes on checking in the one pod.")
    resume: Saved | None = Field(None, description="What a deferred Airflow task has left for its next pod.")
    deferrals: int = Field(0, description="How many of its attempts ended by deferring, which are no tries in Airflow.")
    for_each: ForEachStatus | None = Field(None, description="How the items of a `forEach` went.")
    members: list[str] | None = Field(None, description="The names of a group's tasks.")
    teardown: TeardownStatus | None = Field(None, description="Set while there is something for it to tear down.")
    child: str | None = Field(None, description="The run that `runPipeline` started.")
    child_seen: bool = Field(False, description="Whether that run is known to have been created.")
    cleared: bool = Field(False, description="Whether it was cleared and has not started again.")
    item_attempts: int = Field(
        0, description="The highest attempt of any of its items. After a clear they count on from it."
    )
    about: About | None = Field(None, description="What a callback was fired by.")
    environment: str | None = Field(None, description="Where the store has the environment of an open attempt.")
    recipe: Saved | None = Field(None, description="What the pod of a preparation is to do, until it has.")

    @property
    def has_open_pod(self) -> bool:
        """Tells whether an attempt with a pod is open. A group or a `forEach` runs with no pod of its own."""
        return self.pod is not None and self.phase in OPEN

    @property
    def waiting_pod(self) -> str | None:
        """Names the pod that was started ahead for an attempt that is not open yet."""
        return self.ahead.pod if self.ahead and self.phase is Phase.WAITING else None

    @property
    def is_wait_in_progress(self) -> bool:
        """Tells whether an attempt of a kind with no pod has begun and not ended."""
        return self.phase is Phase.WAITING and self.started_at is not None and self.finished_at is None

    @property
    def is_failed_teardown(self) -> bool:
        """Tells whether this is a teardown that has left something set up."""
        return self.teardown is not None and self.phase is Phase.FAILED

    @property
    def is_under_way(self) -> bool:
        return self.phase in OPEN or self.is_wait_in_progress


_ENTRIES = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})


class DataInterval(Status):
    start: datetime = Field(description="The first instant of the interval.")
    end: datetime = Field(description="The instant that the next interval starts at.")


class PastRun(Status):
    name: str = Field(description="The run's name, or its id in Airflow.")
    trigger: Trigger = Field(description="What made it.")
    phase: RunPhase = Field(description="How it ended.")
    logical_date: datetime = Field(description="The date that it was for.")
    data_interval: DataInterval = Field(description="The span of time that it covered.")
    started_at: datetime = Field(description="When it started.")
    finished_at: datetime = Field(description="When it ended.")


class WorkspaceExpiry(Status):
    kept_until: datetime = Field(description="From then on it gives way to a quota.")
    free_at: datetime | None = Field(None, description="When it is freed in any case, if the run has succeeded.")


class Writing(Status):
    is_active: bool = Field(False, description="Whether a task that produces it is under way.")
    is_open: bool = Field(False, description="Whether one has begun, and they have not all passed since.")
    succeeded: list[str] = Field([], description="Those whose success has been counted.")


class Change(Status):
    number: int = Field(description="Its place among the run's changes, from 1.")
    dataset: str = Field(description="The dataset.")
    is_written: bool = Field(False, description="Whether the writing has succeeded. If not, it has begun.")
    at: datetime = Field(description="When that was.")
    interval: DataInterval | None = Field(None, description="The time that is written, if the run covers any.")


class Recalled(Status):
    value: str = Field("null", description="The value, as JSON text.")
    follows: str | None = Field(
        None, description="The entry that this run's own would follow. Unset, the run does not move the value."
    )


class PipelineRunStatus(ObjectStatus):
    """How the run is going."""

    conditions: list[Condition] = Field(
        [], description="`Ready` once the run has succeeded, `Finished` once it has ended either way."
    )
    uid: str | None = Field(None, description="The UID of the run that this status was written for.")
    phase: RunPhase | None = Field(None, description="Where the run stands.")
    reason: str | None = Field(None, description="Why, in one word.")
    message: str | None = Field(None, description="Why, in a sentence.")
    cause: str | None = Field(None, description="The path of the task that the message is about.")
    waits_for: Awaited | None = Field(None, description="What a queued run waits for.")
    progress: str | None = Field(None, description="Tasks that have ended, out of all.")
    approvals: int = Field(0, description="How many tasks and items wait for approval.")
    stuck: str | None = Field(None, description="What may not go on without help, or a teardown that has failed.")
    failing: str | None = Field(None, description="The first task that has failed for good, while the run goes on.")
    trigger: Trigger | None = Field(None, description="What made the run.")
    logical_date: datetime | None = Field(None, description="The date that the run is for.")
    stands_until: datetime | None = Field(
        None, description="The next logical date, if this run's outcome is remembered as that of its own."
    )
    previous_success: DataInterval | None = Field(None, description="The latest earlier interval that had succeeded.")
    past_runs: list[PastRun] = Field(
        [], description="For an imported DAG: the run before this one, and the latest earlier one that succeeded."
    )
    data_interval: DataInterval | None = Field(None, description="The span of time that the run covers.")
    started_at: datetime | None = Field(None, description="When the run started.")
    finished_at: datetime | None = Field(None, description="When it ended.")
    seconds: float | None = Field(None, description="How long it had run, with all reruns, when it last stopped.")
    waits: list[Wait] = Field([], description="Its longest waits in the queue.")
    stopping: Stop | None = Field(None, description="Set once the run is being stopped.")
    revision: str | None = Field(None, description="The ConfigMap that pins the definition, files and variables.")
    params: str | None = Field(None, description="The parameters with their defaults, as JSON text.")
    tasks: dict[str, TaskStatus] = Field(
        {}, description="Each task by name, and those of a group by `GROUP.TASK`, but see `packedTasks`."
    )
    packed_tasks: list[str] = Field(
        [], description="The tasks of a large run that `tasks` leaves out, compressed. `dagwright get` reads them."
    )
    items: Annotated[dict[str, TaskStatus], _ENTRIES] = Field(
        {},
        description="Live and failed items of `forEach` tasks by `POSITION/TASK`, and their tasks by path, such as "
        "`customer[3].load`. Each has the fields of a task.",
    )
    callbacks: Annotated[dict[str, TaskStatus], _ENTRIES] = Field(
        {}, description="Callbacks that have fired, by `EVENT/NUMBER/TASK`, with the fields of a task."
    )
    preparations: Annotated[dict[str, TaskStatus], _ENTRIES] = Field(
        {},
        description="The pods that fetch `@code` and build each `@environment-...`, with the fields of a task.",
    )
    code: PinnedCode | None = Field(None, description="The commit of `spec.code` that the run has pinned.")
    earlier_commits: list[str] = Field([], description="The last ten that it had pinned before a `clear --latest`.")
    reopened: int = Field(0, description="How often a clear or a mark has made the run go on after it had ended.")
    attempts_before: int = Field(
        0, description="Tasks that a newer definition adds number their attempts on from this."
    )
    only_tore_down: bool = Field(False, description="Whether it ended with every task skipped but its teardowns.")
    late: bool = Field(False, description="Whether the run's `lateAfter` passed before it ended.")
    late_tasks: list[str] = Field([], description="The tasks whose own did.")
    workspace: str | None = Field(None, description="The PersistentVolumeClaim of the run's workspace.")
    workspace_expiry: WorkspaceExpiry | None = Field(
        None, description="How long the workspace of a run that has ended stays. Unset, as long as the run."
    )
    outdated_workspace: str | None = Field(None, description="That claim, if the definition now asks for another.")
    workspace_freed_at: datetime | None = Field(None, description="When it was freed, until a clear needs a new one.")
    freed_workspaces: list[str] = Field([], description="The latest claims of the run that were freed.")
    waiting_since: datetime | None = Field(None, description="Since when the run has waited for its datasets.")
    reads: list[Read] = Field([], description="The datasets that it needed, as they were when it started.")
    writes: dict[str, Writing] = Field({}, description="How far it is with each dataset that it produces.")
    changes: int = Field(0, description="How many changes it has made to those.")
    outbox: list[Change] = Field([], description="The changes that the datasets may not have yet.")
    state: dict[str, Recalled] = Field({}, description="What earlier runs have remembered, as this one reads it.")
    requests: dict[str, str] = Field({}, description="The answer to each request, by its id.")
    timeline: list[Act] = Field([], description="Who triggered the run, and who has asked what of it since.")

    @model_validator(mode="before")
    @classmethod
    def _unpack(cls, data: Any) -> Any:
        return unpacked(data) if isinstance(data, dict) else data
