"""Checks before a run that a task's templates parse and read only what they may, and finds what they read."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from dagwright.api.fields import VALIDATING
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import MOST_PROBLEMS, FieldPath, Named, Problem, suggestion
from dagwright.api.task import Task
from dagwright.engine import effort
from dagwright.engine.definition.graph import Node
from dagwright.engine.definition.sharing import Once
from dagwright.engine.templating.budget import TemplateError
from dagwright.engine.templating.endings import ending_problems
from dagwright.engine.templating.expressions import (
    NESTED_TOO_DEEPLY,
    Expression,
    Reference,
    parse_expression,
    parsing_steps,
)
from dagwright.engine.templating.rendering import DATA, DATES_AND_IDS, cannot_fetch
from dagwright.engine.templating.slots import Slot, SlotFinder
from dagwright.engine.templating.text import first_past_host, parse_condition, parse_template
from dagwright.engine.templating.vocabulary import DATE_FORMATS, MACROS
from dagwright.kinds.base import Place

_NAMES = DATES_AND_IDS | DATA
_ITEM = ("item", "item_index")
_FROM_AIRFLOW = {
    "execution_date": "logical_date",
    "next_ds": "data_interval_end | ds",
    "next_ds_nodash": "data_interval_end | ds_nodash",
    "next_execution_date": "data_interval_end",
    "prev_execution_date_success": "prev_data_interval_start_success",
    "yesterday_ds": "macros.ds_add(ds, -1)",
    "tomorrow_ds": "macros.ds_add(ds, 1)",
    "ti": "outputs",
    "task_instance": "outputs",
    "var": "vars",
    "dag": "pipeline",
    "dag_run": "params",
    "try_number": "attempt",
}


def _has_task(group: Node, name: str) -> bool:
    return group.members is not None and name in group.members.nodes


def _missing_in_group(node: Node, keys: Sequence[str | int]) -> str | None:
    """Says why a group's output cannot have these keys, one within the other."""
    if not (node.members and keys):
        return None
    if node.task.for_each:
        if isinstance(keys[0], str):
            each = f"| select | map(attribute={keys[0]!r}) | list"
            return f"the output of {node.name} is a list, with a map or null for each item; follow it with {each}"
        if not (keys := keys[1:]):
            return None
    if (member := node.members.nodes.get(str(keys[0]))) is None:
        return f"the group {node.name} has no task named {keys[0]!r}{suggestion(str(keys[0]), node.members.nodes)}"
    return _missing_in_group(member, keys[1:])


def _file_task(node: Node, keys: Sequence[str | int]) -> Node | None:
    """Returns the task with `outputFormat: File` whose one file these keys lead to, from that task's output."""
    if node.task.for_each:
        if not (keys and isinstance(keys[0], int)):
            return None
        keys = keys[1:]
    if node.members and keys and (member := node.members.nodes.get(str(keys[0]))):
        return _file_task(member, keys[1:])
    return node if node.task.outputs_a_file and not keys else None


class _Use(NamedTuple):
    expression: Expression
    path: FieldPath
    place: Place | None


def _counted_parse(source: str) -> Expression:
    # The count must be the same whether or not the process has met the expression before.
    effort.spend(parsing_steps(source))
    with effort.measured():
        return parse_expression(source)


class SharedTemplates:
    """Remembers what has been found in the values that the tasks of one definition share."""

    def __init__(self, spec: PipelineSpec, remembered: Collection[str]) -> None:
        self.spec, self.remembered, self.finder = spec, remembered, SlotFinder()
        # These are the names that any of their templates reads.
        self.names_read: set[str] = set()
        # For each value that has been checked, these are its uses of outputs, which depend on the task's place.
        self.output_uses: dict[tuple[Any, ...], list[_Use]] = {}
        self.parse = cache(_counted_parse)
        # The same body gets the same iterator, which has nothing left the second time.
        self.ending_problems = Once(partial(ending_problems, parse=self.parse))


