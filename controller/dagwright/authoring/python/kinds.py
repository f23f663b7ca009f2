"""A class for the Pipeline and for each kind of task. Made from the models by `make generate`. Do not edit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dagwright.authoring.python.graph import BaseDataset, BaseGroup, BasePipeline, Task

# A pod imports this module, perhaps in Python 3.9, and has no use for the types.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import date, timedelta
    from pathlib import Path
    from typing import Literal, TypedDict, Unpack

    from dagwright.authoring.python.graph import Node, Output

    class TeardownFields(TypedDict, total=False):
        of: Node | str | Sequence[Node | str]

    class OnOutOfMemoryFields(TypedDict, total=False):
        factor: float
        max: str | Output

    class ExitCodesFields(TypedDict, total=False):
        skip: Sequence[int]
        final: Sequence[int]

    class SensorFields(TypedDict, total=False):
        interval: str | timedelta
        backoff: float
        max_interval: str | timedelta
        timeout: str | timedelta
        skip_on_timeout: bool
        pod_per_check: bool

    class CallbacksFields(TypedDict, total=False):
        failure: Task
        retry: Task
        success: Task
        late: Task

    class EnvVarFields(TypedDict, total=False):
        name: str | Output
        value: str | Output
        value_from: Mapping[str, Any]

    class ResourcesFields(TypedDict, total=False):
        requests: Mapping[str, str | Output]
        limits: Mapping[str, str | Output]

    class TaskFields(TypedDict, total=False):
        trigger_rule: Literal[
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
        branch: bool
        short_circuit: bool
        when: str | Output
        allow_failure: bool
        retries: int
        retry_delay: str | timedelta
        retry_backoff: float
        max_retry_delay: str | timedelta
        disruption_retries: int
        on_out_of_memory: OnOutOfMemoryFields
        exit_codes: ExitCodesFields
        timeout: str | timedelta
        start_timeout: str | timedelta
        start_ahead: bool
        depends_on_past: bool
        wait_for_downstream: bool
        pool: str | Output
        priority: int
        sensor: SensorFields
        for_each: Any
        late_after: str | timedelta
        callbacks: CallbacksFields
        output_format: Literal["Text", "JSON", "File"]
        trust_output: bool
        templating: bool
        connections: Sequence[str | Output | Mapping[str, str | Output]]
        image: str | Output
        env: Mapping[str, str | float | Output] | Sequence[EnvVarFields]
        resources: ResourcesFields
        pod_template: Mapping[str, Any]
        remember: str
        extends: str
        produces: Sequence[str | Dataset]
        teardown: bool | Node | str | Sequence[Node | str] | TeardownFields

    class ContainerFields(TaskFields, total=False):
        command: Sequence[str | Output]
        args: Sequence[str | Output]

    class BashFields(TaskFields, total=False):
        script: str | Output

    class PythonFields(TaskFields, total=False):
        callable: str | Output
        path: Sequence[str | Output]
        args: Sequence[Any]
        kwargs: Mapping[str, Any]
        requirements: Sequence[str | Output]

    class ElasticsearchFields(TaskFields, total=False):
        connection: str | Output
        action: Literal["upsert", "index", "create", "delete", "search"]
        index: str | Output
        documents: Any
        documents_file: str | Output
        id_field: str | Output
        refresh: bool
        query: Mapping[str, Any]
        sort: Sequence[Any]
        limit: int
        save_to: str | Output

    class SqlFields(TaskFields, total=False):
        connection: str | Output
        query: str | Output
        params: Mapping[str, Any]
        rows: Any
        transaction: bool

    class HttpFields(TaskFields, total=False):
        url: str | Output
        connection: str | Output
        method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
        headers: Mapping[str, str | Output]
        query: Mapping[str, Any]
        body: Any
        expect: Sequence[int]
        http_timeout: str | timedelta
        save_to: str | Output

    class NotifyFields(TaskFields, total=False):
        connection: str | Output
        title: str | Output
        message: str | Output
        to: Sequence[str | Output]

    class ResourceFields(TaskFields, total=False):
        manifest: Mapping[str, Any]
        succeeded: str | Output
        failed: str | Output
        delete_with_run: bool

    class WaitForFields(TaskFields, total=False):
        time: str | Output
        delay: str | timedelta
        pipeline: str | Output
        task: str | Output
        logical_date: str | Output
        if_failed: Literal["Wait", "Fail"]

    class RunPipelineFields(TaskFields, total=False):
        pipeline: str | Output
        logical_date: str | Output
        params: Mapping[str, Any]
        wait: bool

    class ApprovalFields(TaskFields, total=False):
        message: str | Output

    class EmptyFields(TaskFields, total=False):
        pass

    class LatestOnlyFields(TaskFields, total=False):
        pass

    class GroupFields(TypedDict, total=False):
        trigger_rule: Literal[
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
        when: str | Output
        allow_failure: bool
        timeout: str | timedelta
        depends_on_past: bool
        wait_for_downstream: bool
        for_each: Any
        late_after: str | timedelta
        callbacks: CallbacksFields
        templating: bool
        max_active: int
        extends: str
        produces: Sequence[str | Dataset]
        teardown: bool | Node | str | Sequence[Node | str] | TeardownFields

    class ExceptFields(TypedDict, total=False):
        holidays: Sequence[str | Output]
        dates: Sequence[str | date]

    class ScheduleFields(TypedDict, total=False):
        cron: Sequence[str | Output]
        every: str | timedelta
        except_: ExceptFields
        time_zone: str | Output
        start_date: str | date
        end_date: str | date
        catchup: bool
        mode: Literal["Interval", "Tick"]

    class HistoryFields(TypedDict, total=False):
        succeeded: int
        failed: int
        keep: str | timedelta

    class WorkspaceFields(TypedDict, total=False):
        size: str | Output
        storage_class_name: str | Output
        access_mode: Literal["ReadWriteOnce", "ReadWriteMany"]
        keep: str | timedelta

    class KustomizeFields(TypedDict, total=False):
        name_prefix: str | Output
        name_suffix: str | Output
        secrets: Sequence[str | Output]

    class GitFields(TypedDict, total=False):
        url: str | Output
        ref: str | Output
        path: str | Output
        connection: str | Output

    class CodeFields(TypedDict, total=False):
        git: GitFields
        lock_file: str | Output
        built_from: Mapping[str, str | Output]

    class PipelineFields(TypedDict, total=False):
        description: str | Output
        extends: str | Output
        schedule: ScheduleFields | Sequence[str] | timedelta
        needs: Sequence[str | Dataset | NeedFields]
        when_stale: Literal["Mark", "Rerun"]
        triggers: Sequence[TriggerSpecFields | Poll]
        paused: bool
        max_active_runs: int
        history: HistoryFields
        max_active_tasks: int
        timeout: str | timedelta
        late_after: str | timedelta
        callbacks: CallbacksFields
        workspace: WorkspaceFields
        verdict: Literal["AnyTask", "Leaves"]
        params: Mapping[str, Any]
        vars_from: Sequence[str | Output]
        defaults: TaskFields
        templates: Mapping[str, Task | Mapping[str, Any]]
        kustomize: KustomizeFields
        code: CodeFields
        files: Mapping[str, str] | str | Path
        files_from: Sequence[str | Output]
        namespace: str
        labels: Mapping[str, str]
        annotations: Mapping[str, str]

    class DatasetFields(TypedDict, total=False):
        description: str | Output
        uri: str | Output
        fresh_within: str | timedelta
        shared_with: Sequence[str | Output]
        time_zone: str | Output
        namespace: str
        labels: Mapping[str, str]
        annotations: Mapping[str, str]

    class PollFields(TypedDict, total=False):
        name: str | Output
        keep_ids: str | timedelta

    class NeedFields(TypedDict, total=False):
        dataset: str | Dataset
        offset: str | timedelta
        timeout: str | timedelta

    class DatasetsTriggerFields(TypedDict, total=False):
        all: Sequence[str | Dataset]
        any: Sequence[str | Dataset]

    class WebhookFields(TypedDict, total=False):
        token_sha256: Sequence[str | Output]
        id: str | Output
        params: Mapping[str, Any]

    class TriggerSpecFields(TypedDict, total=False):
        name: str | Output
        datasets: DatasetsTriggerFields
        webhook: WebhookFields
        poll: Mapping[str, Any]
        keep_ids: str | timedelta


def _task(kind: str, own: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the fields that `own` names under the kind's key, so that `http_timeout` becomes `http.timeout`."""
    body = {name.removeprefix(f"{kind}_"): fields[name] for name in own.split() if name in fields}
    return {name: value for name, value in fields.items() if name not in own.split()} | {kind: body}


