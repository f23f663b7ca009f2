"""Warns of what is valid in a definition, but probably not meant."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from dagwright.api.problems import Problem, listing
from dagwright.api.quantities import QUANTITY, amount
from dagwright.api.task import UNSET, Task
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Graph, Node
from dagwright.engine.definition.sharing import Once, Total
from dagwright.engine.schedule.timetable import schedule_warnings
from dagwright.kinds.resource import JOB, Resource
from dagwright.runner.protocol import OUTPUT_VARIABLE

_SHORTEST_TTL = 600
_MOST = 20
_ONE_DAY = {"ds", "ds_nodash", "logical_date"}
_A_TEMPLATE = re.compile(r"{{ *(ds|ts|logical_date|data_interval|params\.|outputs|macros)")
_A_STATEMENT = re.compile(r"{%-? *(if|for|set) ")


def warnings_of(definition: Definition) -> list[Problem]:
    if not definition.tasks:
        return []
    found = chain(
        schedule_warnings(definition.spec.schedule, definition.timetable),
        _doomed_joins(definition.graph),
        *(_doomed_joins(node.members) for node in definition.nodes.values() if node.members),
        _habits(definition),
        _of_intervals(definition),
    )
    return [replace(problem, warning=True) for problem in islice(found, _MOST)]


def _of_intervals(definition: Definition) -> Iterator[Problem]:
    """Finds schedules that leave holes in datasets, and templates that take an interval for a day."""
    spec, timetable, at = definition.spec, definition.timetable, ("spec", "schedule")
    if timetable and definition.produces and not timetable.catchup:
        message = (
            f"is off, so a missed interval leaves a hole in {listing(definition.produces)} that blocks what needs it"
        )
        yield Problem((*at, "catchup"), message)
    read = set(definition.names_read)
    if timetable and spec.schedule.except_ and read & _ONE_DAY and not any("data_interval" in name for name in read):
        remedy = "prev_data_interval_end_success" if timetable.by_tick else "data_interval_start and data_interval_end"
        message = f"stretches a run over several days, and the tasks use only {min(read & _ONE_DAY)}; use {remedy}"
        yield Problem((*at, "except"), message)
    if definition.remembers and spec.max_active_runs > 1 and "max_active_runs" in spec.model_fields_set:
        yield Problem(("spec", "maxActiveRuns"), "has no effect, as runs that use remember go one at a time")


def _is_a_map_with_null(value: Any) -> bool:
    return isinstance(value, dict) and None in value.values()


def _cannot_grow(task: Task) -> bool:
    if task.on_out_of_memory is None:
        return False
    size = task.resources.limits.get("memory") or task.resources.requests.get("memory", "")
    return bool(QUANTITY.fullmatch(size)) and amount(size) >= amount(task.on_out_of_memory.max)


def _habits(definition: Definition) -> Iterator[Problem]:
    """Finds what works elsewhere, and here would do something else without a word."""
    spec, nulls = definition.spec, Total(_is_a_map_with_null)
    has_statement, names_output = Once(_A_STATEMENT.search), Once(lambda text: OUTPUT_VARIABLE in text)
    a_file_names_output = any(OUTPUT_VARIABLE in text for text in spec.files.values())
    effort.spend(4 * len(definition.nodes))
    for name, param in spec.params.items():
        if isinstance(param.default, str) and _A_TEMPLATE.search(param.default):
            yield Problem(("spec", "params", name, "default"), "is not a template, so the braces stay as they are")
    # Airflow's operators do render files.
    for path, text in () if definition.runs_airflow else spec.files.items():
        if not path.endswith((".py", ".j2", ".jinja")) and _A_TEMPLATE.search(text):
            yield Problem(("spec", "files", path), "is not a template; pass the value through env or an argument")
    for node in definition.nodes.values():
        task, at = node.task, node.field_path
        if task.pod_template and nulls(task.pod_template):
            yield Problem((*at, "podTemplate"), f"a null changes nothing; to take a field out, set it to {UNSET}")
        if not task.depends_on and task.trigger_rule.startswith(("one_", "all_failed", "all_skipped")):
            yield Problem((*at, "triggerRule"), "has no effect without dependsOn, so the task runs at once")
        if task.bash and task.templating and has_statement(task.bash.script):
            yield Problem((*at, "bash", "script"), "only {{ }} is a template, so {% %} reaches bash as it is")
        if task.teardown and (missed := _not_waited_for(node)):
            message = f"has the teardown run beside {missed}; leave it out, to wait for all that follows the set-up"
            yield Problem((*at, "dependsOn"), message)
        if _cannot_grow(task):
            yield Problem((*at, "onOutOfMemory", "max"), "is no more than the task's memory, so it cannot be raised")
        if task.resource:
            yield from (replace(each, path=(*at, *each.path)) for each in _of_an_object(node, task.resource))
        decides = task.branch or task.short_circuit
        if decides and task.bash and not (a_file_names_output or names_output(task.bash.script)):
            yield Problem((*at, "bash", "script"), f"decides by its output, but never writes to ${OUTPUT_VARIABLE}")
        if (node.has_pod or task.run_pipeline) and nulls(task.body):
            yield Problem((*at, task.kinds[0]), 'kubectl apply drops a key whose value is null; write "{{ none }}"')


def _of_an_object(node: Node, resource: Resource) -> Iterator[Problem]:
    manifest, at = resource.manifest, ("resource", "manifest")
    if "serviceAccountName" not in node.task.pod_template.get("spec", {}):
        message = f"names no serviceAccountName, and the default account can seldom create a {manifest['kind']}"
        yield Problem(("podTemplate",), message)
    name = manifest.get("metadata", {}).get("name")
    if name and (node.task.for_each or node.is_in_an_item) and "item_index" not in name:
        yield Problem((*at, "metadata", "name"), "is the same for each item, so all but one fail; use generateName")
    seconds = manifest["spec"].get("ttlSecondsAfterFinished") if resource.type == JOB else None
    if isinstance(seconds, int) and seconds < _SHORTEST_TTL:
        message = (
            "can delete the Job before its end is seen, if the task's pod is replaced; it goes with its run anyway"
        )
        yield Problem((*at, "spec", "ttlSecondsAfterFinished"), message)


def _not_waited_for(teardown: Node) -> str | None:
    """Returns a task that follows a set-up, if the teardown depends on nothing but its set-ups."""
    task, graph = teardown.task, teardown.graph
    if not (task.teardown and task.depends_on and set(task.depends_on) <= set(task.teardown.of)):
        return None
    following = (child for set_up in task.teardown.of for child in graph.children[set_up])
    awaited = set(graph.parents[task.name])
    return next((each for each in following if each not in awaited), None)


def _sides(graph: Graph) -> dict[str, list[str]]:
    """Returns the children of each branch that follow none of its other children, if it has several such."""
    parents: dict[str, int] = {}
    found = {}
    for branch in (name for name, node in graph.nodes.items() if node.task.branch and graph.children[name][1:]):
        children = graph.children[branch]
        effort.spend(2 * len(children))
        parents |= {
            name: sum(map(graph.bit.__getitem__, graph.parents[name])) for name in children if name not in parents
        }
        all_children = sum(map(graph.bit.__getitem__, children))
        if len(sides := [name for name in children if not parents[name] & all_children]) > 1:
            found[branch] = sides
    return found


def _doomed_joins(graph: Graph) -> Iterator[Problem]:
    """Finds tasks that need two sides of one branch to succeed.

    Each side has a bit, next to those of its branch's other sides, so one pass serves all branches.
    """
    owners: list[tuple[str, str]] = []
    own: dict[str, list[int]] = {}
    first: dict[str, int] = {}
    for branch, names in (sides := _sides(graph)).items():
        first[branch] = len(owners)
        for name in names:
            own.setdefault(name, []).append(len(owners))
            owners.append((branch, name))
    # For each task, these are the sides without which it is skipped, and the branches that they belong to.
    needed: dict[str, tuple[int, int]] = {}
    for name in graph.order if sides else ():
        task, bits, branches = graph.nodes[name].task, 0, 0
        effort.spend((2 + len(graph.parents[name])) * (1 + len(owners) // 50_000))
        if not task.teardown and task.trigger_rule in ("all_success", "none_skipped"):
            for parent in graph.parents[name]:
                bits, branches = bits | needed[parent][0], branches | needed[parent][1]
        for place in own.get(name, ()):
            if branches & graph.bit[branch := owners[place][0]]:
                bits &= ~(((1 << len(sides[branch])) - 1) << first[branch])
            bits, branches = bits | 1 << place, branches | graph.bit[branch]
        for branch in sides if bits.bit_count() > branches.bit_count() else ():
            effort.spend(1 + len(owners) // 50_000)
            if (among := bits >> first[branch] & (1 << len(sides[branch])) - 1).bit_count() > 1:
                one, other, *_ = (side for place, side in enumerate(sides[branch]) if among >> place & 1)
                yield Problem(
                    (*graph.nodes[name].field_path, "dependsOn"),
                    f"is skipped unless {branch} chooses both {one} and {other}; "
                    "to join the sides of a branch, set triggerRule: none_failed_min_one_success",
                )
                bits, branches = bits ^ among << first[branch], branches ^ graph.bit[branch]
        needed[name] = bits, branches
