"""Defines a task of a Pipeline."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from dagwright.api import limits, names
from dagwright.api.fields import (
    ANY_SCHEMA,
    Duration,
    Fragment,
    Json,
    ObjectName,
    PositiveDuration,
    Spec,
    TemplatedName,
    Text,
    field_check,
    model_check,
    value_check,
)
from dagwright.api.needs import OwnDataset
from dagwright.api.problems import bare_type
from dagwright.api.quantities import QUANTITY, amount
from dagwright.api.repeats import ForEach, Sensor
from dagwright.kinds.approval import Approval
from dagwright.kinds.base import Kind, PodKind, ServiceKind
from dagwright.kinds.bash import Bash
from dagwright.kinds.container import Container
from dagwright.kinds.elasticsearch import Elasticsearch
from dagwright.kinds.empty import Empty
from dagwright.kinds.group import Group
from dagwright.kinds.http import Http
from dagwright.kinds.notify import Notify
from dagwright.kinds.python import Python
from dagwright.kinds.resource import Resource
from dagwright.kinds.run_pipeline import RunPipeline
from dagwright.kinds.sql import Sql
from dagwright.kinds.wait_for import WaitFor
from dagwright.runner.protocol import SKIP_EXIT_CODE

TriggerRule = Literal[
    "all_success",
    "all_failed",
    "all_done",
    "all_done_min_one_success",
    "all_done_setup_success",
    "all_skipped",
    "one_success",
    "one_failed",
    "one_done",
    "none_failed",
    "none_failed_min_one_success",
    "none_skipped",
    "always",
]

# In a pod template, this takes out a field or an item of a list that a farther layer has set.
UNSET = "$unset"
# These settings shape a pod. A callback takes these from the defaults, and nothing else.
POD_SETTINGS = ("image", "env", "connections", "resources", "pod_template", "start_timeout")
_LONGEST_QUANTITY = 64


def _quantity(text: str) -> str:
    if "{{" not in text and (len(text) > _LONGEST_QUANTITY or not QUANTITY.fullmatch(text)):
        raise ValueError(f"{text!r:.60} is not a quantity; write it like 2, 500m, 256Mi or 1Gi")
    return text


Quantity = Annotated[Text, value_check(_quantity)]


class EnvVar(Spec):
    name: str = Field(description="The variable's name.")
    value: Text | None = Field(None, description="Its value. It reaches the process byte for byte.")
    value_from: Fragment | None = Field(None, description="Where Kubernetes finds the value, as in a pod.")

    @field_check("name")
    @staticmethod
    def _is_a_variable_name(name: str) -> None:
        if not re.fullmatch(r"[-.\w]+", name, re.ASCII):
            raise ValueError(f"{name!r} is not a variable's name; use letters, digits and '_'")

    @model_check
    def _has_one_source(self) -> None:
        if self.value is not None and self.value_from is not None:
            raise ValueError("has both value and valueFrom; keep one")


class Connection(Spec):
    name: TemplatedName = Field(description="The Secret's name.")
    prefix: str | None = Field(None, description="What its variables start with. Unset, the name in capitals and `_`.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        if not isinstance(data, str | dict):
            raise ValueError("must be a Secret's name, or a map such as {name: my-db, prefix: DB_}")
        return {"name": data} if isinstance(data, str) else data

    @field_check("prefix")
    @staticmethod
    def _starts_a_variable(prefix: str) -> None:
        if not re.fullmatch(r"\w+", prefix, re.ASCII):
            raise ValueError(f"{prefix!r} cannot start a variable's name; use letters, digits and '_', as in DB_")


class Resources(Spec):
    requests: dict[str, Quantity] = Field(
        default_factory=dict, description="What the scheduler reserves, such as `cpu: 1`."
    )
    limits: dict[str, Quantity] = Field(
        default_factory=dict, description="What the task may use at most, such as `memory: 1Gi`."
    )

    @field_check("requests", "limits")
    @staticmethod
    def _memory_is_in_bytes(amounts: dict[str, str]) -> None:
        if (memory := amounts.get("memory", "")).endswith("m"):
            raise ValueError(f"memory: {memory} is thousandths of a byte; did you mean {memory[:-1]}Mi?")


class OnOutOfMemory(Spec):
    factor: float = Field(2, gt=1, le=100, description="Each such attempt gets this many times the memory of the last.")
    max: Quantity = Field(description="No attempt gets more than this, such as `8Gi`.")

    @field_check("max")
    @staticmethod
    def _is_a_size(text: str) -> None:
        if "{{" in text:
            raise ValueError("cannot be a template; write it like 8Gi")
        if not limits.MIB <= amount(text) < 2**60:
            raise ValueError(f"{text} is not a size that a task could have; write it like 512Mi or 8Gi")


ExitCode = Annotated[int, Field(ge=1, le=255)]


class ExitCodes(Spec):
    skip: list[ExitCode] | None = Field(None, description="The codes that skip the task. Unset, it is 99.")
    final: list[ExitCode] | None = Field(
        None, description="The codes that fail it with no retry and end a sensor. Unset, a sensor's are 126 and 127."
    )

    @model_check
    def _each_has_one_meaning(self) -> None:
        if both := set(self.skip or ()) & set(self.final or ()):
            raise ValueError(f"{min(both)} is in both skip and final; keep one")

    @property
    def skipping(self) -> list[int]:
        return [SKIP_EXIT_CODE] * (SKIP_EXIT_CODE not in (self.final or ())) if self.skip is None else self.skip


class Callbacks(Spec):
    failure: Fragment | None = Field(None, description="A task body to run after a failure with no retry left.")
    retry: Fragment | None = Field(None, description="One to run after an attempt that will be retried.")
    success: Fragment | None = Field(None, description="One to run after success.")
    late: Fragment | None = Field(None, description="One to run when `lateAfter` has passed.")


class TaskSettings(Spec):
    """The fields of a task that `spec.defaults` can set."""

    trigger_rule: TriggerRule = Field(
        "all_success", description="Which endings of the upstream tasks let this one run. Airflow's names and meanings."
    )
    branch: bool = Field(False, description="The output names the downstream tasks to run. The others are skipped.")
    short_circuit: bool = Field(False, description="An output that is empty or false skips everything downstream.")
    when: Text | None = Field(None, description="An expression. If it is false, the task is skipped with no pod.")
    allow_failure: bool = Field(False, description="If this task fails, the run carries on and can still succeed.")
    retries: int = Field(0, ge=0, description="How many more attempts a failing task gets.")
    retry_delay: Duration = Field(timedelta(seconds=10), description="The wait before a retry.")
    retry_backoff: float = Field(1, ge=1, description="Each wait is this many times the one before.")
    max_retry_delay: Duration = Field(timedelta(days=1), description="Back-off makes no wait longer than this.")
    disruption_retries: int = Field(
        0, ge=0, description="More attempts for a task whose pod is evicted, deleted or lost, used before `retries`."
    )
    on_out_of_memory: OnOutOfMemory | None = Field(
        None,
        description="Try again with more memory, apart from `retries`. Later runs start from the size that worked.",
    )
    exit_codes: ExitCodes = Field(
        ExitCodes.model_construct(),
        description="Which exits of a `container`, `bash` or `python` task skip it, or allow no retry.",
    )
    timeout: PositiveDuration | None = Field(None, description="How long an attempt may run once it has started.")
    start_timeout: PositiveDuration = Field(
        timedelta(minutes=15), description="How long a pod may take to be scheduled and to start."
    )
    start_ahead: bool = Field(
        True,
        description="Let its pod start while the tasks before it still run, and wait there for its turn. Writing "
        "`true` also says that those tasks change none of its Secrets.",
    )
    depends_on_past: bool = Field(False, description="Wait until this task has passed on the previous logical date.")
    wait_for_downstream: bool = Field(
        False, description="Like `dependsOnPast`, and for its direct downstream tasks too."
    )
    pool: ObjectName | None = Field(None, description="A Pool, one of whose slots each pod of the task takes.")
    priority: int = Field(0, description="Tasks with a higher one get slots first, in a run and in a pool.")
    sensor: Sensor | None = Field(
        None, description="Repeat the task until it succeeds, with no pod between checks that are far apart."
    )
    for_each: Annotated[ForEach, ANY_SCHEMA] | None = Field(
        None, description="Run once for each `item`: a list, a template, or a map of `items` and `maxActive`."
    )
    late_after: PositiveDuration | None = Field(
        None, description="Alert if not ended this long after the run's creation."
    )
    callbacks: Callbacks = Field(default_factory=Callbacks, description="What to run when something happens to it.")
    output_format: Literal["Text", "JSON", "File"] = Field(
        "Text",
        description="How to read what a `container` or `bash` task writes to `$DAGWRIGHT_OUTPUT`. With `File`, which "
        "is for `bash`, `python` and `http`, that is a file or a folder of any size.",
    )
    trust_output: bool = Field(
        False, description="Store the output unchecked, although the task has Secrets. You vouch that it holds none."
    )
    templating: bool = Field(True, description="Set to false to leave `{{ }}` in this task's fields as it is.")
    connections: list[Annotated[Connection, ANY_SCHEMA]] = Field(
        default_factory=list,
        # Each wrong item would keep an exception, and a list can have a few hundred thousand.
        fail_fast=True,
        description="Secrets whose keys the task gets as variables: each a name, or a map of `name` and `prefix`.",
    )
    image: str | None = Field(None, description="The image to run in. Unset, it is Dagwright's own.")
    env: list[EnvVar] = Field(default_factory=list, description="Environment variables, as in a pod.")
    resources: Resources = Field(default_factory=Resources, description="CPU, memory and the like, as in a pod.")
    pod_template: Fragment = Field(
        default_factory=dict,
        description="`metadata` and `spec` to merge over the pod. The task's container is named `main`.",
    )

    @field_check("pod_template")
    @staticmethod
    def _is_a_pod_template(template: Json) -> None:
        for key, part in template.items():
            if key not in ("metadata", "spec"):
                raise ValueError(f"holds only metadata and spec; put {key} under one of them")
            if not isinstance(part, dict):
                raise ValueError(f"{key} must be a map")
        metadata, spec = template.get("metadata", {}), template.get("spec", {})
        if not all(key in ("labels", "annotations") and isinstance(metadata[key], dict) for key in metadata):
            raise ValueError("metadata holds only the maps labels and annotations")
        for key, value in (entry for entries in metadata.values() for entry in entries.items()):
            if not isinstance(value, str):
                raise ValueError(f"the value of {key} in metadata must be text; put it in quotes")
            if key in (names.OUTCOME, names.RELEASED_AT, names.ARCHIVED):
                raise ValueError(f"{key} in metadata is how Dagwright marks a finished pod; take it out")
        if spec.get("restartPolicy", "Never") != "Never":
            raise ValueError("spec.restartPolicy must stay Never; use retries")
        for key in ("containers", "initContainers", "volumes"):
            items = spec.get(key, [])
            if items == UNSET and key != "containers":
                continue
            if not isinstance(items, list) or not all(isinstance(item, dict) and "name" in item for item in items):
                raise ValueError(f"spec.{key} must be a list whose items have names; the task's container is 'main'")
            if any(
                UNSET in item and (item[UNSET] is not True or (item["name"] == "main" and key == "containers"))
                for item in items
            ):
                raise ValueError(f"in spec.{key}, {UNSET} must be true, and cannot take out the task's own container")


# These settings can hold a task for ever, so no teardown takes them.
WAITS_FOR_THE_PAST = ("depends_on_past", "wait_for_downstream")
# A group takes these settings. The others go on its tasks.
GROUP_SETTINGS = (
    "trigger_rule",
    "when",
    "for_each",
    "allow_failure",
    "timeout",
    "late_after",
    "callbacks",
    "templating",
    *WAITS_FOR_THE_PAST,
)


def _state_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
        raise ValueError(f"{name!r:.80} cannot follow `state.`; use letters, digits and '_', as in last_id")


class TaskBody(TaskSettings):
    """A task without its name and edges."""

    extends: str | None = Field(None, description="An entry of `spec.templates` that this is merged over.")
    produces: list[OwnDataset] = Field(
        default_factory=list,
        max_length=limits.DATASETS,
        description="The datasets that it writes. Its success covers the run's interval in each.",
    )
    remember: Annotated[str, value_check(_state_name)] | None = Field(
        None, description="Save the output under this name on success. Later runs read it as `state.NAME`."
    )

    container: Container | None = Field(None, description="Run a program in any image.")
    bash: Bash | None = Field(None, description="Run a script.")
    python: Python | None = Field(None, description="Call a function. What it returns is the output.")
    elasticsearch: Elasticsearch | None = Field(None, description="Write, delete or search documents.")
    sql: Sql | None = Field(
        None, description="Run statements in PostgreSQL, MySQL or MariaDB. The rows are the output."
    )
    http: Http | None = Field(None, description="Make a request. The reply is the output.")
    notify: Notify | None = Field(None, description="Send a message by e-mail, to Slack or to another service.")
    resource: Resource | None = Field(None, description="Create a Job or any other object, and wait for it to end.")
    wait_for: WaitFor | None = Field(None, description="Wait for a time or for another pipeline, with no pod.")
    run_pipeline: RunPipeline | None = Field(None, description="Start a run of another Pipeline, with no pod.")
    approval: Approval | None = Field(None, description="Wait for a person to approve, with no pod.")
    empty: Empty | None = Field(None, description="Do nothing, with no pod: a place to join or fan out. Write `{}`.")
    latest_only: Empty | None = Field(
        None, description="Skip the tasks directly downstream unless this is the latest interval. Write `{}`."
    )
    group: Group | None = Field(None, description="Run a graph of tasks. The output is the map of theirs.")

    @property
    def kind(self) -> str:
        """Names the field that holds the task's kind."""
        return self._kinds()[0]

    @property
    def body(self) -> Kind:
        body: Kind = getattr(self, self.kind)
        return body

    @property
    def names_secrets(self) -> bool:
        """Tells whether the task's own fields give it a Secret. Its pod template may give it more."""
        return bool(self.connections) or any("secretKeyRef" in (each.value_from or {}) for each in self.env)

    @property
    def has_python(self) -> bool:
        """Tells whether the task's pod runs the Python runner, which can report and look for secrets."""
        return self.container is None and not (self.bash and self.image)

    @property
    def can_fetch(self) -> bool:
        """Tells whether the task has a runner that gets its inputs from the store."""
        return self.has_pod and self.has_python and not self.resource

    @property
    def outputs_a_file(self) -> bool:
        return self.output_format == "File" and self.has_pod

    @property
    def has_pod(self) -> bool:
        return self.kind in POD_KINDS

    @property
    def kinds(self) -> list[str]:
        """Lists the kinds as they are written. A valid task has exactly one."""
        return [_WRITTEN[kind] for kind in self._kinds()]

    def _kinds(self) -> list[str]:
        fields = vars(self)
        return [kind for kind in KINDS if fields[kind] is not None]