class Container(Task):
    """Run a program in any image."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[ContainerFields]) -> None:
        super().__init__(name, _task("container", "command args", fields))


class Bash(Task):
    """Run a script."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[BashFields]) -> None:
        super().__init__(name, _task("bash", "script", fields))


class Python(Task):
    """Call a function. What it returns is the output."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[PythonFields]) -> None:
        super().__init__(name, _task("python", "callable path args kwargs requirements", fields))


class Elasticsearch(Task):
    """Write, delete or search documents."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[ElasticsearchFields]) -> None:
        super().__init__(
            name,
            _task(
                "elasticsearch",
                "connection action index documents documents_file id_field refresh query sort limit save_to",
                fields,
            ),
        )


class Sql(Task):
    """Run statements in PostgreSQL, MySQL or MariaDB. The rows are the output."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[SqlFields]) -> None:
        super().__init__(name, _task("sql", "connection query params rows transaction", fields))


class Http(Task):
    """Make a request. The reply is the output."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[HttpFields]) -> None:
        super().__init__(
            name, _task("http", "url connection method headers query body expect http_timeout save_to", fields)
        )


class Notify(Task):
    """Send a message by e-mail, to Slack or to another service."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[NotifyFields]) -> None:
        super().__init__(name, _task("notify", "connection title message to", fields))


class Resource(Task):
    """Create a Job or any other object, and wait for it to end."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[ResourceFields]) -> None:
        super().__init__(name, _task("resource", "manifest succeeded failed delete_with_run", fields))