class TemplateChecks:
    def __init__(self, node: Node, shared: SharedTemplates, *, is_callback: bool = False) -> None:
        task, in_an_item, spec = node.task, node.is_in_an_item, shared.spec
        self._node, self._task, self._params, self._is_callback = node, task, spec.params, is_callback
        self._shared, self._validating = shared, VALIDATING.get()
        self.problems: list[Problem] = []
        self.reads: dict[str, Node] = {}
        self.when_sees_item = False
        # These names exist, but not here.
        self._absent = (
            {} if in_an_item else dict.fromkeys(_ITEM, "exists only in the other fields of a task with forEach")
        )
        if is_callback and not in_an_item:
            self._absent = dict.fromkeys(_ITEM, "exists only in the callbacks of the tasks in a group with forEach")
        self._absent |= {} if spec.vars_from else {"vars": "is empty, as spec.varsFrom names no ConfigMap"}
        self._absent |= {} if spec.workspace else {"workspace": "needs spec.workspace"}
        self._absent |= {} if shared.remembered else {"state": "is empty, as no task has `remember`"}
        self._absent |= {} if spec.polls_for else {"cursor": "exists only in a poll"}
        self._absent |= {} if is_callback else {"error": "exists only in a callback"}
        if task.for_each and task.templating:
            self._check_field("forEach", task.for_each.items)
        self.list_reads, self.reads = self.reads, {}
        if task.for_each and not in_an_item:
            del self._absent["item"], self._absent["item_index"]
        if task.when is not None:
            self._check_when(task.when)
        for field, value in shared.finder.fields(task):
            self._check_field(field, value)
        self.problems += shared.ending_problems(task.resource) if task.resource and self._validating else ()

    def _check_when(self, when: str) -> None:
        try:
            condition = parse_condition(when, self._shared.parse)
        except TemplateError as error:
            self.problems.append(Problem(("when",), str(error)))
            return
        self._check_expression(_Use(condition, ("when",), None))
        self.when_sees_item = bool(self._task.for_each) and any(each.name in _ITEM for each in condition.references)
        if self._task.for_each and not self.when_sees_item:
            # It is evaluated once, like the list, and no item needs what it reads.
            self.list_reads, self.reads = self.list_reads | self.reads, {}

    def _beside(self, name: str) -> Node | None:
        """Returns this task or the nearest group around it whose graph has a task of that name."""
        return next((each for each in self._node.with_groups() if name in each.graph.nodes), None)

    def _check_field(self, field: str, value: Any) -> None:
        for use in self._output_uses(value, (field,)):
            self._check_expression(use)

    def _output_uses(self, value: Any, path: FieldPath) -> list[_Use]:
        """Returns the value's uses of outputs. Its other expressions are checked the first time that it is met."""
        shared, key = self._shared, (id(value), path[0], self._is_callback, "item" in self._absent)
        if key not in shared.output_uses:
            if path == ("env",):
                effort.spend(len(value) // 2)
                templated = filter(shared.finder.count, value)
                uses = [use for each in templated for use in self._output_uses(each, ("env", Named(each.name)))]
            else:
                uses = [use for slot in shared.finder.slots(self._task, value, path) for use in self._check_slot(slot)]
            shared.output_uses[key] = uses
        return shared.output_uses[key]

    def _check_slot(self, slot: Slot) -> list[_Use]:
        """Returns the uses of outputs, and checks the others."""
        try:
            parts = parse_template(slot.text, self._shared.parse)
        except TemplateError as error:
            self.problems.append(Problem(slot.path, str(error)))
            return []
        past_host, found = first_past_host(parts) if slot.place.url else 0, []
        uses = {
            (part.source, index < past_host): part for index, part in enumerate(parts) if isinstance(part, Expression)
        }
        for (_, names_host), expression in uses.items():
            use = _Use(expression, slot.path, Place(trusted=True) if names_host else slot.place)
            if any(each.name == "outputs" for each in expression.references):
                found.append(use)
            else:
                self._check_expression(use)
        return found

    def _check_expression(self, use: _Use) -> None:
        expression, path, place = use
        effort.spend(2 + sum(5 + len(each.further) if each.name == "outputs" else 1 for each in expression.references))
        for name in (each.key for each in expression.references if each.name == "outputs" and each.key is not None):
            if beside := self._beside(name):
                self.reads[name] = beside.graph.nodes[name]
        if not self._validating or len(self.problems) >= MOST_PROBLEMS:
            return
        self._shared.names_read.update(each.name for each in expression.references)
        if expression.is_too_deep:
            self.problems.append(Problem(path, NESTED_TOO_DEEPLY, near=expression.source))
            return
        for reference in expression.references:
            message = self._unknown(reference, expression)
            message = message or (place and self._unsafe(reference, expression, place, path))
            if message:
                self.problems.append(Problem(path, message, near=expression.source))
                return

    def _unknown(self, reference: Reference, expression: Expression) -> str | None:
        name, key = reference.name, reference.key
        if name not in _NAMES:
            if name == "macros":
                return f"macros has only these functions, each to be called: {', '.join(MACROS)}"
            ours = f"; did you mean {_FROM_AIRFLOW[name]!r}?" if name in _FROM_AIRFLOW else ""
            param = f"; did you mean params.{name}?" if name in self._params else ""
            return f"unknown name {name!r} in a template{param or ours or suggestion(name, _NAMES)}"
        if key and name in DATES_AND_IDS and "date" not in name and "interval" not in name:
            return f"{name} is a plain value, with no {key!r}; " + (
                "use logical_date" if name in DATE_FORMATS else f"write {name} alone"
            )
        if name in self._absent:
            return f"{name} {self._absent[name]}"
        if name == "outputs" and key is None:
            return "outputs must be followed by a task's name, as in outputs.extract or outputs['load-data']"
        if name == "state" and key is not None and key not in self._shared.remembered:
            return f"no task remembers {key!r}{suggestion(key, self._shared.remembered)}"
        if name not in ("params", "outputs") or (name == "params" and key in self._params):
            return None
        tasks = ChainMap(*(each.graph.nodes for each in self._node.with_groups()))
        declared: dict[str, Collection[str]] = {"params": self._params, "outputs": tasks}
        known = declared.get(name)
        if known is not None and key is not None and key not in known:
            effort.spend(len(known))
            for whole in known:
                if whole.startswith(key) and f"{name}.{whole}" in expression.source:
                    return f"write {name}[{whole!r}], as the name is not a plain word"
            if name == "outputs" and (around := next((each for each in tasks.values() if _has_task(each, key)), None)):
                return f"{key!r} is a task of the group {around.task.name}; read it from outputs.{around.task.name}"
            return f"there is no {'parameter' if name == 'params' else 'task'} named {key!r}{suggestion(key, known)}"
        beside = self._beside(key) if name == "outputs" and key is not None and not self._is_callback else None
        if beside and not beside.graph.is_upstream(str(key), beside.task.name):
            if beside is self._node:
                return f"reads the output of {key!r}, which is not upstream of this task; add it to dependsOn"
            return (
                f"reads the output of {key!r}, which is not upstream of {beside.name}; add it to that group's dependsOn"
            )
        return _missing_in_group(tasks[key], reference.further) if name == "outputs" and key is not None else None

    def _file_read_by(self, reference: Reference, expression: Expression) -> Node | None:
        """Returns the task whose file is all that the expression gives."""
        beside = self._beside(str(reference.key)) if expression.is_a_plain_output else None
        return _file_task(beside.graph.nodes[str(reference.key)], reference.further) if beside else None

    def _unsafe(self, reference: Reference, expression: Expression, place: Place, path: FieldPath) -> str | None:
        name, key = reference.name, reference.key
        if path[0] != "forEach" and not place.trusted and (writer := self._file_read_by(reference, expression)):
            # The path has nothing in it that a task has chosen, so it may stand in a script.
            return None if self._task.can_fetch else f"{writer.name} outputs a file, and {cannot_fetch(self._task)}"
        if name in DATES_AND_IDS or (name == "params" and key is not None and self._params[key].confined):
            return None
        shown = name if key is None else f"{name}.{key}"
        confine = ", or give the parameter an enum or a pattern" if name == "params" else ""
        if place.code and self._task.sql:
            if expression.last_filter == "ident":
                return None
            bind = f'params: {{value: "{{{{ {expression.source} }}}}"}}'
            return (
                f"{shown} would run as SQL here. Pass it as {bind} and write :value, or for a name add | ident{confine}"
            )
        if place.code:
            variable = "".join(c if c.isascii() and c.isalnum() else "_" for c in key or name).upper() + "_VALUE"
            source = expression.source.replace('"', '\\"')
            return (
                f"{shown} could hold any text, which would run as code here. Pass it as "
                f'env: [{{name: {variable}, value: "{{{{ {source} }}}}"}}] and use "${variable}"{confine}'
            )
        if place.trusted and name != "vars":
            return f"{shown} could be any text, and decides what runs or where it connects. Use a fixed value{confine}"
        return None


def _names_in(texts: Iterable[str]) -> set[str]:
    parts = (part for text in texts if "{{" in text for part in parse_template(text))
    return {each.name for part in parts if isinstance(part, Expression) for each in part.references}


def mentions_item(*texts: str) -> bool:
    """Tells whether any of these texts has a template that reads the item."""
    return not _names_in(texts).isdisjoint(_ITEM)


def names_read_by(task: Task) -> set[str]:
    """Takes a task that is valid."""
    finder = SlotFinder()
    fields = [*finder.fields(task), ("forEach", task.for_each and task.for_each.items)]
    found = _names_in(slot.text for field, value in fields for slot in finder.slots(task, value, (field,)))
    return found | {each.name for each in (parse_condition(task.when).references if task.when else ())}