def _fields_of(base: type[Kind]) -> tuple[str, ...]:
    types = {name: bare_type(field.annotation) for name, field in TaskBody.model_fields.items()}
    return tuple(name for name, each in types.items() if isinstance(each, type) and issubclass(each, base))


KINDS, POD_KINDS, SERVICE_KINDS = map(_fields_of, (Kind, PodKind, ServiceKind))
# These run the user's own program, which chooses its exit code.
PROGRAM_KINDS = tuple(kind for kind in POD_KINDS if kind not in SERVICE_KINDS)
_WRITTEN = {kind: to_camel(kind) for kind in KINDS}


class Teardown(Spec):
    of: list[str] = Field(
        default_factory=list, description="The tasks that set something up. Unset, it is for the whole run or group."
    )
    needs_success: bool = Field(False, description="Run only if one of those has succeeded, as in Airflow.")

    @model_validator(mode="before")
    @classmethod
    def _is_a_map(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("must be {} for the whole run or group, or name its set-ups, as in {of: [create]}")
        return data

    @model_check
    def _has_set_ups_to_ask(self) -> None:
        if self.needs_success and not self.of:
            raise ValueError("needsSuccess is about the tasks in `of`; name them")


class Task(TaskBody):
    name: str = Field(
        min_length=1, max_length=limits.TASK_NAME_CHARACTERS, description="Any text, unique in the pipeline."
    )
    depends_on: list[str] = Field(default_factory=list, description="The names of the upstream tasks.")
    teardown: Teardown | None = Field(
        None, description="Clean up after other tasks however they end, also on cancel, timeout and deletion."
    )