class WaitFor(Task):
    """Wait for a time or for another pipeline, with no pod."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[WaitForFields]) -> None:
        super().__init__(name, _task("wait_for", "time delay pipeline task logical_date if_failed", fields))


class RunPipeline(Task):
    """Start a run of another Pipeline, with no pod."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[RunPipelineFields]) -> None:
        super().__init__(name, _task("run_pipeline", "pipeline logical_date params wait", fields))


class Approval(Task):
    """Wait for a person to approve, with no pod."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[ApprovalFields]) -> None:
        super().__init__(name, _task("approval", "message", fields))


class Empty(Task):
    """Do nothing, with no pod: a place to join or fan out."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[EmptyFields]) -> None:
        super().__init__(name, _task("empty", "", fields))


class LatestOnly(Task):
    """Skip the tasks directly downstream unless this is the latest interval."""

    def __init__(self, name: str | None = None, /, **fields: Unpack[LatestOnlyFields]) -> None:
        super().__init__(name, _task("latest_only", "", fields))


class Group(BaseGroup):
    """Run the tasks that are made inside its `with` block as one task, or once for each item of `for_each`."""

    def __init__(self, name: str, /, **fields: Unpack[GroupFields]) -> None:
        super().__init__(name, fields)


class Dataset(BaseDataset):
    """Name it in `produces`, `needs` and triggers. If it has fields, it is built as a Dataset too."""

    def __init__(self, name: str, /, **fields: Unpack[DatasetFields]) -> None:
        super().__init__(name, fields)


class Poll(dict[str, Any]):
    """A trigger that runs a task with no name now and then, and starts a run for each event that it lists."""

    def __init__(self, check: Task, /, *, interval: str | timedelta = "1m", **fields: Unpack[PollFields]) -> None:
        if not isinstance(check, Task) or check.name is not None:
            raise TypeError("Poll takes a task with no name, such as Bash(script=...) or function.check(...)")
        check.fields["interval"] = interval
        super().__init__(fields, poll=check)


class Pipeline(BasePipeline):
    """The tasks that are made inside its `with` block belong to it."""

    def __init__(self, name: str, /, **fields: Unpack[PipelineFields]) -> None:
        super().__init__(name, fields)
