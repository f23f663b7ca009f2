"""Fills in a task's templates for one attempt."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath, Invalid, Named, Problem, check_nesting, parse
from dagwright.api.run import DataInterval, PipelineRunStatus
from dagwright.api.task import Task
from dagwright.engine.task.parts import FILE_NAME, Part, first_part, parts_in
from dagwright.engine.templating import stored
from dagwright.engine.templating.budget import Budget, TemplateError
from dagwright.engine.templating.dates import DateTime
from dagwright.engine.templating.expressions import Expression
from dagwright.engine.templating.slots import Slot, SlotFinder
from dagwright.engine.templating.text import (
    parse_condition,
    parse_template,
    render_text,
    render_unexpanded,
    render_url,
    render_value,
)
from dagwright.engine.templating.vocabulary import DATE_FORMATS
from dagwright.kinds.base import Place
from dagwright.runner.airflow.names import RUN_ID
from dagwright.runner.protocol import TaskError
from dagwright.runner.truth import is_true

# No one who starts a run or a task can choose these freely.
DATES_AND_IDS = frozenset(
    {
        *DATE_FORMATS,
        "logical_date",
        "data_interval_start",
        "data_interval_end",
        "prev_data_interval_start_success",
        "prev_data_interval_end_success",
        "pipeline",
        "task",
        "run_id",
        "attempt",
        "item_index",
        "run_url",
        "workspace",
    }
)
DATA = frozenset({"params", "outputs", "vars", "item", "error", "state", "cursor"})

Scope = dict[str, Any]


@dataclass(frozen=True)
class RunIdentity:
    pipeline: str
    name: str
    uid: str
    created_at: datetime
    url: str = ""
    # Tasks see the workspace at this path.
    workspace: str = "/workspace"
    # The files that a pod fetches from the store are in a folder within this one.
    inputs: str = "/tmp"
    # This many runs lie above this one.
    depth: int = 0
    # Templates see these in place of the run's own values, when a task is run with the inputs of another run.
    given: Mapping[str, Any] = field(default_factory=dict)
    # A check of a poll is given this, as JSON text.
    cursor: str = "null"
    # These are the parameters that the run was given, with no defaults, and any id that Airflow is to know it by.
    conf: Mapping[str, Any] = field(default_factory=dict)
    airflow_id: str | None = None
    # These say which other runs it keeps waiting: whether it was given its date, and its backfill and parent.
    claims_date: bool = False
    ties: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Json, url: str) -> "RunIdentity":
        metadata, marks = run["metadata"], run["metadata"].get("annotations", {})
        depth = marks.get(names.DEPTH, "")
        created_at = datetime.fromisoformat(metadata["creationTimestamp"])
        known = run["spec"]["pipeline"], metadata["name"], metadata["uid"], created_at, url
        return cls(
            *known,
            depth=int(depth) if depth.isdecimal() else 0,
            cursor=marks.get(names.CURSOR, "null"),
            conf=run["spec"].get("params") or {},
            airflow_id=marks.get(RUN_ID),
            claims_date="logicalDate" in run["spec"],
            ties={key: marks[key] for key in (names.BACKFILL_UID, names.PARENT_UID) if key in marks},
        )


class Rendered(NamedTuple):
    task: Task
    # The runner puts these values in those fields, which until then hold their templates.
    later: Mapping[FieldPath, Any] = {}
    # It also fetches these into the folder, as the task has their paths.
    files: Sequence[Part] = ()
    folder: str = ""

    @property
    def parts(self) -> list[Part]:
        """Returns all that the task reads from the store."""
        return [*self.files, *(part for value in self.later.values() for _, part in parts_in(value))]


def cannot_fetch(task: Task) -> str:
    """Says why a task cannot read the store."""
    if task.bash:
        return "bash in your own image has no runner to fetch that; use Dagwright's image, or a python task"
    return f"a task of the kind {task.kinds[0]} has no runner to fetch that"


def _cursor(text: str) -> Any:
    """Whoever can create a run can write any text in the annotation."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def build_scope(run: RunIdentity, status: PipelineRunStatus, zone: tzinfo, variables: Mapping[str, str]) -> Scope:
    """Returns the names that are the same for every task. A run that failed for its date gets that of its creation."""
    date = status.logical_date or run.created_at
    interval = status.data_interval or DataInterval(start=date, end=date)

    def local(moment: datetime) -> datetime:
        return DateTime.instance(moment).in_timezone(str(zone))

    logical_date, success = local(date), status.previous_success
    return {
        **{name: format_date(logical_date) for name, format_date in DATE_FORMATS.items()},
        "logical_date": logical_date,
        "data_interval_start": local(interval.start),
        "data_interval_end": local(interval.end),
        "prev_data_interval_start_success": success and local(success.start),
        "prev_data_interval_end_success": success and local(success.end),
        "pipeline": run.pipeline,
        "run_id": run.name,
        "run_url": run.url,
        "workspace": run.workspace,
        "params": json.loads(status.params or "{}"),
        "vars": variables,
        "state": {name: json.loads(each.value) for name, each in status.state.items()},
        "cursor": _cursor(run.cursor),
    }


def _renderer(place: Place) -> Callable[[str, Scope, Budget], Any]:
    if place.url:
        return render_url
    return render_unexpanded if place.expanded else render_value if place.keeps_type else render_text


def _fit_for(task: Task, path: FieldPath, value: Any, budget: Budget) -> Any:
    """Returns the value with only such parts as the runner can put in that field, and with paths for other files."""
    if path[0] == "forEach":
        return value
    taken = ("json",) if path[0] == "env" else task.body.takes_from_the_store(path[1:])
    if not task.python and not (isinstance(value, Part) and value.type in taken):
        # A service gets bytes or a file only as the whole of a field.
        value, taken = stored.with_paths(value, budget), {"json"} & set(taken)
    for _, part in parts_in(value):
        budget.check_reader(part)
        if part.type not in taken:
            remedy = "" if part.type == "json" else "; a python task can, or turn it into rows or text"
            raise part.refusal(f"this field cannot take that{remedy}")
    return value


def _check_script(slot: Slot, scope: Scope, budget: Budget) -> None:
    """Lets an output into a script only as a path that no task has chosen. A clear can keep one of another format."""
    for piece in parse_template(slot.text):
        if isinstance(piece, Expression) and piece.is_a_plain_output:
            value = piece.evaluate(scope, budget)
            if value is None:
                raise TemplateError(f"{piece.source} is null, and no path; if that may be so, pass it through env")
            if not (isinstance(value, Part) and value.name == FILE_NAME):
                raise TemplateError(f"{piece.source} is not a file from outputFormat: File, and would run as code here")


def _rendered(task: Task, slot: Slot, scope: Scope, budget: Budget) -> Any:
    try:
        if slot.place.code and "outputs" in slot.text:
            _check_script(slot, scope, budget)
        met, value = budget.parts_met, _renderer(slot.place)(slot.text, scope, budget)
        return _fit_for(task, slot.path, value, budget) if budget.parts_met > met else value
    except (TemplateError, TaskError) as error:
        field, *rest = slot.path
        path = (field, Named(task.env[int(rest[0])].name), *rest[1:]) if field == "env" else slot.path
        raise Invalid([Problem(("forEach",) if field == "forEach" else path, str(error))]) from None


def _put(fields: Any, path: FieldPath, value: Any) -> None:
    for step in path[:-1]:
        fields = fields[step]
    fields[path[-1]] = value


def render_task(task: Task, scope: Scope, folder: str) -> Rendered:
    """Only the fields that hold templates are checked again. Raises Invalid."""
    finder, later = SlotFinder(), {}
    slots = [slot for field, value in finder.fields(task) for slot in finder.slots(task, value, (field,))]
    if not slots:
        return Rendered(task)
    budget = Budget(folder) if task.can_fetch else Budget(reader=cannot_fetch(task))
    templated = {to_snake(str(field)) for field in {slot.path[0] for slot in slots}}
    filled = task.model_dump(include=templated, by_alias=True, exclude_unset=True)
    for slot in slots:
        met, value = budget.parts_met, _rendered(task, slot, scope, budget)
        if budget.parts_met > met and first_part(value) is not None:
            later[slot.path] = value
        else:
            _put(filled, slot.path, value)
    rendered = parse(Task, {"name": task.name} | filled, at=())
    task = task.model_copy(update={field: getattr(rendered, field) for field in templated})
    return Rendered(task, later, list(budget.files), folder)


def render_items(task: Task, scope: Scope) -> list[Any] | None:
    """Fills in the list of a `forEach`, which is done once and not for each item. Raises Invalid."""
    budget, written = Budget(), task.for_each.items if task.for_each else None
    filled = {"forEach": written}
    if slots := list(SlotFinder().slots(task, written, ("forEach",))):
        filled = json.loads(json.dumps(filled))
        for slot in slots:
            _put(filled, slot.path, _rendered(task, slot, scope, budget))
        check_nesting(filled, ())
    items = filled["forEach"]
    if items is None or isinstance(items, list):
        return items
    if (part := first_part(items)) is not None and not isinstance(items, dict):
        remedy = "return a list of tables, of files, or of lists that each have 64 KiB or more"
        raise Invalid([Problem(("forEach",), str(part.refusal(f"forEach cannot go through that; {remedy}")))])
    remedy = "; use .splitlines() on text, or give its task outputFormat: JSON" if isinstance(items, str) else ""
    raise Invalid([Problem(("forEach",), f"must be a list, not {json.dumps(items, default=str):.60}{remedy}")])


def condition_holds(when: str, scope: Scope) -> bool:
    try:
        return is_true(parse_condition(when).evaluate(scope, Budget(), is_true))
    except (TemplateError, TaskError) as error:
        raise Invalid([Problem(("when",), str(error))]) from None
